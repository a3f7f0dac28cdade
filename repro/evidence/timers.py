"""Whether a timer may still end a wait. Linux lists POSIX timers, but shows no pending alarm."""

import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from repro.errors import ReproError
from repro.evidence.symbols import is_system
from repro.evidence.waits import Wait
from repro.machine import procfs
from repro.model import Process, Script
from repro.model.header import read_source
from repro.model.imports import find_imports

# A call, Python's ways to name the function, and Perl's statement.
_SETS_AN_ALARM = re.compile(
    r"\b(u?alarm|setitimer)\(|(\bsignal\.|from signal import[\s\w,(]*)(alarm|setitimer)|\balarm ([\d$]|shift)"
)


def awaits_a_timer(pid: int, wait: Wait | None) -> bool:
    # A shell with an exit trap handles every signal that could end it.
    waiting_shell = wait and wait.kind == "child" and procfs.is_shell(pid)
    handles = procfs.has_signal(procfs.status(pid), "SigCgt", signal.SIGALRM) and not waiting_shell
    return handles or bool(procfs.read(pid, "timers"))


def may_have_set_an_alarm(processes: Sequence[Process], command: str) -> bool:
    """One without a handler is known only from the command lines and the code."""
    lines = (command, *(procfs.read(process.pid, "cmdline") for process in processes))
    sources = (re.sub(r"(?m)(^|\s)# .*", "", source) for source in _sources(processes))
    return any(map(_SETS_AN_ALARM.search, (*lines, *sources)))


def _sources(processes: Sequence[Process]) -> Iterator[str]:
    """Of the files in the backtraces, and of the user's modules that those import."""
    seen: set[Path] = set()
    for process in processes:
        frames = [frame for thread in process.threads for frame in thread.frames if frame.kind == "python"]
        for name in (frame.file for frame in reversed(frames) if not is_system(frame)):
            file = Path(procfs.link(process.pid, "cwd"), name).resolve()
            with suppress(ReproError):
                own = file not in seen and "-packages/" not in name
                files = {file, *(find_imports(Script(str(file))).files if own else ())} - seen
                seen |= files
                yield from map(read_source, files)
