"""Cases against runs: the data of the HTML report."""

from collections.abc import Hashable
from pathlib import Path

from msgspec import Struct

from repro.model import Outcome, Result, by_case, most_telling
from repro.reports.summary import gpu_notes
from repro.reports.text import describe, printable
from repro.store.facts import Facts, changes, in_brief
from repro.store.runs import Run, read_run
from repro.store.snapshot import run_facts, tally

MARKS = {
    Outcome.PASS: "ok",
    Outcome.SKIP: "skip",
    Outcome.SEGFAULT: "SEGV",
    Outcome.BUS_ERROR: "BUS",
    Outcome.ABORT: "ABRT",
    Outcome.ILLEGAL_INSTRUCTION: "ILL",
    Outcome.ARITHMETIC_FAULT: "FPE",
    Outcome.GPU_FAULT: "GPU",
    Outcome.KILLED: "KILL",
    Outcome.HANG: "HANG",
    Outcome.TIMEOUT: "TIME",
    Outcome.ERROR: "ERR",
    Outcome.EARLY_EXIT: "EXIT",
    Outcome.INCOMPLETE: "DOWN",
}
OUTPUT_TAIL = 4000


class Cell(Struct, frozen=True, gc=False):
    style: str
    mark: str
    text: int
    seconds: float


class Column(Struct, kw_only=True):
    run: str
    machine: str
    started: str
    changed: str
    """How the machine differs from the column before."""
    text: int
    cells: dict[str, Cell]


class Grid:
    """Each text is a list of places in `lines`: the same failure on many nights shares most of its lines."""

    def __init__(self) -> None:
        self.columns: list[Column] = []
        self.lines: dict[str, int] = {}
        self.texts: dict[tuple[int, ...], int] = {}
        self._quiet: dict[Hashable, int] = {}
        self._facts: Facts = {}

    def add(self, folder: Path, *, all_output: bool) -> None:
        """Only a failure's output is taken, unless `all_output` is set."""
        run = read_run(folder)
        facts = run_facts(run)
        found = changes(self._facts, facts)
        # A run that did not ask the drivers must not hide a change between its neighbours.
        self._facts |= facts
        about = [f"Changed: {change}" for change in found] + gpu_notes(run.info.fingerprint, run.results)
        about += ["This run did not finish."] if run.abandoned else []
        about += [f"{name}: {value}" for part in facts.values() for name, value in part.items()]
        self.columns.append(
            Column(
                run=folder.name,
                machine=printable(run.info.identity.machine),
                started=f"{run.info.started:%Y-%m-%d %H:%M}",
                changed=printable(in_brief(found)),
                text=self._keep("\n".join(about)),
                cells={case: self._cell(run, ran, all_output) for case, ran in by_case(run.results).items()},
            )
        )

    def _keep(self, text: str) -> int:
        places = tuple(self.lines.setdefault(line, len(self.lines)) for line in printable(text).split("\n"))
        return self.texts.setdefault(places, len(self.texts))

    def _cell(self, run: Run, results: list[Result], all_output: bool) -> Cell:
        result = most_telling(results)
        mark = MARKS[result.outcome]
        if not result.outcome.failed:
            text = self._keep(_evidence(run, result)) if all_output else self._keep_quiet(result)
            return Cell(result.outcome.value, mark + "!" * bool(result.warnings), text, result.seconds)
        counted = tally(results)
        distinct = {each.signature: each for each in results if each.outcome.failed}
        text = self._keep("\n\n".join(_evidence(run, each) for each in distinct.values()))
        mark += "?" * bool(result.suspect)
        if counted.flaky:
            return Cell("flaky", f"{mark} {counted.failures}/{counted.runs}", text, result.seconds)
        return Cell("fail", mark, text, result.seconds)

    def _keep_quiet(self, result: Result) -> int:
        """Most cells are passes that differ only in their time."""
        evidence = result.evidence
        key = (
            result.case,
            result.reason,
            result.mode,
            evidence.kernel_log,
            *result.warnings,
            *evidence.libraries,
            *result.versions.items(),
        )
        if key not in self._quiet:
            self._quiet[key] = self._keep(describe(result, full=True))
        return self._quiet[key]


def _evidence(run: Run, result: Result) -> str:
    output = run.output(result)
    heading = "Output" if len(output) <= OUTPUT_TAIL else "End of the output"
    return describe(result, full=True) + (f"\n\n{heading}\n{output[-OUTPUT_TAIL:]}" if output else "")
