"""Everything that the supervisor saw of one case. The verdict is a pure function of it."""

from typing import Literal, NamedTuple

from msgspec import Struct

from repro.evidence.programs import Ancestor, Kind
from repro.model import CRASH_BY_SIGNAL, GpuCall, KernelLog, Library, Misuse, Process, Raised, Rank

Start = Literal["script", "command", "function"]
Stop = Literal["deadlock", "timeout", "stall", "memory", "interrupted", "harness"]


class PythonUsed(NamedTuple):
    is_job: bool
    is_top: bool
    """No Python started it."""
    path: str
    pythonpath: str


class Death(Struct, kw_only=True):
    pid: int
    at: float = 0.0
    """Seconds from the case's start, like every time here."""
    signal: str = ""
    status: int = 0
    label: str = "child process"
    kind: Kind = "other"
    words: tuple[str, ...] = ()
    python: PythonUsed | None = None
    """Unless it is only the fork of one."""
    parent: int = 0
    lineage: tuple[Ancestor, ...] = ()
    """From its parent upwards, if it failed."""
    early: bool = False
    """A Python that exited in the middle of its program."""
    dismissed: bool = False
    """The case itself had told it to end, or had stopped reading its output."""
    last_words: str = ""
    mapped_file: str = ""
    """At the address of its bus error."""

    @property
    def failed(self) -> bool:
        return bool(self.signal or self.status or self.early)

    @property
    def crashed(self) -> bool:
        return self.signal in CRASH_BY_SIGNAL


class Ending(Struct, kw_only=True):
    """How the script's own code ended: at its last line, in `sys.exit`, or with an exception."""

    code: int = 0
    raised: Raised | None = None
    """Also for `sys.exit`, as SystemExit."""
    causes: str = ""
    """The exception and those behind it, as text."""
    failed_tests: list[str] = []
    """Of a pytest workload. The exception is then the first one's."""


class Observation(Struct, kw_only=True):
    kind: Start = "script"
    """Whatever the worker starts is a script. One that replaces itself through `exec` becomes a command."""
    script: str = ""
    """As its frames name it. Empty if the worker never reached it."""
    step: str = ""
    """The id of the test, or the number of the cell, that was running or that failed."""
    pid: int = 0
    seconds: float = 0.0
    started: float = 0.0
    ended: float = 0.0
    """These two by the machine's clock."""
    ranks: list[Rank] = []
    """Those that launchers started in it, or that it is itself, in order."""
    cooperated: bool = False
    """They were seen to work with ranks elsewhere."""
    forked: bool = False
    traced: bool = True
    death: Death | None = None
    """The main process's, unless we stopped it."""
    child_deaths: list[Death] = []
    """In order, without those that we killed."""
    ending: Ending | None = None
    finalized: bool = False
    """The script's threads and exit handlers have all finished."""
    stop: Stop | None = None
    limit: float = 0.0
    last_progress: float = 0.0
    longest_pause: float = 0.0
    """Between two earlier signs of progress."""
    told_to_end: bool = False
    """By a signal from outside the case."""
    out_of_memory: bool = False
    peak_memory: int = 0
    address_space: int | None = None
    pythons: list[PythonUsed] = []
    """The interpreters that it started, those that did its work first."""
    variables: dict[str, str] = {}
    """Those that the script had set, when it raised."""
    secrets: set[str] = set()
    """From the variables and arguments of the programs that it started."""
    processes: list[Process] = []
    libraries: list[list[Library]] = []
    """For each process that had some."""
    kernel_log: KernelLog = KernelLog()
    gpus: set[str] = set()
    """Those that it used."""
    gpu_error: str = ""
    """The fault that a driver, or else the kernel log, ascribes to one of its processes."""
    gpu_calls: list[GpuCall] = []
    """Those that the aids were waiting for."""
    damaged_padding: Misuse | None = None
    """A write too close to its block for a guard to catch it in the act."""
    bypassed: bool = False
    """A Python of an aided case had another allocator."""
    unguarded: str = ""
    """The first place that allocated more blocks than there were guards for."""
    output: str = ""
    stdout_tail: str = ""
    stderr_tail: str = ""
    leftovers: int = 0
    unkillable: list[int] = []
    warnings: list[str] = []
