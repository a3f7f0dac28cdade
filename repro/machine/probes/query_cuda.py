"""Asks the CUDA driver for its devices."""

from __future__ import annotations

import ctypes
import json
import sys


def call(cuda: ctypes.CDLL, function: str, *args: object) -> None:
    status = cuda[function](*args)
    if status:
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(status, ctypes.byref(name))
        raise OSError(f"{function} gave {name.value.decode() if name.value else status}")


def main() -> int:
    version, count, device = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    devices, problem = [], ""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
        call(cuda, "cuDriverGetVersion", ctypes.byref(version))
        call(cuda, "cuInit", 0)
        call(cuda, "cuDeviceGetCount", ctypes.byref(count))
        for index in range(count.value):
            call(cuda, "cuDeviceGet", ctypes.byref(device), index)
            call(cuda, "cuDeviceGetName", name, len(name), device)
            devices.append(name.value.decode(errors="replace"))
    except OSError as error:
        problem = str(error)
    release = f"{version.value // 1000}.{version.value % 1000 // 10}" if version.value else ""
    said = {"name": "CUDA", "version": release, "devices": devices, "problem": problem}
    print("driver:", json.dumps({**said, "gpus": dict.fromkeys(range(len(devices)), "")}))
    if not devices:
        print(f"no CUDA device: {problem or 'the driver lists none'}")
    return 0 if devices else 77


if __name__ == "__main__":
    sys.exit(main())
