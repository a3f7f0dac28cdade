"""When a job last moved. Each thread is judged by itself, and a heartbeat's doings do not count."""

import math
import os
import re
from collections.abc import Collection, Sequence
from itertools import dropwhile
from typing import NamedTuple

from msgspec.structs import replace

from repro.evidence.collectives import collective_of, main_thread
from repro.evidence.heartbeats import is_torchrun
from repro.evidence.programs import kind_of
from repro.evidence.ranks import above
from repro.evidence.symbols import is_own
from repro.evidence.waits import wait_of
from repro.machine import procfs
from repro.machine.files import fields
from repro.model import Process, Thread

BUSY_SHARE, FEWEST_TICKS = 0.25, 0.03
"""A thread that uses this much of a core does real work, whatever its code looks like."""
RELAY_SECONDS = 1.0
"""For a heartbeat's words to come through a filter or a launcher."""
FEWEST_WAKES = 4
_FILTERS = re.compile(r"tee|cat|[ef]?grep|sed|[gm]?awk|ts|tr|cut|tail|stdbuf")
_POLLING = re.compile(r"/(subprocess|selectors|threading|queue|multiprocessing/\w+)\.py$")


class _Count(NamedTuple):
    written: int = 0
    ran: float = 0.0
    place: object = None
    wakes: float = math.inf
    """Counted only in a collective that nothing but its end could wake the thread from."""
    naps: bool = False
    """It stands at a call of `sleep`."""


def _count(thread: Thread, process: Process) -> _Count:
    pid, tid = process.pid, thread.tid
    place = tuple(dropwhile(lambda frame: bool(_POLLING.search(frame.file)), thread.frames))
    if collective_of(thread):
        # It may poll within that.
        place = tuple(filter(is_own, place)) or place
    if naps := any("sleep(" in frame.text for frame in place[:1]):
        place = (replace(place[0], column=0), *place[1:])
    if not tid:
        return _Count(place=place)
    wakes = math.inf
    if thread.wait == "lock" and collective_of(thread) and wait_of(pid, tid).endless:
        wakes = int(procfs.status(tid).get("voluntary_ctxt_switches", 0))
    return _Count(
        procfs.written(pid, tid), procfs.scheduled(tid)[0] or procfs.cpu_seconds(tid), place, wakes, naps
    )


class _Signs:
    """What changed between two samples."""

    def __init__(self) -> None:
        self.moved = self.output = False
        self.work_wrote = self.heartbeat_wrote = False
        """Whom the output may have come from."""


