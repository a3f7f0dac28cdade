"""Runs every point, since most failures come and go again."""

from repro.model.outcome import Outcome
from repro.workflows.bisect.judge import summary
from repro.workflows.bisect.prober import Prober


def scan(prober: Prober, repeat: int) -> None:
    points = prober.axis.points
    for index, point in enumerate(points):
        while len(point.results) < repeat and not point.unavailable:
            passes = [result for p in points for result in p.results if result.outcome is Outcome.PASS]
            if passes:
                prober.derive_limits(max(passes, key=lambda result: result.seconds))
            prober.axis.expect([p for p in points[index : index + 2] if len(p.results) < repeat])
            result = prober.run(point)
            said = summary(result) if result else point.unavailable
            prober.show(f"[{index + 1}/{len(points)}] {point.label}: {said}")
