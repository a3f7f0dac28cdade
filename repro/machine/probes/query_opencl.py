"""Loads the given OpenCL drivers into one process, as a loader would, and asks for their devices.

It calls the drivers itself because the machine may have no loader: pyopencl brings its own.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import struct
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_size_t, c_uint, c_ulong, c_void_p

PLATFORM_VERSION, PLATFORM_NAME, DEVICE_NAME, DRIVER_VERSION = 0x0901, 0x0902, 0x102B, 0x102D
DEVICE_TYPE, PCI_ADDRESS = 0x1000, 0x410F
GPU, ALL_DEVICES = 4, 0xFFFFFFFF
# Places in the table of functions that every OpenCL object begins with.
PLATFORM_INFO, DEVICE_IDS, DEVICE_INFO = 1, 2, 3
MOST = 256

ListPlatforms = CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)
ListDevices = CFUNCTYPE(c_int, c_void_p, c_ulong, c_uint, c_void_p, c_void_p)
GetInfo = CFUNCTYPE(c_int, c_void_p, c_uint, c_size_t, c_void_p, c_void_p)


def function_of(handle: int, place: int) -> int:
    return int(ctypes.cast(handle, POINTER(POINTER(c_void_p)))[0][place])


def info(handle: int, place: int, key: int) -> bytes:
    """Zeros, if the driver has no answer."""
    buffer = ctypes.create_string_buffer(4096)
    GetInfo(function_of(handle, place))(handle, key, len(buffer), buffer, None)
    return buffer.raw


def text(handle: int, place: int, key: int) -> str:
    return info(handle, place, key).partition(b"\0")[0].decode(errors="replace").strip()


def address_of(device: int) -> str:
    parts = struct.unpack_from("4I", info(device, DEVICE_INFO, PCI_ADDRESS))
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*parts) if any(parts) else ""


def platforms_of(library: ctypes.CDLL) -> list[int]:
    lookup = library.clGetExtensionFunctionAddress
    lookup.restype = c_void_p
    address = lookup(b"clIcdGetPlatformIDsKHR")
    found, count = (c_void_p * MOST)(), c_uint()
    status = ListPlatforms(address)(MOST, found, byref(count)) if address else "no entry point"
    if status or not count.value:
        raise LookupError(f"it offers no platform ({status})")
    return list(filter(None, found))


def describe(platform: int) -> dict[str, object]:
    found, count = (c_void_p * MOST)(), c_uint()
    status = ListDevices(function_of(platform, DEVICE_IDS))(platform, ALL_DEVICES, MOST, found, byref(count))
    devices = list(filter(None, found))
    name = text(platform, PLATFORM_INFO, PLATFORM_NAME)
    if devices:
        version = text(devices[0], DEVICE_INFO, DRIVER_VERSION)
    else:
        version = re.sub(r"^OpenCL \S+ (PoCL )?", "", text(platform, PLATFORM_INFO, PLATFORM_VERSION))
    return {
        "name": "PoCL" if name == "Portable Computing Language" else name,
        "version": version.partition(" ")[0],
        "devices": [text(device, DEVICE_INFO, DEVICE_NAME) for device in devices],
        "gpus": {
            index: address_of(device)
            for index, device in enumerate(devices)
            if info(device, DEVICE_INFO, DEVICE_TYPE)[0] & GPU
        },
        "problem": f"clGetDeviceIDs gave {status}" if status else "",
    }


def main(libraries: list[str]) -> int | str:
    platforms, broken = [], ""
    for library in libraries:
        try:
            platforms += platforms_of(ctypes.CDLL(library))
        except (OSError, AttributeError, LookupError) as error:
            broken = broken if isinstance(error, LookupError) else f"an OpenCL driver does not load: {error}"
            name = os.path.basename(library).partition(".so")[0]
            print("driver:", json.dumps({"name": name, "problem": str(error)}), flush=True)
    reached = False
    for platform in platforms:
        driver = describe(platform)
        print("driver:", json.dumps(driver), flush=True)
        reached |= bool(driver["devices"])
    if not reached:
        print("no OpenCL driver has a device")
    return broken or (0 if reached else 77)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
