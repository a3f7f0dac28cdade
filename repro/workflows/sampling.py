"""How long a search lets a run take, and how often it runs a case to see its failure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from repro.errors import NothingToStudy, ReproError
from repro.model import Case, Limits, Outcome, Result
from repro.session import Session
from repro.workflows.belief import Rate

FIRST_STALL = 600.0
"""A first ResNet trace on OpenCL is silent for two minutes."""
SHORTEST_STALL = 60.0
SHORTEST_TIMEOUT = 120.0


def hit_limit(result: Result) -> bool:
    """The clock gave this verdict, so a busy machine could have caused it."""
    return result.outcome is Outcome.TIMEOUT or (result.outcome is Outcome.HANG and not result.proven)


def first_limits(limits: Limits) -> Limits:
    """For a search's first run: a case without any limit must not hang the search for good."""
    return limits if limits.timeout or limits.stall else replace(limits, stall=FIRST_STALL)


def derived_limits(
    limits: Limits, first: Result, *, stall: float = SHORTEST_STALL, timeout: float = SHORTEST_TIMEOUT
) -> Limits:
    """Fills in the limits that the case lacks, at no less than `stall` and `timeout`."""
    if limits.timeout:
        return limits
    working = first.seconds - (first.evidence.silent_seconds or 0 if hit_limit(first) else 0)
    stall = limits.stall or max(stall, 5 * working)
    return replace(limits, stall=stall, timeout=max(timeout, 10 * working + stall))


FIRST_RUNS, FIRST_SECONDS = 20, 10.0
"""A case that has not failed after either is said to pass."""
PATIENCE, GRACE = 8, 4
"""Runs for each failure, and to spare. A case that fails one run in four exceeds it once in 25 times."""


@dataclass
class Sample:
    failures: list[Result] = field(default_factory=list)
    runs: int = 0

    @property
    def rate(self) -> Rate:
        return Rate(len(self.failures), self.runs)

    def fill(
        self,
        results: Iterator[Result],
        shows: Callable[[Result], bool],
        wanted: int,
        patience: int,
        grace: int = 0,
        least_runs: int = 0,
    ) -> bool:
        """Takes results until it holds `wanted` failures. False if they fall behind or run out first."""
        while len(self.failures) < wanted:
            behind = Rate(len(self.failures), self.runs - grace).is_behind(patience)
            if (behind and self.runs >= least_runs) or (result := next(results, None)) is None:
                return False
            self.runs += 1
            self.failures += filter(shows, [result])
        return True


def reproduce(session: Session, case: Case, python: str, runs: int | None) -> tuple[Sample, Case]:
    """Runs the case as it is until it fails, and stores those runs. Returns it with limits that suit it."""
    session.observer.step("reproducing the failure")
    first = replace(case, limits=first_limits(case.limits))
    sample = first_failure(iter(partial(session.run, first, python), None), runs)
    return sample, replace(case, limits=derived_limits(case.limits, sample.failures[0]))


def first_failure(results: Iterator[Result], runs: int | None) -> Sample:
    """Takes results until one fails. `runs` replaces the usual patience."""
    seconds = 0.0
    for count, result in enumerate(results, 1):
        if result.outcome is Outcome.SKIP:
            raise ReproError(f"{result.case} does not run here: {result.reason}")
        if result.outcome.failed:
            return Sample([result], count)
        seconds += result.seconds
        if count >= (runs or FIRST_RUNS) or (runs is None and seconds >= FIRST_SECONDS):
            break
    raise NothingToStudy(
        f"{result.case} passes ({count} of {count} runs), so there is no failure to work on. "
        f"If it fails only now and then, allow more runs: --runs {max(50, 5 * count)}"
    )


def measure(
    sample: Sample, results: Iterator[Result], shows: Callable[[Result], bool], wanted: int, runs: int | None
) -> None:
    if not sample.fill(results, shows, wanted, PATIENCE, GRACE, runs or 0):
        raise NothingToStudy(
            f"{sample.failures[0].case} fails too rarely to work on: {sample.rate}. Make it fail more often, "
            f"say by repeating the failing step in a loop, or allow more runs: --runs {10 * sample.runs}"
        )
