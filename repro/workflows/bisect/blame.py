"""Which of the packages that differ across the pair brings the failure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from repro.errors import Unavailable
from repro.model.packages import PYTHON
from repro.workflows.bisect.axis import Point
from repro.workflows.bisect.releases import Releases

Differences = dict[str, tuple[str | None, str | None]]


@dataclass
class Blame:
    finding: Literal[
        "only_difference", "inseparable", "subject", "other", "together", "no_single", "unmixable"
    ]
    package: str | None = None
    """None when no single one could be shown to bring it."""
    tied: tuple[str, ...] = ()
    """Packages that cannot be swapped apart from it."""
    partner: str = ""
    """With the finding `together`: what the subject fails with."""
    obstacle: str = ""
    """With the finding `unmixable`."""


def differences(good: dict[str, str], bad: dict[str, str]) -> Differences:
    return {
        name: (good.get(name), bad.get(name))
        for name in sorted(good | bad)
        if good.get(name) != bad.get(name)
    }


def find_blame(axis: Releases, good: Point, bad: Point, settled: Callable[[Point], Point]) -> Blame:
    name, before, after = axis.subject, axis.versions(good), axis.versions(bad)

    def moved_with(package: str, mix: Point) -> tuple[str, ...]:
        return tuple(other for other in differences(before, axis.versions(mix)) if other != package)

    if differences(before, after).keys() <= {name}:
        return Blame("only_difference", name)
    cross = axis.mixed(good, bad, name)
    try:
        free = differences(axis.versions(cross), after)
    except Unavailable as error:
        return Blame("unmixable", obstacle=str(error))
    if not free or settled(cross).verdict == "bad":
        return Blame("subject" if free else "inseparable", name, moved_with(name, cross))
    if cross.verdict == "untestable":
        return Blame("unmixable", obstacle=f"{cross.label} is untestable")
    others = [other for other in free if other in after]
    for other in sorted(others, key=lambda other: other == PYTHON):
        if (alone := settled(axis.mixed(good, bad, other))).verdict == "bad":
            return Blame("other", other, moved_with(other, alone))
    for other in others:
        if settled(axis.mixed(good, bad, name, other)).verdict == "bad":
            return Blame("together", partner=other)
    return Blame("no_single")
