"""A cause in words. They are stored beside it, so that a stored result explains itself."""

from repro.model import CRASH_BY_SIGNAL, Cause, CauseKind

_WORDS: dict[CauseKind, str] = {
    "finished": "ran to its end",
    "exit_status": "exited with status {0.status}",
    "exception": "{0.exception}",
    "signal": "killed by {0.signal}",
    "out_of_memory": "killed by the out-of-memory killer",
    "shell_report": "the shell reports {0.signal}",
    "ended_early": "the process exited with status {0.status} before {goal}",
    "ended_in_exit": "a thread or exit handler ended the process with status {0.status}",
    "failed_in_exit": "ran to its end, but the interpreter exited with status {0.status}",
    "deadlock": "proven deadlock: every thread waits on the others",
    "no_progress": "suspected: no progress for {0.seconds:.1f} s",
    "time_limit": "still making progress at the limit of {0.seconds:g} s",
    "interrupted": "the harness was interrupted while it ran",
    "harness_down": "the harness went down while it ran",
    "machine_down": "the machine went down while it ran",
}


def reason(cause: Cause) -> str:
    if cause.kind in ("skipped", "test_failed"):
        return cause.message or "no reason given"
    if cause.kind == "signal" and cause.signal in CRASH_BY_SIGNAL:
        words = f"{cause.child} died {'first, ' * cause.first}of {cause.signal}".lstrip()
    else:
        words = _WORDS[cause.kind].format(cause, goal="its end" if cause.started else "it started")
        words = (cause.child and f"{cause.child} was ") + words + (cause.message and f": {cause.message}")
    return f"{words}; then: {reason(cause.then)}" if cause.then else words
