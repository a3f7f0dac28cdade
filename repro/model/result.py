"""What happened to one case, and what a search learned about its failure."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from repro.model.case import Case
from repro.model.cause import Cause
from repro.model.evidence import Evidence
from repro.model.outcome import Outcome
from repro.model.ranks import JobPart, RankGroup

Phase = Literal["import", "run", "exit"]
Mode = Literal["fresh", "fork", "inspected"]
SIGNATURE_RULES = 4
"""Raise it whenever one failure may get another signature or outcome than before."""
HEAP_DAMAGE = "heap damage"
"""The symptom of a fault that the allocator noticed."""
FAULT, IMPORT_FAULT = "fault", "fault at import"
"""The symptoms of a failure that damaged memory or a race can move: a crash, or a hang at exit."""

LOCATED = "located"
"""The symptom of a failure that struck at its cause."""


class Result(Struct, kw_only=True):
    case: str
    outcome: Outcome
    reason: str
    """The cause in words. Nothing but a person reads it."""
    cause: Cause | None = None
    """None in a result from format 1."""
    phase: Phase = "run"
    line: int | None = None
    """The innermost one of the user's own code."""
    line_text: str = ""
    file: str = ""
    """That of the line, unless it is the script or the test file. A cell's is `NOTEBOOK#NUMBER`."""
    test: str = ""
    cell: int | None = None
    """The test or the cell that was running."""
    surfaced: bool = False
    """The line is only where the failure showed: its cause lies earlier."""
    located: bool = False
    """The aids made the failure strike at its cause, so the line is the guilty one."""
    kernel: str = ""
    """The GPU kernel that faulted or is stuck."""
    ranks: list[RankGroup] = []
    """Of a distributed job that was stopped or inspected, the odd ones first."""
    odd_ranks: list[int] = []
    """Those to look at first."""
    part: JobPart | None = None
    signature: str | None = None
    """Equal for two runs of one failure; None for a pass or a skip."""
    symptoms: tuple[str, ...] = ()
    """Facts of a failure that stay true when a later release signs it in another way."""
    seconds: float = 0.0
    peak_memory: int = 0
    """Bytes, for the whole case; 0 if it was not measured."""
    mode: Mode = "fresh"
    proven: bool = False
    """A hang in which every thread waits on the others."""
    other_run: "Result | None" = None
    """The forked or fresh run that disagreed with this one, or the one with or without the aids."""
    warnings: list[str] = []
    """What a person should know whatever the outcome: a GPU reset, two OpenMP runtimes."""
    device: str = ""
    """The name of the one that a device variant ran on."""
    gpus: tuple[str, ...] = ()
    """The addresses of those that it was seen to use, or else of the one that it was given."""
    unkillable: list[int] = []
    """Processes that survived SIGKILL."""
    suspect: str = ""
    """Why an earlier case may be to blame for this failure."""
    python: str = ""
    versions: dict[str, str] = {}
    """Python, the well-known packages and the declared dependencies."""
    spec: Case | None = None
    evidence: Evidence = field(default_factory=Evidence)
    output: str = ""
    """Both streams, head and tail of a flood. Empty once stored: see `output_file`."""
    output_file: str = ""
    """Relative to the run's folder."""


def by_case(results: Iterable[Result]) -> dict[str, list[Result]]:
    grouped: dict[str, list[Result]] = {}
    for result in results:
        grouped.setdefault(result.case, []).append(result)
    return grouped


def most_telling(results: list[Result]) -> Result:
    """In this order: a located failure, a crash, any other failure, a pass, a skip."""
    if len(results) == 1:
        return results[0]
    return max(
        results, key=lambda r: (r.located, r.outcome.crashed, r.outcome.failed, r.outcome is Outcome.PASS)
    )


class Workaround(Struct, frozen=True):
    setting: str
    """In a few words: "OMP_NUM_THREADS=1"."""
    command: str
    """A shell command line that runs the case with it."""


class Findings(Struct, kw_only=True, omit_defaults=True):
    case: str
    signature: str | None
    """Of the failure that was studied. Findings are matched to a result by this and the case."""
    workarounds: list[Workaround] = []
    reduced_script: str = ""
    """The source of a smaller script with the same failure."""
