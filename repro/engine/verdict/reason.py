"""A cause in words. They are stored beside it, so that a stored result explains itself."""

import os

from repro.model import CRASH_BY_SIGNAL, Cause, CauseKind, Misuse
from repro.model.notebook import split_cell

_WORDS: dict[CauseKind, str] = {
    "finished": "ran to its end",
    "exit_status": "exited with status {0.status}",
    "exception": "{0.exception}",
    "signal": "killed by {0.signal}",
    "gpu_fault": "the GPU faulted",
    "out_of_memory": "killed by the out-of-memory killer",
    "memory_limit": "killed at its memory limit",
    "shell_report": "the shell reports {0.signal}",
    "ended_early": "{subject} with status {0.status} before {goal}",
    "ended_in_exit": "a thread or exit handler ended the process with status {0.status}",
    "failed_in_exit": "ran to its end, but the interpreter exited with status {0.status}",
    "deadlock": "proven deadlock: every thread waits on the others",
    "no_progress": "suspected: no progress for {0.seconds:.1f} s",
    "time_limit": "still making progress at the limit of {0.seconds:g} s",
    "time_limit_in_pause": "the limit of {0.seconds:g} s came in a pause too short to call a hang",
    "moving": "it is making progress",
    "suspended": "it is stopped by a signal or a debugger",
    "snapshot": "the core file is of one moment in a running job, and cannot show whether that was stuck",
    "interrupted": "the harness was interrupted while it ran",
    "harness_down": "the harness went down while it ran",
    "machine_down": "the machine went down while it ran",
}


def misuse_in_words(misuse: Misuse) -> str:
    if misuse.kind == "stray":
        return "reached far outside every block"
    block = f"a block of {misuse.size:,}" + _place(", allocated", misuse.allocated)
    if misuse.kind in ("use after free", "double free"):
        did, before = ("used", "after") if misuse.kind == "use after free" else ("freed", "again after")
        return f"{did} {block}{',' * bool(misuse.allocated)} {before} it was freed{_place('', misuse.freed)}"
    far = f"{misuse.distance:,} byte{'s' * (misuse.distance > 1)}" if misuse.distance else "just"
    side = "past" if misuse.kind == "overrun" else "before"
    return f"{'wrote' if misuse.wrote else 'reached'} {far} {side} {block}"


def _place(verb: str, site: str) -> str:
    return site and f"{verb} {'at' if ':' in site else 'in'} {site}"


def reason(cause: Cause) -> str:
    if cause.kind in ("skipped", "test_failed"):
        return (cause.message or "no reason given") + (cause.exception and f": {cause.exception}")
    if cause.kind == "signal" and cause.signal in CRASH_BY_SIGNAL:
        words = f"{cause.child} died {'first, ' * cause.first}of {cause.signal}".lstrip()
    else:
        subject, goal = f"{cause.child or 'the process'} exited", "its end" if cause.started else "it started"
        words = _WORDS[cause.kind].format(cause, subject=subject, goal=goal)
        if cause.child and cause.kind != "ended_early":
            words = f"{cause.child} {'was ' * bool(cause.signal)}{words}"
    words += cause.message and f": {cause.message}"
    words += f"; before that, {reason(cause.after)}" if cause.after else ""
    return f"{words}; then: {reason(cause.then)}" if cause.then else words


def line_in_words(line: int, file: str) -> str:
    """`file` is empty for the script."""
    path, cell = split_cell(file)
    return f"line {line}" + (
        f" of cell {cell}" if cell else path and f" of {path.removeprefix(os.getcwd() + os.sep)}"
    )
