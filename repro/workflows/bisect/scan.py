"""Runs every point, since most failures come and go again."""

from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from repro.disk import Place, Places
from repro.errors import ReproError
from repro.model import Outcome
from repro.workflows.bisect.axes import AxisOptions, fetch_all, open_axis
from repro.workflows.bisect.axis import Point, summary
from repro.workflows.bisect.prober import Prober
from repro.workflows.bisect.resume import resuming, search_key


@dataclass
class Scan:
    subject: str
    points: list[Point]
    folder: Path | None = None


def scan(
    workload: Place | None = None,
    *,
    from_: Places = (),
    to: Places = (),
    range_: str | None = None,
    repeat: int = 1,
    restart: bool = False,
    fetch_only: bool = False,
    **options: Unpack[AxisOptions],
) -> Scan:
    """Runs the case on every release in a range, or on every value."""
    if range_ and (from_ or to):
        raise ReproError("give either --range, or --from and --to")
    with open_axis(workload, from_, to, scanning=True, span=range_, fetch_only=fetch_only, **options) as (
        session,
        axis,
    ):
        points = axis.points
        if fetch_only:
            fetch_all(axis)
            return Scan(axis.subject, points)
        with resuming(session, search_key("scan", axis), restart=restart) as earlier:
            prober = Prober(session, axis, earlier)
            for number, point in enumerate(points, 1):
                while len(point.results) < repeat and not point.unavailable:
                    if passes := [r for each in points for r in each.results if r.outcome is Outcome.PASS]:
                        prober.derive_limits(max(passes, key=lambda result: result.seconds))
                    said = summary(result) if (result := prober.run(point)) else point.unavailable
                    prober.show(f"[{number}/{len(points)}] {point.label}: {said}")
    return Scan(axis.subject, points, earlier.folder)
