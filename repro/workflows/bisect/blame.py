"""Which of the packages that differ across the pair brings the failure."""

from dataclasses import dataclass

from repro.environments.errors import Unavailable
from repro.environments.names import PYTHON
from repro.workflows.bisect.axis import Point
from repro.workflows.bisect.bisection import Bisection
from repro.workflows.bisect.releases import Releases

Differences = dict[str, tuple[str | None, str | None]]


@dataclass
class Blame:
    package: str | None
    """None when no single one could be shown to."""
    why: str
    tied: tuple[str, ...] = ()
    """Packages that cannot be swapped apart from it."""


def differences(good: dict[str, str], bad: dict[str, str]) -> Differences:
    return {
        name: (good.get(name), bad.get(name))
        for name in sorted(good | bad)
        if good.get(name) != bad.get(name)
    }


def find_blame(bisection: Bisection, axis: Releases, good: Point, bad: Point) -> Blame:
    name, before, after = axis.subject, axis.versions(good), axis.versions(bad)
    if differences(before, after).keys() <= {name}:
        return Blame(name, "nothing else differs")
    cross = axis.mixed(good, bad, name)
    try:
        crossed = axis.versions(cross)
    except Unavailable as error:
        return Blame(None, f"the two sides cannot be mixed: {error}")
    tied = tuple(other for other in differences(before, crossed) if other != name)
    free = differences(crossed, after)
    if not free:
        return Blame(name, "", tied)
    verdict = bisection.settle(cross)
    if verdict == "bad":
        return Blame(name, f"the good side fails with {name} {after[name]}", tied)
    if verdict == "untestable":
        return Blame(None, f"the two sides cannot be mixed: {cross.label} is untestable")
    for other in sorted((other for other in free if other in after), key=lambda other: other == PYTHON):
        alone = axis.mixed(good, bad, other)
        if bisection.settle(alone) == "bad":
            moved = tuple(n for n in differences(before, axis.versions(alone)) if n != other)
            return Blame(
                other,
                f"the good side fails with {other} {after[other]}, but not with {name} {after[name]}",
                moved,
            )
    for other in (other for other in free if other in after):
        if bisection.settle(axis.mixed(good, bad, name, other)) == "bad":
            return Blame(
                None,
                f"it takes {name} {after[name]} and {other} {after[other]} together",
            )
    return Blame(
        None, f"{name} {after[name]} alone does not bring the failure, nor does any other single change"
    )
