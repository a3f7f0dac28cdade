"""The search: both ends first, then wherever a run tells the most."""

from dataclasses import dataclass, field

from repro.environments.errors import Unavailable
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.workflows.belief import Standing, Tally, assess, next_probe, passes_needed
from repro.workflows.bisect.axis import Axis, Point
from repro.workflows.bisect.judge import Judge, summary
from repro.workflows.bisect.prober import WENT_DOWN, Prober

FETCH_COST = 4.0
"""Of a run in an environment that is not cached, in runs."""
LOOK_AHEAD = 2


@dataclass(frozen=True)
class Patience:
    confidence: float = 0.995
    first_runs: int = 20
    """Allowed to the bad end for showing its failure, and to the bad side for each further one."""
    repeat: int = 1
    """The fewest passes that make a point good."""
    by_outcome: bool = False
    """A crash need not have the bad end's signature."""


@dataclass
class Answer:
    axis: Axis
    problem: str = ""
    """Why the ends are not as claimed."""
    judge: Judge | None = None
    standing: Standing | None = None
    confident: bool = False
    mixes: list[Point] = field(default_factory=list)

    @property
    def sides(self) -> tuple[Point, Point] | None:
        if self.problem or self.standing is None or self.standing.good is None:
            return None
        return self.axis.points[self.standing.good], self.axis.points[self.standing.bad]

    @property
    def gap(self) -> list[Point]:
        """The untestable points between the sides."""
        standing = self.standing
        return (
            self.axis.points[standing.good + 1 : standing.bad]
            if standing and standing.good is not None
            else []
        )


