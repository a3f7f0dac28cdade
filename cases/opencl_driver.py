# /// script
# requires-python = ">=3.7"
# dependencies = ["numpy", "pyopencl"]
#
# [tool.repro]
# timeout = 300
#
# [[tool.repro.variants]]
# name = "opencl"
# device = "opencl"
# ///
"""Builds a kernel, copies data, runs it and checks the result, on every OpenCL device. Needs no torch."""

import ctypes
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy

# A cached kernel would stay behind, and would hide a fault in the driver's compiler.
cache = tempfile.TemporaryDirectory()
os.environ.update(XDG_CACHE_HOME=cache.name, CUDA_CACHE_DISABLE="1", PYOPENCL_NO_CACHE="1")

import pyopencl as cl

# A prime, so that no work-group size divides it.
COUNT = 100_003
KERNEL = """
__kernel void scale_and_add(__global const float *x, __global const float *y, __global float *out, int count)
{
    int i = get_global_id(0);
    if (i < count)
        out[i] = 3.0f * x[i] + y[i];
}
"""


def exercise(device: Any) -> None:
    print(f"open {device.name} ({device.platform.name}, driver {device.driver_version})", flush=True)
    context = cl.Context([device])
    queue = cl.CommandQueue(context)

    print("build", flush=True)
    kernel = cl.Program(context, KERNEL).build().scale_and_add

    print("copy", flush=True)
    # Small whole numbers are exact in float32, however the device rounds.
    x, y = numpy.random.RandomState(0).randint(1, 1 << 20, (2, COUNT)).astype(numpy.float32)
    out = numpy.zeros_like(x)
    buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, x.nbytes) for _ in range(3)]
    for buffer, values in zip(buffers, (x, y, out)):
        cl.enqueue_copy(queue, buffer, values)

    print("run", flush=True)
    kernel(queue, (COUNT + -COUNT % 256,), None, *buffers, numpy.int32(COUNT))
    cl.enqueue_copy(queue, out, buffers[2])

    print("check", flush=True)
    wrong = numpy.count_nonzero(out != 3 * x + y)
    if wrong:
        raise AssertionError(f"{device.name} got {wrong} of {COUNT} values wrong")


print("list the devices", flush=True)
try:
    platforms = cl.get_platforms()
except cl.Error as error:
    # This code is how the loader says "none"; any other is a fault.
    if error.code != cl.status_code.PLATFORM_NOT_FOUND_KHR:
        raise
    platforms = []
devices = [device for platform in platforms for device in platform.get_devices()]
chosen = os.environ.get("REPRO_OPENCL_DEVICE")
for device in [devices[int(chosen)]] if chosen else devices:
    exercise(device)

# The loader passes over a driver that it cannot load, and says nothing.
vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
libraries = [file.read_text().strip() for file in vendors.glob("*.icd")]
for library in filter(None, [*libraries, *os.environ.get("OCL_ICD_FILENAMES", "").split(":")]):
    # NVIDIA's images register a driver that comes only with a GPU, and some drivers are for 32-bit programs.
    optional = "32.so" in library or ("libnvidia" in library and not os.path.exists("/dev/nvidiactl"))
    try:
        ctypes.CDLL(library.splitlines()[0])
    except OSError as error:
        if not optional and "ELFCLASS32" not in str(error):
            raise
if not devices:
    print("no OpenCL driver offers a device" if platforms else "the OpenCL loader finds no driver")
    sys.exit(77)
