"""The one model of luck: what runs that may pass by chance say of a failure. Pure arithmetic.

Where the failure is, every run shows it at one unknown rate. Before any run, that rate is as likely to be
exactly 1 as to be anything else. In a bisection, points are ordered from good to bad, and it is at all from
some point on.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, count
from typing import NamedTuple

FIRST_FAILURES = 3
"""Fewer say too little about the rate."""


class Rate(NamedTuple):
    failures: int
    runs: int

    @property
    def steady(self) -> bool:
        return self.failures == self.runs

    def is_behind(self, patience: int) -> bool:
        """Whether the next failure is overdue, when each is allowed so many runs."""
        return self.runs >= patience * (self.failures + 1)

    def __str__(self) -> str:
        return f"{self.failures} of {self.runs} runs"


class Counts(NamedTuple):
    passes: int = 0
    failures: int = 0
    untestable: bool = False


class Standing(NamedTuple):
    good: int | None
    """The last point before `bad` that can be tested."""
    bad: int
    """The first point seen to fail."""
    confidence: float
    """That the failure starts after `good`."""
    rate: Rate
    """From `bad` on."""


def _log_chance(failures: int, passes: int, *, wary: bool = False) -> float:
    """Of one such sequence of runs where the failure is."""
    failures -= wary
    flaky = math.lgamma(failures + 1) + math.lgamma(passes + 1) - math.lgamma(failures + passes + 2)
    return flaky if passes or wary else math.log1p(math.exp(flaky))


def chance_of_luck(rate: Rate, clean: int, *, wary: bool = False) -> float:
    """That so many passes in a row come although the failure is still there.

    `wary` is for crediting a cure. It gives a rate of 1 no extra weight, and leaves out the last failure, at
    which the measuring stopped. That makes this Fisher's exact test, one-sided.
    """
    failures, passes = rate.failures, rate.runs - rate.failures
    return math.exp(
        _log_chance(failures, passes + clean, wary=wary) - _log_chance(failures, passes, wary=wary)
    )


def passes_needed(rate: Rate, risk: float, *, wary: bool = False) -> int:
    return next(clean for clean in count(1) if chance_of_luck(rate, clean, wary=wary) <= risk)


def _posterior(tallies: Sequence[Counts], bad: int) -> list[float]:
    """For each point up to `bad`, the chance that the failure starts there."""
    failures = sum(tally.failures for tally in tallies)
    passes = list(accumulate(0 if tally.untestable else tally.passes for tally in reversed(tallies)))[::-1]
    logs = [_log_chance(failures, passes[start]) for start in range(bad + 1)]
    chances = [math.exp(log - logs[bad]) for log in logs]
    total = sum(chances)
    return [chance / total for chance in chances]


def assess(tallies: Sequence[Counts]) -> Standing:
    """Needs one failure."""
    bad = next(index for index, tally in enumerate(tallies) if tally.failures)
    good = next((index for index in reversed(range(bad)) if not tallies[index].untestable), None)
    confidence = 0.0 if good is None else sum(_posterior(tallies, bad)[good + 1 :])
    failures = sum(tally.failures for tally in tallies)
    passes = sum(tally.passes for tally in tallies[bad:] if not tally.untestable)
    return Standing(good, bad, confidence, Rate(failures, failures + passes))


def next_probe(tallies: Sequence[Counts], confidence: float, first_cost: float) -> int | None:
    """The point whose run tells the most for its cost, which is 1 after its first. None ends the search."""
    standing = assess(tallies)
    if standing.good is None:
        return None
    passes = tallies[standing.good].passes
    if standing.confidence >= confidence:
        return None if passes else standing.good
    testable = [index for index in range(standing.bad) if not tallies[index].untestable]
    if not passes and standing.rate.steady:
        # While the failure looks steady, take passes at their word; only the last pair needs proof.
        passed = max((index for index in testable if tallies[index].passes), default=-1)
        testable = [index for index in testable if index > passed]
    if passes and standing.rate.runs < max(FIRST_FAILURES, passes):
        return standing.bad
    rate = 1 - chance_of_luck(standing.rate, 1)
    started = list(accumulate(_posterior(tallies, standing.bad)))
    costs = [1 if any(tally) else first_cost for tally in tallies]
    return max(
        testable,
        key=lambda i: ((_entropy(started[i] * rate) - started[i] * _entropy(rate)) / costs[i], i),
    )


def _entropy(chance: float) -> float:
    return -sum(part * math.log(part) for part in (chance, 1 - chance) if part > 0)
