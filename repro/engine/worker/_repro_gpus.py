"""Asks the drivers that a process has used, as it exits, whether its work made a GPU fault.

Nothing else shows a fault that the program never waited for, or tells ours from another program's.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

MAILBOX = "REPRO_MAILBOX"
PENDING_SECONDS = 1.0
"""For kernels that are still running. The exit would end them, so one that never ends is no failure."""
CUDA_NOT_READY = 600
# The errors after which a context can do no more.
CUDA_FAULTS = (214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 999)
GPU_ONLY, DEVICE_LOST = 1, 0x70000001


def _cuda_faults(c: Any, cuda: Any) -> Iterator[str]:
    count, device, flags, active, context = c.c_int(), c.c_int(), c.c_uint(), c.c_int(), c.c_void_p()
    deadline = time.monotonic() + PENDING_SECONDS

    def state() -> int:
        while True:
            status: int = cuda.cuStreamQuery(None)
            if status != CUDA_NOT_READY or time.monotonic() > deadline:
                return status
            time.sleep(0.002)

    # The first is of this thread's context, which may be one that the program made for itself.
    found = [state()]
    for index in range(0 if cuda.cuDeviceGetCount(c.byref(count)) else count.value):
        cuda.cuDeviceGet(c.byref(device), index)
        if not cuda.cuDevicePrimaryCtxGetState(device, c.byref(flags), c.byref(active)) and active.value:
            found.append(cuda.cuDevicePrimaryCtxRetain(c.byref(context), device))
            if not found[-1]:
                found.append(cuda.cuCtxPushCurrent_v2(context))
                if not found[-1]:
                    found.append(state())
                    cuda.cuCtxPopCurrent_v2(c.byref(context))
                cuda.cuDevicePrimaryCtxRelease(device)
    # A driver that could not start gives its reason for that, which is no fault of our work.
    for status in found if count.value else ():
        name = c.c_char_p()
        if status in CUDA_FAULTS and not cuda.cuGetErrorName(status, c.byref(name)):
            yield name.value.decode()


def _level_zero_faults(c: Any, ze: Any) -> Iterator[str]:
    def listed(get: Any, *owner: Any) -> list[Any]:
        count, handles = c.c_uint32(64), (c.c_void_p * 64)()
        return [] if get(*owner, c.byref(count), handles) else list(map(c.c_void_p, handles[: count.value]))

    # Intel's driver crashes if it is asked anything after it has failed to start.
    files = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
    if not any("/dev/dri/" in file for file in files) or ze.zeInit(GPU_ONLY):
        return
    for driver in listed(ze.zeDriverGet):
        if any(ze.zeDeviceGetStatus(device) == DEVICE_LOST for device in listed(ze.zeDeviceGet, driver)):
            yield "ZE_RESULT_ERROR_DEVICE_LOST"


# What shows that a driver is loaded, and the library through which to ask it.
_DRIVERS = (
    (b"/libcuda.so", "libcuda.so.1", _cuda_faults),
    (b"/libze_intel_gpu", "libze_loader.so.1", _level_zero_faults),
)


def note(folder: str, line: str) -> None:
    try:
        with open(folder + "/notes", "a") as notes:
            notes.write(line + "\n")
    except OSError:
        pass


def report(folder: str) -> None:
    """It must not disturb the exit, whatever the script has done to the interpreter."""
    try:
        with open("/proc/self/maps", "rb") as file:
            maps = file.read()
        for mapped, library, faults in _DRIVERS:
            if mapped in maps:
                import ctypes

                for name in faults(ctypes, ctypes.CDLL(library, os.RTLD_NOLOAD)):
                    note(folder, f"fault\t{os.getpid()}\t{name}")
    except Exception:
        pass


def _follow_into_worker(folder: str) -> None:
    """A child that multiprocessing forks runs no exit handlers but that module's own."""
    util = sys.modules.get("multiprocessing.util")
    if util:
        util.register_after_fork(report, lambda _: util.Finalize(None, report, (folder,), exitpriority=-1000))


def install(folder: str) -> None:
    atexit.register(report, folder)
    os.register_at_fork(after_in_child=lambda: _follow_into_worker(folder))
