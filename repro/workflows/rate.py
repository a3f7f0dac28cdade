"""How often a case fails, and how many clean runs it takes to rule out luck."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from repro.errors import ReproError
from repro.model.outcome import Outcome
from repro.model.result import Result

FIRST_RUNS, FIRST_SECONDS = 20, 10.0
"""A case that has not failed after either is said to pass."""


class NothingToStudy(Exception):
    """The case passes, or fails too rarely. The command has no answer, and exits with 1."""


@dataclass
class Rate:
    failures: list[Result] = field(default_factory=list)
    runs: int = 0

    @property
    def steady(self) -> bool:
        return len(self.failures) == self.runs

    def __str__(self) -> str:
        return f"{len(self.failures)} of {self.runs} runs"


def first_failure(results: Iterator[Result], runs: int | None) -> Rate:
    """Takes results until one fails. `runs` replaces the usual patience."""
    seconds = 0.0
    for count, result in enumerate(results, 1):
        if result.outcome is Outcome.SKIP:
            raise ReproError(f"{result.case} does not run here: {result.reason}")
        if result.outcome.failed:
            return Rate([result], count)
        seconds += result.seconds
        if count >= (runs or FIRST_RUNS) or (runs is None and seconds >= FIRST_SECONDS):
            break
    raise NothingToStudy(
        f"{result.case} passes ({count} of {count} runs), so there is no failure to work on. "
        f"If it fails only now and then, allow more runs: --runs {max(50, 5 * count)}"
    )


def measure(
    rate: Rate, results: Iterator[Result], counts: Callable[[Result], bool], wanted: int, runs: int | None
) -> None:
    """Adds results to `rate` until it holds `wanted` failures."""
    while len(rate.failures) < wanted:
        # A case that fails one run in four falls this far behind about once in 25 measurements.
        if rate.runs >= max(runs or 0, 12 + 8 * len(rate.failures)):
            raise NothingToStudy(
                f"{rate.failures[0].case} fails too rarely to work on: {rate}. Make it fail more often, "
                f"say by repeating the failing step in a loop, or allow more runs: --runs {10 * rate.runs}"
            )
        result = next(results)
        rate.runs += 1
        if counts(result):
            rate.failures.append(result)


def chance_of_luck(failures: int, runs: int, clean: int) -> float:
    """Fisher's exact test, one-sided: the chance that all the failures miss the `clean` runs of a setting."""
    return math.comb(runs, failures) / math.comb(runs + clean, failures)


def clean_runs_needed(rate: Rate, risk: float) -> int:
    clean = 1
    while chance_of_luck(len(rate.failures), rate.runs, clean) > risk:
        clean += 1
    return clean
