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


def wandering_faults(points: Sequence[Point]) -> set[str]:
    return {kind for point in points for kind in wandering(point.results)}


def _runs(point: Point, points: Sequence[Point], repeat: int) -> int:
    """More for a crash in a new place, which may be an earlier one that wanders."""
    others = [result for other in points if other is not point for result in other.results]
    for result in point.results:
        kind = kind_of_fault(result)
        known = {other.signature for other in others if kind and kind_of_fault(other) == kind}
        if known and result.signature not in known and kind not in wandering_faults(points):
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
        for number, point in enumerate(axis.points, 1):
            while prober and len(point.results) < _runs(point, axis.points, repeat) and not point.unavailable:
                if passes := [r for each in axis.points for r in each.results if r.outcome is Outcome.PASS]:
                    prober.derive_limits(max(passes, key=lambda result: result.seconds))
                said = summary(result) if (result := prober.run(point)) else point.unavailable
                prober.show(f"[{number}/{len(axis.points)}] {point.label}: {said}")
    return Scan(axis.subject, axis.points, prober.folder if prober else None)
