"""On PoCL, whose kernels run on the CPU's threads and so really crash and hang."""

import os

import pytest

from repro.model import Outcome

pytestmark = pytest.mark.skipif("REPRO_TEST_POCL" not in os.environ, reason="REPRO_TEST_POCL is not set")
SET_UP = (
    "import numpy, pyopencl as cl; context = cl.Context(cl.get_platforms()[0].get_devices()); "
    "queue = cl.CommandQueue(context); out = cl.Buffer(context, 1, 4096); program = cl.Program(context, '"
    "__kernel void fine(__global int *out) { out[0] = 7; } "
    "__kernel void wild(__global int *out) { out[1L << 44] = 1; } "
    "__kernel void endless(__global volatile int *out) { while (out[0]) out[1]++; }').build(); "
    "launch = lambda name, **more: getattr(program, name)(queue, (1,), None, out, **more)\n"
)


@pytest.fixture(autouse=True)
def pocl(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("OCL_ICD_VENDORS", f"{os.environ['REPRO_TEST_POCL']}/pocl5.0/etc/OpenCL/vendors")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "kernels"))


@pytest.mark.parametrize(("kernel", "outcome"), [("wild", Outcome.SEGFAULT), ("endless", Outcome.HANG)])
def test_the_kernel_and_the_line_that_launched_it_are_named(locate, kernel, outcome):
    launches = (f"program.{name}(queue, (1,), None, out)\n" for name in ("fine", kernel, "fine"))
    result = locate(SET_UP + "".join(launches) + "queue.finish()", stall=4)
    assert (result.outcome, result.located, result.line, result.kernel) == (outcome, True, 3, kernel)
    assert result.signature == f"{outcome} in kernel {kernel}"


def test_work_that_waits_for_the_programs_own_event_is_not_waited_for(locate):
    result = locate(
        SET_UP
        + "go = cl.UserEvent(context)\nlaunch('fine', wait_for=[go])\n"
        + "go.set_status(cl.command_execution_status.COMPLETE)\n"
        + "got = numpy.zeros(1, 'int32'); cl.enqueue_copy(queue, got, out); assert got[0] == 7"
    )
    assert (result.outcome, result.warnings) == (Outcome.PASS, [])


def test_a_kernel_that_could_not_be_waited_for_gets_no_other_kernel_blamed(locate):
    result = locate(
        SET_UP.replace("out[1L << 44]", "for (volatile int i = 0; i < 1e8; i++); out[1L << 44]")
        + "other, go = cl.CommandQueue(context), cl.UserEvent(context)\nlaunch('wild', wait_for=[go])\n"
        + "go.set_status(cl.command_execution_status.COMPLETE)\n"
        + "program.endless(other, (1,), None, cl.Buffer(context, 33, hostbuf=bytes([1] * 8)))\nqueue.finish()"
    )
    assert (result.outcome, result.kernel) == (Outcome.SEGFAULT, "")
