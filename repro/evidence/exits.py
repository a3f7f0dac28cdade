"""Whether a Python process that is exiting has come to the end of its program."""

from collections.abc import Sequence

from repro.evidence.backtrace import INTERPRETER
from repro.evidence.signals import python_handlers
from repro.evidence.symbols import is_system, library_name
from repro.model import Thread


def has_finalized(pid: int) -> bool:
    """As it shuts down, the interpreter empties its table of signal handlers."""
    return not python_handlers(pid)


def is_cut_short(threads: Sequence[Thread]) -> bool:
    """An installed tool, such as mypy, may call `os._exit` to save time when its work is done."""
    python = [frame for thread in threads for frame in thread.frames if frame.kind == "python"]
    frames = next((thread.frames for thread in threads if thread.faulted), [])
    callers = [frame for frame in frames if not library_name(frame.file).startswith("libc.")]
    if not (python and callers):
        return False
    by_os_exit = callers[0].kind == "python" or INTERPRETER.search(callers[0].file)
    own = next((frame for frame in callers if frame.kind == "python" or not is_system(frame)), callers[0])
    return not by_os_exit or not (is_system(own) or "-packages/" in own.file)
