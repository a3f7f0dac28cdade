"""Everything that the supervisor saw of one case. The verdict is a pure function of it."""

from typing import Literal

from msgspec import Struct

from repro.model import KernelLog, Library, Process, Raised

Start = Literal["script", "command", "function"]
Stop = Literal["deadlock", "timeout", "stall", "interrupted", "harness"]


class Death(Struct, kw_only=True):
    pid: int
    at: float = 0.0
    """Seconds from the case's start, like every time here."""
    signal: str = ""
    status: int = 0
    label: str = "child process"
    in_pipeline: bool = False
    """A shell piped its output on, and so will not report its status."""


class Ending(Struct, kw_only=True):
    """How the script's own code ended: at its last line, in `sys.exit`, or with an exception."""

    code: int = 0
    raised: Raised | None = None
    """Also for `sys.exit`, as SystemExit."""
    causes: str = ""
    """The exception and those behind it, as text."""


class Observation(Struct, kw_only=True):
    kind: Start = "script"
    """A script that replaces itself through `exec` becomes a command."""
    script: str = ""
    """As its frames name it. Empty if the worker never reached it."""
    pid: int = 0
    seconds: float = 0.0
    forked: bool = False
    traced: bool = True
    death: Death | None = None
    """The main process's, unless we stopped it."""
    child_deaths: list[Death] = []
    """By signals that we did not send, in order."""
    ending: Ending | None = None
    finalized: bool = False
    """The script's threads and exit handlers have all finished."""
    stop: Stop | None = None
    limit: float = 0.0
    last_progress: float = 0.0
    longest_pause: float = 0.0
    """Between two earlier signs of progress."""
    out_of_memory: bool = False
    processes: list[Process] = []
    libraries: list[list[Library]] = []
    """For each process that had some."""
    kernel_log: KernelLog = KernelLog()
    output: str = ""
    stdout_tail: str = ""
    stderr_tail: str = ""
    leftovers: int = 0
    unkillable: list[int] = []
    warnings: list[str] = []
