"""Why a case has its outcome. Decisions read this; people read the result's `reason`."""

from typing import Literal

from msgspec import Struct

CauseKind = Literal[
    "finished",
    "exit_status",
    "exception",
    "signal",
    "gpu_fault",
    "out_of_memory",
    "memory_limit",
    "shell_report",
    "ended_early",
    "ended_in_exit",
    "failed_in_exit",
    "test_failed",
    "deadlock",
    "no_progress",
    "time_limit",
    "time_limit_in_pause",
    "moving",
    "suspended",
    "snapshot",
    "skipped",
    "interrupted",
    "harness_down",
    "machine_down",
]


class Cause(Struct, frozen=True, omit_defaults=True):
    kind: CauseKind
    signal: str = ""
    status: int | None = None
    exception: str = ""
    """Its type."""
    message: str = ""
    """The case's own words on it, in one line."""
    seconds: float = 0.0
    """The time without progress, or the limit."""
    started: bool = True
    """False when the interpreter, program or container never came to run the workload."""
    child: str = ""
    """The process that died, unless it was the main one."""
    first: bool = False
    """Others died after it."""
    then: "Cause | None" = None
    """How the main process failed after that death, or after a GPU's fault."""
    after: "Cause | None" = None
    """How a worker ended just before this failure. That may be its cause, or not."""
