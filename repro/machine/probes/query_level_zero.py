"""Asks the Level Zero loader for its GPU drivers and their devices."""

from __future__ import annotations

import ctypes
import json
import struct
import sys

GPU_ONLY = 1
DRIVER_PROPERTIES, DEVICE_PROPERTIES, PCI_PROPERTIES = 1, 3, 0x10008
# Offsets in the structures of those three.
VERSION_AT, NAME_AT, ADDRESS_AT = 32, 112, 16
# Intel's driver adds its build number to this, whatever its release.
INTEL_BASE = 0x01030000


def call(loader: ctypes.CDLL, function: str, *args: object) -> None:
    status = loader[function](*args)
    if status:
        raise OSError(f"{function} gave {status:#x}")


def handles(loader: ctypes.CDLL, function: str, *owner: ctypes.c_void_p) -> list[ctypes.c_void_p]:
    count = ctypes.c_uint32()
    call(loader, function, *owner, ctypes.byref(count), None)
    found = (ctypes.c_void_p * count.value)()
    call(loader, function, *owner, ctypes.byref(count), found)
    return [ctypes.c_void_p(handle) for handle in found]


def properties(loader: ctypes.CDLL, function: str, handle: ctypes.c_void_p, kind: int) -> bytes:
    buffer = ctypes.create_string_buffer(struct.pack("i", kind), 1024)
    call(loader, function, handle, buffer)
    return buffer.raw


def address_of(loader: ctypes.CDLL, device: ctypes.c_void_p) -> str:
    try:
        about = properties(loader, "zeDevicePciGetPropertiesExt", device, PCI_PROPERTIES)
    except (OSError, AttributeError):
        return ""
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*struct.unpack_from("4I", about, ADDRESS_AT))


def main(libraries: list[str]) -> int | str:
    reached, problem = 0, "the loader lists none"
    try:
        loader = ctypes.CDLL("libze_loader.so.1")
        call(loader, "zeInit", GPU_ONLY)
        for driver in handles(loader, "zeDriverGet"):
            about = properties(loader, "zeDriverGetProperties", driver, DRIVER_PROPERTIES)
            (number,) = struct.unpack_from("I", about, VERSION_AT)
            version = f"build {number - INTEL_BASE}" if number >> 20 == INTEL_BASE >> 20 else str(number)
            devices, gpus = [], {}
            for index, device in enumerate(handles(loader, "zeDeviceGet", driver)):
                gpus[index] = address_of(loader, device)
                about = properties(loader, "zeDeviceGetProperties", device, DEVICE_PROPERTIES)
                devices.append(about[NAME_AT:].partition(b"\0")[0].decode(errors="replace"))
            said = {"name": "Level Zero", "version": version, "devices": devices, "gpus": gpus}
            print("driver:", json.dumps(said))
            reached += len(devices)
    except OSError as error:
        problem = str(error)
        print("driver:", json.dumps({"name": "Level Zero", "problem": problem}))
    # The loader passes over a driver that it cannot load.
    for library in libraries:
        try:
            ctypes.CDLL(library)
        except OSError as error:
            return f"a Level Zero library does not load: {error}"
    if not reached:
        print(f"no Level Zero device: {problem}")
    return 0 if reached else 77


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
