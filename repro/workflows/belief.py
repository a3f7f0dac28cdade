"""Where the failure starts, given runs that may pass by luck. Pure arithmetic.

Points are ordered from good to bad. From some point on, every run fails with one unknown rate; before it,
none does. Before any run, that rate is as likely to be exactly 1 as to be anything else.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

FIRST_FAILURES = 3
"""Fewer say too little about the rate."""


class Tally(NamedTuple):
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
    failures: int
    runs: int
    """From `bad` on."""


def _log_chance(failures: int, passes: int) -> float:
    """Of one such sequence of runs at points that have the failure."""
    flaky = math.lgamma(failures + 1) + math.lgamma(passes + 1) - math.lgamma(failures + passes + 2)
    return flaky if passes else math.log1p(math.exp(flaky))


def _posterior(tallies: Sequence[Tally], bad: int, weights: Sequence[float]) -> list[float]:
    """For each point up to `bad`, the chance that the failure starts there."""
    failures = sum(tally.failures for tally in tallies)
    passes = list(accumulate(0 if tally.untestable else tally.passes for tally in reversed(tallies)))[::-1]
    logs = [_log_chance(failures, passes[start]) for start in range(bad + 1)]
    chances = [weight * math.exp(log - logs[bad]) for weight, log in zip(weights, logs, strict=False)]
    total = sum(chances)
    return [chance / total for chance in chances]


def assess(tallies: Sequence[Tally]) -> Standing:
    """Needs one failure. Every start counts as equally likely here: a hunch may steer, but proves nothing."""
    bad = next(index for index, tally in enumerate(tallies) if tally.failures)
    good = next((index for index in reversed(range(bad)) if not tallies[index].untestable), None)
    confidence = 0.0 if good is None else sum(_posterior(tallies, bad, [1.0] * (bad + 1))[good + 1 :])
    failures = sum(tally.failures for tally in tallies)
    passes = sum(tally.passes for tally in tallies[bad:] if not tally.untestable)
    return Standing(good, bad, confidence, failures, failures + passes)


def next_probe(
    tallies: Sequence[Tally], confidence: float, weights: Sequence[float], costs: Sequence[float]
) -> int | None:
    """The point whose run tells the most for its cost; None when the search is over."""
    standing = assess(tallies)
    if standing.good is None:
        return None
    passes = tallies[standing.good].passes
    if standing.confidence >= confidence:
        return None if passes else standing.good
    testable = [index for index in range(standing.bad) if not tallies[index].untestable]
    if not passes and standing.failures == standing.runs:
        # While the failure looks steady, take passes at their word; only the last pair needs proof.
        passed = max((index for index in testable if tallies[index].passes), default=-1)
        testable = [index for index in testable if index > passed]
    if passes and standing.runs < max(FIRST_FAILURES, passes):
        return standing.bad
    known = (standing.failures, standing.runs - standing.failures)
    rate = math.exp(_log_chance(known[0] + 1, known[1]) - _log_chance(*known))
    started = list(accumulate(_posterior(tallies, standing.bad, weights)))
    return max(
        testable,
        key=lambda i: ((_entropy(started[i] * rate) - started[i] * _entropy(rate)) / costs[i], i),
    )


def _entropy(chance: float) -> float:
    return -sum(part * math.log(part) for part in (chance, 1 - chance) if part > 0)


def passes_needed(standing: Standing, confidence: float) -> int:
    """So many passes in a row would be luck no more often than `1 - confidence`."""
    seen = standing.runs - standing.failures
    before = _log_chance(standing.failures, seen)
    needed = 1
    while _log_chance(standing.failures, seen + needed) - before > math.log(1 - confidence):
        needed += 1
    return needed
