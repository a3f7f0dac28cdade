"""Runs every point, since most failures come and go again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from repro.disk import Place, Places
from repro.errors import ReproError, check_range
from repro.model import Outcome
from repro.workflows.bisect.axis import Point, summary
from repro.workflows.bisect.walk import AxisOptions, walk
from repro.workflows.failure import SECOND_LOOKS, kind_of_fault, wandering


@dataclass
class Scan:
    subject: str
    points: list[Point]
    folder: Path | None = None


def wandering_places(points: Sequence[Point]) -> set[str | None]:
    """The signatures of the crashes that have been seen to wander."""
    moving = ((point, wandering(point.results)) for point in points)
    return {run.signature for point, kinds in moving for run in point.results if kind_of_fault(run) in kinds}


def _runs(point: Point, points: Sequence[Point], repeat: int) -> int:
    """More for a crash that is the first in its place, if another is elsewhere: the two may be one."""
    for result in (result for result in point.results if kind_of_fault(result)):
        alike = [(p, r) for p in points for r in p.results if kind_of_fault(r) == kind_of_fault(result)]
        first = next(other for other, run in alike if run.signature == result.signature)
        differs = any(run.signature != result.signature for _, run in alike)
        if first is point and differs and result.signature not in wandering_places(points):
            return max(repeat, SECOND_LOOKS)
    return repeat


def scan(
    workload: Place | None = None,
    *,
    from_: Places = (),
    to: Places = (),
    range_: str | None = None,
    repeat: int = 1,
    **options: Unpack[AxisOptions],
) -> Scan:
    """Runs the case on every release in a range, or on every value."""
    check_range(1, 1000, repeat=repeat)
    if range_ and (from_ or to):
        raise ReproError("give either --range, or --from and --to")
    with walk("scan", workload, from_, to, range_, **options) as (axis, prober):
        # The second round is for the crashes that later ones have put in doubt.
        for number, point in [*enumerate(axis.points, 1)] * 2:
            while prober and len(point.results) < _runs(point, axis.points, repeat) and not point.unavailable:
                if passes := [r for each in axis.points for r in each.results if r.outcome is Outcome.PASS]:
                    prober.derive_limits(max(passes, key=lambda result: result.seconds))
                said = summary(result) if (result := prober.run(point)) else point.unavailable
                prober.show(f"[{number}/{len(axis.points)}] {point.label}: {said}")
    return Scan(axis.subject, axis.points, prober.folder if prober else None)
