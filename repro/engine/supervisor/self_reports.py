"""Python frames from the processes themselves: see `worker/_repro_self_report.py`.

They stand in where ptrace is denied, and where a path is not ASCII, which pystack cannot read.
"""

import os
import re
import signal
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from repro.engine.worker._repro_self_report import ASK_FRAMES, FORCE_FRAMES
from repro.evidence.frames import python_frame, tidy
from repro.machine import linux, procfs
from repro.model import Thread
from repro.scratch import scratch_folder

ANSWER_SECONDS = 0.2
_FATAL = {
    "Segm": signal.SIGSEGV,
    "Bus ": signal.SIGBUS,
    "Abor": signal.SIGABRT,
    "Ille": signal.SIGILL,
    "Floa": signal.SIGFPE,
}


class SelfReports:
    def __init__(self) -> None:
        self._scratch = ExitStack()
        self.folder = str(self._scratch.enter_context(scratch_folder()))
        self._events_taken = 0

    def threads(self, pid: int, while_waiting: Callable[[], None], *, force: bool) -> list[Thread]:
        """Forcing works without the GIL, and is not safe while the frames change."""
        dump = self._ask(pid, ASK_FRAMES, while_waiting)
        dump = dump or (self._ask(pid, FORCE_FRAMES, while_waiting) if force else "")
        return _parse(dump, main=pid)

    def own_threads(self, pids: Collection[int]) -> set[int]:
        return {int(tid) for pid in pids for tid in self._read(f"{pid}.listener").split()}

    def crashed_threads(self, pid: int, tid: int = 0) -> list[Thread]:
        return _parse(self._read(f"{pid}.crash"), main=pid, faulted=tid)

    def fatal_signal(self, pid: int) -> int:
        return _FATAL.get(self._read(f"{pid}.crash").removeprefix("Fatal Python error: ")[:4], 0)

    def new_events(self) -> list[tuple[str, int, int, int]]:
        """What happened, to which process, with which wait status, and who says so."""
        lines = self._read("events").split("\n")[self._events_taken : -1]
        self._events_taken += len(lines)
        return [(what, int(pid), int(status), int(by)) for what, pid, status, by in map(str.split, lines)]

    def welcome(self, pid: int) -> None:
        Path(self.folder, f"{pid}.welcome").touch()

    def maps_at_exit(self) -> dict[int, str]:
        return {int(path.stem): self._read(path.name) for path in Path(self.folder).glob("*.maps")}

    def close(self) -> None:
        self._scratch.close()

    def _read(self, name: str) -> str:
        with suppress(OSError):
            return Path(self.folder, name).read_text(errors="replace")
        return ""

    def _ask(self, pid: int, number: int, while_waiting: Callable[[], None]) -> str:
        listeners = self.own_threads([pid]).intersection(procfs.numbers(pid, "task"))
        # At interpreter exit the handler goes before the thread does, and the signal would kill.
        if not listeners or FORCE_FRAMES not in procfs.signals(pid, "SigCgt"):
            return ""
        os.truncate(f"{self.folder}/{pid}.frames", 0)
        linux.signal_thread(pid, listeners.pop(), number)
        deadline, answer = time.monotonic() + ANSWER_SECONDS, ""
        while time.monotonic() < deadline:
            time.sleep(0.005)
            while_waiting()
            previous, answer = answer, self._read(f"{pid}.frames")
            if answer and answer == previous:
                break
        return answer


_HEADING = re.compile(r"^(Current thread|Thread) 0x.*\n((?:  .*\n)*)", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)', re.MULTILINE)


def _parse(dump: str, *, main: int, faulted: int | None = None) -> list[Thread]:
    """faulthandler does not know the kernel's thread ids, but it lists the main thread last."""
    found = _HEADING.findall(dump.encode().decode("unicode_escape", "replace"))
    threads = []
    for index, (heading, body) in enumerate(found, 1):
        frames = tidy(
            [python_frame(file, int(line), name) for file, line, name in _FRAME.findall(body)], main
        )
        thread = Thread(tid=main if index == len(found) else 0, frames=frames)
        if faulted is not None and heading == "Current thread":
            thread.tid, thread.faulted = faulted or thread.tid, True
        threads += [thread] if frames else []
    return threads
