# /// script
# requires-python = ">=3.7"
#
# [tool.repro]
# timeout = 300
# stall = 60
#
# [[tool.repro.variants]]
# name = "level-zero"
# device = "level_zero"
# ///
"""Allocates, copies to the GPU and back, waits and checks, for several steps. Needs no package."""

import ctypes
import os
import re
import struct
import sys
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, List, NoReturn

STEPS = 4
SIZE = 1 << 20
GPU_ONLY, NO_DRIVER = 1, 0x78000001
# Each of Level Zero's descriptions starts with a number that says what it describes.
ENGINES, CONTEXT, QUEUE, LIST, DEVICE_MEMORY = 0x6, 0xD, 0xE, 0xF, 0x15
COMPUTES, COPIES = 1, 2


def skip(reason: str) -> NoReturn:
    print(reason)
    sys.exit(77)


def check(status: int, function: Any, args: Any) -> None:
    if status:
        raise RuntimeError(f"{function.__name__} returned {status:#x}")


class Checked(ctypes.CDLL):
    def __getitem__(self, name: str) -> Any:
        function: Any = super().__getitem__(name)
        function.errcheck = check
        return function


def described(kind: int, engines: int = 0) -> Any:
    return ctypes.create_string_buffer(struct.pack("IPI", kind, 0, engines), 64)


def copy_engines(device: c_void_p) -> int:
    """The group that only copies, if there is one. SYCL sends its copies there too."""
    count, group = c_uint32(), struct.Struct("I12xI20x")
    ze.zeDeviceGetCommandQueueGroupProperties(device, byref(count), None)
    groups = ctypes.create_string_buffer(group.pack(ENGINES, 0) * count.value)
    ze.zeDeviceGetCommandQueueGroupProperties(device, byref(count), groups)
    able = [group.unpack_from(groups, at * group.size)[1] & (COMPUTES | COPIES) for at in range(count.value)]
    return able.index(COPIES) if COPIES in able else 0


def listed(get: Any, *owner: c_void_p) -> List[c_void_p]:
    count = c_uint32()
    get(*owner, byref(count), None)
    handles = (c_void_p * count.value)()
    get(*owner, byref(count), handles)
    return [c_void_p(handle) for handle in handles]


def exercise(driver: c_void_p, device: c_void_p) -> None:
    context, queue, commands, memory = (c_void_p() for _ in range(4))
    ze.zeContextCreate(driver, described(CONTEXT), byref(context))
    engines = copy_engines(device)
    ze.zeCommandQueueCreate(context, device, described(QUEUE, engines), byref(queue))
    ze.zeCommandListCreate(context, device, described(LIST, engines), byref(commands))
    for step in range(1, STEPS + 1):
        size = c_size_t(step * SIZE)
        sent = ctypes.create_string_buffer(os.urandom(size.value), size.value)
        back = ctypes.create_string_buffer(size.value)
        print(f"step {step}: allocate", flush=True)
        ze.zeMemAllocDevice(context, described(DEVICE_MEMORY), size, c_size_t(64), device, byref(memory))
        for way, target, source in (("to", memory, sent), ("from", back, memory)):
            print(f"step {step}: copy {way} the GPU", flush=True)
            ze.zeCommandListAppendMemoryCopy(commands, target, source, size, None, 0, None)
            ze.zeCommandListClose(commands)
            ze.zeCommandQueueExecuteCommandLists(queue, 1, byref(commands), None)
            ze.zeCommandQueueSynchronize(queue, c_uint64(-1))
            ze.zeCommandListReset(commands)
        if back.raw != sent.raw:
            raise AssertionError("the data came back changed from the GPU")
        ze.zeMemFree(context, memory)
    ze.zeCommandListDestroy(commands)
    ze.zeCommandQueueDestroy(queue)
    ze.zeContextDestroy(context)


# Only SYCL knows this variable, but whoever has set it wants no other GPU touched.
chosen = re.search(
    r"(?i)(?:^|;)(?:level_zero|\*):(?!cpu)(\d*)", os.environ.get("ONEAPI_DEVICE_SELECTOR") or "*:*"
)
if not chosen:
    skip("ONEAPI_DEVICE_SELECTOR leaves out Level Zero")

print("list the devices", flush=True)
try:
    ze = Checked("libze_loader.so.1")
except OSError as error:
    if not str(error).startswith("libze_loader.so.1: cannot open"):
        raise
    skip("no Level Zero loader is installed")
if ctypes.CDLL("libze_loader.so.1").zeInit(GPU_ONLY) == NO_DRIVER:
    # The loader says the same of a driver that it could not load.
    try:
        ctypes.CDLL("libze_intel_gpu.so.1")
    except OSError as error:
        if not str(error).startswith("libze_intel_gpu.so.1: cannot open"):
            raise
    skip("no Level Zero driver finds a GPU")
ze.zeInit(GPU_ONLY)
devices = [(driver, each) for driver in listed(ze.zeDriverGet) for each in listed(ze.zeDeviceGet, driver)]
if chosen[1]:
    devices = devices[int(chosen[1]) :][:1]
if not devices:
    skip("no Level Zero driver offers a GPU")
for driver, device in devices:
    exercise(driver, device)
