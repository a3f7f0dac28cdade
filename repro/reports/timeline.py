"""A scan's timeline."""

import json
from itertools import groupby
from string import ascii_uppercase

from repro.model import Outcome, Result, most_telling
from repro.reports.text import printable
from repro.workflows.bisect.axis import Point, summary
from repro.workflows.bisect.scan import Scan, wandering_places
from repro.workflows.failure import kind_of_fault


def _worst(point: Point) -> Result | None:
    return most_telling(point.results) if point.results else None


def point_fields(point: Point) -> dict[str, object]:
    result = point.telling or _worst(point)
    return {
        "label": point.label,
        "versions": result.versions if result else {},
        "outcome": result and str(result.outcome),
        "reason": result.reason if result else point.unavailable,
        "signature": result and result.signature,
        "runs": len(point.results),
        "failures": sum(run.outcome.failed for run in point.results),
        "seconds": round(sum(run.seconds for run in point.results), 3),
        "note": point.yanked and f"{point.label} is yanked: {point.yanked}",
    }


def yank_mark(point: Point) -> str:
    return point.yanked and f" [yanked: {point.yanked}]"


def _marks(scan: Scan) -> list[str]:
    """A dot for a pass, a question mark for no verdict, and a letter for each distinct failure."""
    letters: dict[str | None, str] = {}
    marks, moving = [], wandering_places(scan.points)
    for result in map(_worst, scan.points):
        if result is None or not result.outcome.failed:
            marks.append("." if result and result.outcome is Outcome.PASS else "?")
        else:
            lap, letter = divmod(len(letters), len(ascii_uppercase))
            failure = kind_of_fault(result) if result.signature in moving else result.signature
            marks.append(letters.setdefault(failure, f"{ascii_uppercase[letter]}{lap or ''}"))
    return marks


def _stretches(scan: Scan) -> list[tuple[str, list[Point]]]:
    marked = zip(_marks(scan), scan.points, strict=True)
    return [(mark, [point for _, point in group]) for mark, group in groupby(marked, lambda pair: pair[0])]


def as_text(scan: Scan) -> str:
    width = max(len(point.label) for point in scan.points)
    marks = _marks(scan)
    lines = []
    for mark, point in zip(marks, scan.points, strict=True):
        result = _worst(point)
        said = summary(result) if result else f"untestable: {point.unavailable}"
        if mark not in ".?" and len(point.results) > 1:
            said += f" ({sum(run.outcome.failed for run in point.results)} of {len(point.results)} runs)"
        lines.append(f"  {point.label:{width}}  {mark}  {said}{yank_mark(point)}")
    lines += ["", f"  {scan.points[0].label}  {''.join(marks)}  {scan.points[-1].label}", ""]
    spans: dict[str, list[str]] = {}
    for mark, (first, *rest) in _stretches(scan):
        span = f"from {first.label} to {rest[-1].label}" if rest else f"on {first.label}"
        spans.setdefault(mark, []).append(span)
    lines += [f"Failure {mark} shows {' and '.join(spans[mark])}." for mark in spans if mark not in ".?"]
    if not set(marks) - {".", "?"}:
        lines.append("None of them fails.")
    lines.append(f"Every run is stored in {scan.folder}")
    return printable("\n".join(lines))


def fetched(points: list[Point], as_json: bool) -> str:
    missing = {point.label: point.unavailable for point in points if point.unavailable}
    ready = [point.label for point in points if not point.unavailable]
    if as_json:
        return json.dumps({"fetched": ready, "unavailable": missing})
    lines = [f"{label} cannot be installed: {reason}" for label, reason in missing.items()]
    lines.append(f"{len(ready)} of {len(points)} are ready. Run the same command with --offline.")
    return printable("\n".join(lines))


def as_json(scan: Scan) -> str:
    failures = [
        {
            "signature": point_fields(points[0])["signature"],
            "first": points[0].label,
            "last": points[-1].label,
        }
        for mark, points in _stretches(scan)
        if mark not in ".?"
    ]
    return json.dumps(
        {"subject": scan.subject, "probes": [*map(point_fields, scan.points)], "failures": failures}
    )