class Progress:
    def __init__(self, *, sees_output: bool = True) -> None:
        """`sees_output` is for a job that we started, whose output we are told of."""
        self.last = self.longest_pause = 0.0
        self.last_output = 0.0
        """A heartbeat's too."""
        self._sees_output = sees_output
        self._if_output_counts = (0.0, 0.0)
        self._sampled: float | None = None
        self._heartbeat_until = -math.inf
        self._counts: dict[tuple[int, object], _Count] = {}
        self._before: dict[tuple[int, object], _Count] = {}

    def heard(self, now: float) -> None:
        """Output has come. The next sample decides whether it counts."""
        last, longest = self._if_output_counts
        self._if_output_counts, self.last_output = (now, max(longest, now - last)), now

    def moved(self, now: float) -> None:
        self.longest_pause, self.last = max(self.longest_pause, now - self.last), max(now, self.last)
        self._if_output_counts = max(self._if_output_counts[0], self.last), self.longest_pause

    def sample(self, now: float, processes: Sequence[Process], ours: Collection[int] = ()) -> None:
        """`ours` are threads that only serve us."""
        self._before, self._counts, signs = self._counts, {}, _Signs()
        by_pid = {process.pid: process for process in processes}
        launchers = {each.pid for process in processes if process.rank for each in above(process, by_pid)}
        for process in processes:
            if any(thread.frames for thread in process.threads):
                self._judge_python(process, now - (self._sampled or 0), ours, signs)
            else:
                self._judge_program(process, process.pid in launchers, signs)
            signs.output |= self._grew((process.pid, "output"), self._output_elsewhere(process))
        if signs.heartbeat_wrote:
            self._heartbeat_until = now + RELAY_SECONDS
        # Others, we among them, may write to the log of a job that we did not start.
        in_doubt = self._heartbeat_until > (self._sampled or 0) or not self._sees_output
        explained = in_doubt and not signs.work_wrote
        if not explained:
            self.last, self.longest_pause = self._if_output_counts
        self._if_output_counts = self.last, self.longest_pause
        baseline, self._sampled = self._sampled is None, now
        if not baseline and (signs.moved or (signs.output and not explained)):
            self.moved(now)

    def _grew(self, key: tuple[int, object], amount: int) -> bool:
        self._counts[key] = _Count(amount)
        return amount > self._before.get(key, _Count()).written

    def _judge_python(self, process: Process, seconds: float, ours: Collection[int], signs: _Signs) -> None:
        pid, work_ran, heartbeat_ran = process.pid, False, False
        for index, thread in enumerate(process.threads):
            key = pid, thread.tid or -index
            new, old = self._counts.setdefault(key, _count(thread, process)), self._before.get(key, _Count())
            busy = new.ran - old.ran > max(BUSY_SHARE * seconds, FEWEST_TICKS) and old.place is not None
            if old.naps and not (new.naps or busy) and thread.wait in ("sleep", "running", "gil"):
                # It may only have been caught as it polled. The next sample tells.
                new = self._counts[key] = new._replace(place=old.place)
            wrote, ran = new.written > old.written, new.ran > old.ran
            if thread.heartbeat and not busy:
                heartbeat_ran |= ran
                # A Timer starts its successor and is gone.
                signs.heartbeat_wrote |= wrote or old.place is None
            else:
                work_ran |= ran
                # Output that reaches us has its own, exact time.
                told = self._sees_output and (thread.tid != pid or self.last_output > (self._sampled or 0))
                signs.work_wrote |= wrote
                signs.moved |= new.place != old.place or (wrote and not told)
                signs.moved |= old.wakes + FEWEST_WAKES <= new.wakes < math.inf
        native, gone = self._other_writes(process, ours)
        # Threads that report on themselves do not give their ids, so they are among the native ones.
        nameless = [thread.heartbeat for thread in process.threads if not thread.tid]
        if nameless and all(nameless):
            signs.heartbeat_wrote |= native or gone
        elif not (is_torchrun(process) or collective_of(main_thread(process))):
            # A rank's native threads talk to the others even while it is stuck.
            signs.work_wrote |= (native and not process.rank) or ((native or gone) and work_ran)
        signs.heartbeat_wrote |= gone and heartbeat_ran

    def _other_writes(self, process: Process, ours: Collection[int]) -> tuple[bool, bool]:
        """Whether a native thread has written, and whether a thread or a child that is gone has."""
        pid, known = process.pid, {*ours, *(thread.tid for thread in process.threads)}
        counts = {tid: procfs.written(pid, tid) for tid in procfs.numbers(pid, "task")}
        native = sum(amount for tid, amount in counts.items() if tid not in known)
        gone = procfs.written(pid) - sum(counts.values())
        return self._grew((pid, "native"), native), self._grew((pid, "gone"), gone)

    def _judge_program(self, process: Process, launches: bool, signs: _Signs) -> None:
        """Or a Python whose frames could not be read this time."""
        self._counts |= {key: count for key, count in self._before.items() if key[0] == process.pid}
        wrote = self._grew((process.pid, "all"), procfs.written(process.pid))
        name = procfs.read(process.pid, "comm").strip()
        if main_thread(process).heartbeat:
            signs.heartbeat_wrote |= wrote
        elif not (launches or _FILTERS.fullmatch(name)):
            signs.work_wrote |= wrote
            signs.output |= wrote and not self._sees_output
            signs.moved |= wrote and kind_of(process.pid) == "python"

    def _output_elsewhere(self, process: Process) -> int:
        """Grows with output that has not reached us: in a file, in a filter, or with a parent."""
        pid, parent = process.pid, process.parent
        amount = sum(procfs.file_size(pid, f"fd/{descriptor}") for descriptor in (1, 2))
        if kind_of(pid) == "other" and procfs.ends(pid, 0) and not process.rank:
            amount += int(fields(procfs.read(pid, "io")).get("rchar", 0))
        captured = procfs.ends(pid, 1) not in ([], procfs.ends(parent, 1))
        if captured and parent != os.getpid() and kind_of(parent) == "python" and not is_torchrun(process):
            amount += procfs.written(pid)
        return amount
