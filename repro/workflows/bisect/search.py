"""The search: both ends first, then wherever a run tells the most."""

from collections.abc import Callable
from dataclasses import dataclass

from repro.errors import Unavailable
from repro.model import Outcome, Result
from repro.workflows.belief import Standing, assess, next_probe, passes_needed
from repro.workflows.bisect.axis import Point, summary
from repro.workflows.bisect.prober import Prober
from repro.workflows.bisect.resume import WENT_DOWN
from repro.workflows.failure import SECOND_LOOKS, STEADY_FAILURES, Failure


@dataclass(frozen=True)
class Patience:
    confidence: float = 0.995
    first_runs: int = 20
    """Allowed to the bad end for showing its failure, and to the bad side for each further one."""
    repeat: int = 1
    """The fewest passes that make a point good."""


def find_failure(
    prober: Prober, patience: Patience, between: Callable[[Result, Result], Failure | None]
) -> Failure | None:
    """Runs the ends until `between` finds a failure in a run of the good one and a run of the bad one."""

    def run(end: Point) -> Result:
        if (result := prober.run(end)) is None:
            advice = ", or give another end" * (end.unavailable == WENT_DOWN)
            raise Unavailable(f"cannot test {end.label}: {end.unavailable}{advice}")
        _show(prober, end, summary(result))
        return result

    good, bad = prober.axis.points[0], prober.axis.points[-1]
    first = good.results[0] if good.results else run(good)
    prober.derive_limits(first)
    while good.results[-1].outcome is Outcome.PASS and len(good.results) < patience.repeat:
        run(good)
    # Where the good end already crashes, one run of the other is enough to tell the story.
    allowed = patience.first_runs if first.outcome in (Outcome.PASS, Outcome.ERROR) else 1
    while not (failure := next(filter(None, (between(first, result) for result in bad.results)), None)):
        if len(bad.results) >= allowed or run(bad).outcome is Outcome.SKIP:
            break
    return failure


@dataclass(frozen=True)
class Bisector:
    prober: Prober
    patience: Patience
    failure: Failure

    def narrow(self) -> tuple[Standing, bool]:
        """Where the failure starts, and whether that is as sure as was asked."""
        points = self.prober.axis.points
        while True:
            self._judge()
            standing = assess([point.counts for point in points])
            if points[0].verdict != "good":
                return standing, False
            index = self._choose(standing)
            if index is None or standing.rate.is_behind(self.patience.first_runs):
                return standing, index is None
            if points[index].unavailable:
                # It has failed, so it stays bad, and would be chosen for ever.
                raise Unavailable(f"cannot run {points[index].label} again: {points[index].unavailable}")
            self._probe(points[index])

    def _judge(self) -> None:
        """A crash in another place may be the same bug. More runs there and at the bad end tell."""
        points, failure = self.prober.axis.points, self.failure
        end, most_runs = points[-1], STEADY_FAILURES + self.patience.first_runs

        def next_look(point: Point) -> Point | None:
            failure.add_examples(end.results)
            if any(map(failure.may_wander_to, point.results)) and not any(map(failure.shows, point.results)):
                seen = sum(map(failure.shows, end.results))
                if seen < STEADY_FAILURES and len(end.results) < most_runs:
                    return end
            in_doubt = 0 < failure.runs_elsewhere(point.results) < SECOND_LOOKS
            return point if in_doubt and len(point.results) < most_runs else None

        for point in points[:-1]:
            while (again := next_look(point)) and (result := self.prober.run(again)):
                _show(self.prober, again, f"{summary(result)}, run to see whether the crash wanders")
        failure.add_examples(end.results)
        for point in points:
            point.judge(failure)

    def settle(self, point: Point, standing: Standing) -> None:
        """Runs a point off the axis until its verdict is as sure as the search's."""
        self.prober.recall(point)
        point.judge(self.failure)
        needed = max(passes_needed(standing.rate, 1 - self.patience.confidence), self.patience.repeat)
        while point.verdict == "good" and len(point.results) < needed:
            self._probe(point)

    def _choose(self, standing: Standing) -> int | None:
        axis = self.prober.axis
        counts = [point.counts for point in axis.points]
        for index in range(1, standing.bad):
            if not counts[index].untestable and 0 < counts[index].passes < self.patience.repeat:
                return index
        return next_probe(counts, self.patience.confidence, axis.first_cost)

    def _probe(self, point: Point) -> None:
        result = self.prober.run(point)
        point.judge(self.failure)
        said = f"{self.failure.judge(result)} ({summary(result)})" if result else None
        _show(self.prober, point, said or f"untestable ({point.unavailable})")


def _show(prober: Prober, point: Point, said: str) -> None:
    again = f", run {len(point.results)}" if len(point.results) > 1 else ""
    prober.show(f"{point.label}{again}: {said}")
