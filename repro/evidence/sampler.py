"""Samples a process's Python frames from a throw-away child.

Frames that change while pystack reads them can form a cycle, and it then overflows its own stack.
"""

import os
import select
import signal
import time
from collections.abc import Callable

from repro.evidence import backtrace
from repro.machine.linux import forbid_core_file

LONGEST_SAMPLE = 5
DENIED = b"denied"
"""Yama lets only the tracer itself, or an ancestor, read a process."""
UNREADABLE = b""


def sample(pid: int, while_waiting: Callable[[], None] = lambda: None) -> bytes:
    """Equal for two samples if no thread's Python frames have changed."""
    backtrace.load()
    answer, child_end = os.pipe()
    if os.fork() == 0:
        try:
            forbid_core_file(0)
            signal.alarm(LONGEST_SAMPLE)
            os.write(child_end, _read(pid))
        finally:
            os._exit(0)
    os.close(child_end)
    with open(answer, "rb", buffering=0) as pipe:
        deadline = time.monotonic() + 2 * LONGEST_SAMPLE
        while time.monotonic() < deadline:
            if select.select([pipe], [], [], 0.005)[0]:
                return pipe.read(100) or UNREADABLE
            while_waiting()
    return UNREADABLE


def _read(pid: int) -> bytes:
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        return DENIED
    return backtrace.read_position(pid)