class Bisection:
    def __init__(self, prober: Prober, patience: Patience) -> None:
        self._prober = prober
        self._patience = patience
        self._axis = prober.axis
        self._points = prober.axis.points
        self.answer = Answer(prober.axis)

    def run(self) -> Answer:
        answer = self.answer
        judge = answer.judge = self._check_ends()
        if judge is None:
            return answer
        while True:
            tallies = [judge.tally(point) for point in self._points]
            answer.standing = assess(tallies)
            if judge.point(self._points[0]) != "good":
                answer.problem = self._not_good(judge.telling(self._points[0]))
                return answer
            if answer.standing.failures < answer.standing.runs:
                # The rate may hang on the machine's load.
                self._axis.quiet()
            index = self._choose(tallies)
            answer.confident = index is None
            too_rare = answer.standing.runs >= self._patience.first_runs * (answer.standing.failures + 1)
            if index is None or too_rare:
                return answer
            point = self._points[index]
            if point.unavailable:
                # It has failed, so it stays bad, and would be chosen for ever.
                raise Unavailable(f"cannot run {point.label} again: {point.unavailable}")
            self._axis.expect([point], self._upcoming(tallies, index))
            self._probe(point, judge)

    def settle(self, point: Point) -> str:
        """Runs a point off the axis until its verdict is as sure as the search's."""
        judge, standing = self.answer.judge, self.answer.standing
        assert judge and standing
        self.answer.mixes.append(point)
        self._prober.recall(point)
        self._axis.expect([point])
        needed = max(passes_needed(standing, self._patience.confidence), self._patience.repeat)
        while judge.point(point) == "good" and len(point.results) < needed:
            self._probe(point, judge)
        return judge.point(point)

    def _choose(self, tallies: list[Tally]) -> int | None:
        standing = assess(tallies)
        for index, tally in enumerate(tallies[: standing.bad]):
            if index and not tally.untestable and 0 < tally.passes < self._patience.repeat:
                return index
        costs = [
            1.0 if tally.passes or self._axis.cached(p) else FETCH_COST
            for p, tally in zip(self._points, tallies, strict=True)
        ]
        return next_probe(tallies, self._patience.confidence, [point.weight for point in self._points], costs)

    def _upcoming(self, tallies: list[Tally], index: int | None, depth: int = LOOK_AHEAD) -> list[Point]:
        """The points that may follow a run at this one, up to the first on each path that must be fetched."""
        if index is None or depth == 0:
            return []
        tally = tallies[index]
        outcomes = [tally._replace(passes=tally.passes + 1), tally._replace(failures=tally.failures + 1)]
        # A point that has run before will most likely do the same again.
        outcomes = outcomes[1:] if tally.failures else outcomes[:1] if tally.passes else outcomes
        found = []
        for outcome in outcomes:
            after = [*tallies[:index], outcome, *tallies[index + 1 :]]
            found += self._to_fetch(after, self._choose(after), depth - 1)
        return list(dict.fromkeys(found))[:2]

    def _to_fetch(self, tallies: list[Tally], index: int | None, depth: int) -> list[Point]:
        if index is not None and not self._axis.cached(self._points[index]):
            return [self._points[index]]
        return self._upcoming(tallies, index, depth)

    def _probe(self, point: Point, judge: Judge) -> None:
        result = self._prober.run(point)
        verdict = judge.result(result) if result else "untestable"
        self._show(point, f"{verdict} ({summary(result) if result else point.unavailable})")

    def _show(self, point: Point, said: str) -> None:
        again = f", run {len(point.results)}" if len(point.results) > 1 else ""
        self._prober.show(f"{point.label}{again}: {said}")

    def _run_end(self, point: Point) -> Result:
        result = self._prober.run(point)
        if result is None:
            advice = "" if point.unavailable != WENT_DOWN else ", or give another end"
            raise Unavailable(f"cannot test {point.label}: {point.unavailable}{advice}")
        self._show(point, summary(result))
        return result

    def _check_ends(self) -> Judge | None:
        good, bad = self._points[0], self._points[-1]
        inner = [Tally(untestable=bool(point.unavailable)) for point in self._points[1:-1]]
        claimed = [Tally(passes=1), *inner, Tally(failures=1)]
        soon = [] if bad.results else self._to_fetch(claimed, self._choose(claimed), 1)
        self._axis.expect([end for end in (good, bad) if not end.results], soon)
        first = good.results[0] if good.results else self._run_end(good)
        self._prober.derive_limits(first)
        while good.results[-1].outcome is Outcome.PASS and len(good.results) < self._patience.repeat:
            self._run_end(good)
        # Where the good end already crashes, one run of the other is enough to tell the story.
        usable = first.outcome in (Outcome.PASS, Outcome.ERROR)
        while not (failure := self._bad_end_failure()) and len(bad.results) < (
            self._patience.first_runs if usable else 1
        ):
            if self._run_end(bad).outcome is Outcome.SKIP:
                break
        if failure:
            return Judge(failure, first, by_outcome=self._patience.by_outcome)
        last = bad.results[-1]
        runs = f" in {len(bad.results)} of {len(bad.results)} runs" if len(bad.results) > 1 else ""
        problems = [
            f"the bad end, {bad.label}, "
            + ("passes" + runs if last.outcome is Outcome.PASS else f"gives {summary(last)}")
        ]
        if first.outcome is not Outcome.PASS:
            problems.insert(0, self._not_good(first))
        advice = ""
        if last.outcome is Outcome.PASS:
            advice = (
                ". Are --good and --bad swapped?"
                if first.outcome.failed
                else ". If it fails only now and then, allow more --runs"
            )
        self.answer.problem = ", and ".join(problems) + advice
        return None

    def _bad_end_failure(self) -> Result | None:
        return next((result for result in self._points[-1].results if result.outcome.failed), None)

    def _not_good(self, result: Result | None) -> str:
        good, judge = self._points[0], self.answer.judge
        if result and judge and judge.result(result) == "bad":
            return f"the good end, {good.label}, has the same failure as the bad end ({summary(result)})"
        return f"the good end, {good.label}, " + (
            f"gives {summary(result)}" if result else f"cannot be tested: {good.unavailable}"
        )
