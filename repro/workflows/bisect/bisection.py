"""A whole bisection: the search, then all that a person needs in order to act on its answer."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version
from typing_extensions import Unpack

from repro.disk import Place, Places
from repro.errors import Unavailable, check_range
from repro.model import Case, Result
from repro.workflows.belief import Standing
from repro.workflows.bisect.axis import Point
from repro.workflows.bisect.blame import Blame, Differences, differences, find_blame
from repro.workflows.bisect.changes_link import changes_link
from repro.workflows.bisect.releases import Releases
from repro.workflows.bisect.search import Bisector, Patience, find_failure
from repro.workflows.bisect.walk import AxisOptions, walk
from repro.workflows.failure import BySignature, Failure


@dataclass
class Side:
    point: Point
    versions: dict[str, str]
    case: Case
    options: list[str]
    """With these, `repro run` gives this side again."""


@dataclass
class Bisection:
    subject: str
    points: list[Point]
    """From the good end to the bad one."""
    folder: Path | None = None
    good: Side | None = None
    """Like `bad`, None when the ends are not as claimed."""
    bad: Side | None = None
    standing: Standing | None = None
    confident: bool = False
    untestable: list[Point] = field(default_factory=list)
    """Between the sides."""
    fixed: bool = False
    """The good side is the newer one."""
    differences: Differences = field(default_factory=dict)
    """Other than the subject's."""
    mixes: list[Point] = field(default_factory=list)
    blame: Blame | None = None
    link: str | None = None

    @property
    def found(self) -> bool:
        return self.confident and not self.untestable


def bisect(
    workload: Place | None = None,
    *,
    good: Places = (),
    bad: Places = (),
    confidence: float = Patience.confidence,
    runs: int = Patience.first_runs,
    by_outcome: bool = False,
    repeat: int = 1,
    **options: Unpack[AxisOptions],
) -> Bisection:
    """Finds the two adjacent releases, or values, between which a failure starts or ends."""

    def between(at_good: Result, at_bad: Result) -> Failure | None:
        return BySignature([at_bad], by_outcome, good_run=at_good) if at_bad.outcome.failed else None

    check_range(0.5, 0.9999, confidence=confidence)
    check_range(1, 1000, runs=runs, repeat=repeat)
    with walk("bisect", workload, good, bad, **options) as (axis, prober):
        points, patience = axis.points, Patience(confidence, runs, repeat)
        answer = Bisection(axis.subject, points, prober.folder if prober else None)
        if prober:
            prober.show(f"{len(points)} candidates, from {points[0].label} to {points[-1].label}")
            if failure := find_failure(prober, patience, between):
                _narrow(answer, Bisector(prober, patience, failure))
    return answer


def _narrow(answer: Bisection, bisector: Bisector) -> None:
    axis, limits = bisector.prober.axis, bisector.prober.limits
    standing, confident = bisector.narrow()
    if standing.good is None or axis.points[0].verdict != "good":
        return

    def side(point: Point, other: Point) -> Side:
        case, choice = axis.reproduction(point, other)
        return Side(point, axis.versions(point), replace(case, limits=limits), choice.arguments())

    def settled(mix: Point) -> Point:
        answer.mixes.append(mix)
        bisector.settle(mix, standing)
        return mix

    last, *answer.untestable, first = axis.points[standing.good : standing.bad + 1]
    good, bad = answer.good, answer.bad = side(last, first), side(first, last)
    answer.standing, answer.confident = standing, confident
    answer.differences = differences(good.versions, bad.versions)
    answer.differences.pop(axis.subject, None)
    if isinstance(axis, Releases):
        answer.fixed = Version(good.versions[axis.subject]) > Version(bad.versions[axis.subject])
        answer.blame = find_blame(axis, last, first, settled)
        name = answer.blame.package or axis.subject
        with suppress(Unavailable):
            if name in good.versions and name in bad.versions:
                sides = [(each.versions[name], axis.site(each.point)) for each in (good, bad)]
                answer.link = changes_link(name, sides)
