"""Where and why a case failed."""

from typing import Literal

from msgspec import Struct

from repro.model.ranks import Collective, Rank

WaitKind = Literal[
    "running",
    "spinning",
    "sleep",
    "lock",
    "gil",
    "child",
    "descriptor",
    "file_lock",
    "signal",
    "stopped",
    "other",
]
NO_CODE = "(an address that holds no code)"
"""In place of a function, for the target of a wild pointer."""


class Frame(Struct, frozen=True, omit_defaults=True):
    kind: Literal["python", "native", "fold"]
    """A `fold` stands for frames left out; its `function` says how many."""
    function: str
    """Demangled. Empty for a native frame without a symbol."""
    file: str = ""
    """A Python source file, or a native frame's library."""
    line: int = 0
    text: str = ""
    column: int = 0


class Thread(Struct, kw_only=True, omit_defaults=True):
    tid: int
    name: str = ""
    frames: list[Frame] = []
    """Innermost first."""
    faulted: bool = False
    wait: WaitKind | None = None
    """What it was doing, if its process was alive."""
    waits_on: str = ""
    """The same in words: "blocked reading a pipe"."""
    heartbeat: bool = False
    """It only keeps time or watches others, so what it does is not progress."""
    alike: int = 0
    """How many more threads have the same backtrace."""


MisuseKind = Literal["overrun", "underrun", "use after free", "double free", "stray"]
"""A stray access is too far from every block to say which one was meant."""


class Misuse(Struct, frozen=True, omit_defaults=True):
    """What a guard caught a thread doing to a block on the heap."""

    kind: MisuseKind
    size: int
    distance: int = 0
    """In bytes from the block's end or start. The first byte past it is at 0."""
    wrote: bool = False
    """Otherwise it may have read."""
    allocated: str = ""
    """As "file:line", or "an import". Empty outside Python code."""
    freed: str = ""


class GpuCall(Struct, frozen=True, omit_defaults=True):
    """A launch or copy that the aids were waiting for."""

    pid: int
    tid: int
    api: str
    function: str
    kernel: str = ""
    """Demangled."""
    recorded: str = ""
    """Where the kernel was put into a graph or a command list, as "file:line"."""
    error: str = ""
    seconds: float = 0.0
    """For how long, when the case was stopped."""


class Process(Struct, kw_only=True, omit_defaults=True):
    pid: int
    label: str
    """Its part in the case: "main process", "rank 1", "child process"."""
    parent: int = 0
    rank: Rank | None = None
    pending: list[Collective] = []
    """The collectives that the Flight Recorder has as unfinished, oldest first."""
    host: str = ""
    """Set where the results of several machines are joined."""
    signal: str = ""
    """The signal that ended it; empty if it was alive."""
    fault_address: int | None = None
    misuse: Misuse | None = None
    threads: list[Thread] = []
    """The most telling thread first."""


class Raised(Struct, kw_only=True, omit_defaults=True):
    """An exception that nothing caught."""

    type: str
    message: str = ""
    frames: list[Frame] = []


class Library(Struct, frozen=True):
    runtime: str
    """OpenMP, MKL, oneDNN, SYCL, Level Zero, OpenCL or CUDA."""
    path: str
    version: str


class KernelLog(Struct, frozen=True, omit_defaults=True):
    available: bool = False
    lines: tuple[str, ...] = ()
    """Those of the case's time window on GPU faults and the out-of-memory killer."""
    gpu_reset: bool = False
    gpu_wedged: bool = False


class KnownIssue(Struct, frozen=True):
    title: str
    link: str
    next_step: str
    confirmed: bool
    """False when the cause is only a hint."""


class Evidence(Struct, kw_only=True, omit_defaults=True):
    processes: list[Process] = []
    """The process to blame first."""
    raised: Raised | None = None
    gpu_call: GpuCall | None = None
    """The one that failed or is stuck."""
    gpu_error: str = ""
    """The GPU's fault, as the driver or the kernel log names it."""
    failed_assert: str = ""
    """The condition, if that fault was an assert."""
    damaged_padding: Misuse | None = None
    """A write too close to its block for a guard to catch it in the act."""
    last_words: str = ""
    """The end of standard error for a crash, of all output for a hang."""
    silent_seconds: float | None = None
    """In a hang or timeout, the time since the last progress."""
    address_space: int | None = None
    """Its limit in bytes, if a process had one."""
    libraries: list[Library] = []
    kernel_log: KernelLog = KernelLog()
    known_issues: list[KnownIssue] = []
