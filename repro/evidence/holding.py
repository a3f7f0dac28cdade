"""Native frames of a process that we did not start.

A throw-away child holds its threads with ptrace, and never sends a signal or takes one. The kernel lets
them go on, with any signal that came meanwhile, when that child ends in any way.
"""

import math
import time
from collections.abc import Iterable

from repro.evidence import backtrace
from repro.evidence.programs import has_python
from repro.evidence.readers import in_children
from repro.evidence.waits import Wait, wait_of
from repro.machine import linux, procfs
from repro.model import Thread

HOLD_SECONDS = 1.0
LONGEST_HOLD = 30
LONGEST_DELAY = 1.0
"""By which we may put off a timer of the job's."""


def read_strangers(pids: Iterable[int]) -> dict[int, list[Thread]]:
    """Those that could be held."""
    found = in_children(_read, pids, LONGEST_HOLD, share=1)
    return {pid: threads for pid, threads in found.items() if threads}


def _read(pid: int) -> list[Thread]:
    return backtrace.read_threads(pid, native=True) if has_python(pid) and _hold(pid) else []


def _hold(pid: int) -> bool:
    # Python goes on with what is left of the time when its own wait fails.
    retrying = {
        thread.tid
        for thread in backtrace.read_threads(pid, native=False)
        if any(frame.file.endswith("/selectors.py") for frame in thread.frames[:1])
    }
    deadline, asked, held = time.monotonic() + HOLD_SECONDS, set[int](), set[int]()
    while (running := set(procfs.numbers(pid, "task")) - held) and time.monotonic() < deadline:
        if new := running - asked:
            may_hold = all(_may_hold(wait_of(pid, tid)) for tid in new - retrying)
            if not (may_hold and all(linux.ptrace(linux.SEIZE, tid) for tid in new)):
                return False
            for tid in new:
                linux.ptrace(linux.INTERRUPT, tid)
            asked |= new
        for tid in (tid for tid in running if procfs.stat(tid)[:1] == ["t"]):
            held.add(tid)
            if tid not in retrying:
                linux.restart_broken_call(tid)
        time.sleep(0.0002)
    return not running


def _may_hold(wait: Wait) -> bool:
    return not (wait.fragile or (wait.forgets_its_time and LONGEST_DELAY < wait.seconds < math.inf))
