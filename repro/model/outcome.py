"""The verdicts."""

from enum import Enum


class Outcome(str, Enum):
    PASS = "pass"
    SEGFAULT = "segfault"
    BUS_ERROR = "bus_error"
    ABORT = "abort"
    ILLEGAL_INSTRUCTION = "illegal_instruction"
    ARITHMETIC_FAULT = "arithmetic_fault"
    GPU_FAULT = "gpu_fault"
    KILLED = "killed"
    HANG = "hang"
    TIMEOUT = "timeout"
    ERROR = "error"
    EARLY_EXIT = "early_exit"
    SKIP = "skip"
    INCOMPLETE = "incomplete"
    RUNNING = "running"
    """Only of a job that was inspected."""

    def __str__(self) -> str:
        return self.value

    @property
    def failed(self) -> bool:
        return self not in (Outcome.PASS, Outcome.SKIP, Outcome.RUNNING)

    @property
    def crashed(self) -> bool:
        return self in CRASH_BY_SIGNAL.values()


CRASH_BY_SIGNAL = {
    "SIGSEGV": Outcome.SEGFAULT,
    "SIGBUS": Outcome.BUS_ERROR,
    "SIGABRT": Outcome.ABORT,
    "SIGILL": Outcome.ILLEGAL_INSTRUCTION,
    "SIGFPE": Outcome.ARITHMETIC_FAULT,
}
