"""Whether a timer may still end a wait. Linux lists POSIX timers, but shows no pending alarm."""

import re
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from repro.evidence.symbols import is_system
from repro.evidence.waits import Wait
from repro.machine import procfs
from repro.machine.files import read
from repro.model import Process

MOST_FILES = 2000
_ALARM = r"\b(u?alarm|setitimer)\b"
_IN_PYTHON = re.compile(rf"^[^#\n]*({_ALARM}\(|(\.|\bimport [\w, (]*){_ALARM})", re.MULTILINE)
_IMPORTED = re.compile(r"^\s*(?:from \.*([\w.]*) )?import ([\w., ]+)", re.MULTILINE)


def awaits_a_timer(pid: int, wait: Wait | None) -> bool:
    # A shell with an exit trap handles every signal that could end it.
    waiting_shell = wait and wait.kind == "child" and procfs.is_shell(pid)
    handles = procfs.has_signal(procfs.status(pid), "SigCgt", signal.SIGALRM) and not waiting_shell
    return handles or bool(procfs.read(pid, "timers"))


def may_have_set_an_alarm(processes: Sequence[Process], command: str) -> bool:
    """One without a handler is known only from the command lines and the code."""
    lines = (command, *(procfs.read(process.pid, "cmdline") for process in processes))
    # A file's name is no call.
    words = " ".join(word for line in lines for word in re.split(r"[\s\0]", line) if "/" not in word)
    return bool(re.search(rf"{_ALARM}(?!\.py)", words)) or any(map(_IN_PYTHON.search, _sources(processes)))


def _sources(processes: Sequence[Process]) -> Iterator[str]:
    """Of the files in the backtraces, and of the user's modules and packages that those import."""
    frames = (frame for process in processes for thread in process.threads for frame in thread.frames)
    files = [*{Path(frame.file) for frame in frames if frame.kind == "python" and not is_system(frame)}]
    for file in files:
        yield (source := read(file))
        imports = [] if "-packages/" in str(file) else _IMPORTED.findall(source)
        for name in set(re.findall(r"\w+", str(imports))) if len(files) < MOST_FILES else ():
            beside = [*file.parent.glob(f"{name}.py"), *file.parent.glob(f"{name}/*.py")]
            files += [each for each in beside if each not in files]
