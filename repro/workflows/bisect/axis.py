"""An ordered list of things to run a case on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from repro.environments.choice import Target
from repro.environments.errors import Unavailable
from repro.model.case import Case
from repro.model.result import Result


@dataclass(eq=False)
class Point:
    label: str
    weight: float = 1.0
    """How likely a change is between the point before and this one."""
    note: str = ""
    results: list[Result] = field(default_factory=list)
    unavailable: str = ""
    """Why the case cannot be run there."""


class Setting(NamedTuple):
    case: Case
    python: str
    stand_ins: dict[str, str] = {}  # noqa: RUF012


class Axis(ABC):
    case: Case
    points: list[Point]
    subject: str
    """What varies: a package, a variable, "the interpreter"."""
    identity: str
    """Equal for two searches whose runs may stand in for each other."""

    @abstractmethod
    def open(self, point: Point) -> Setting:
        """Raises Unavailable."""

    @abstractmethod
    def versions(self, point: Point) -> dict[str, str]: ...

    @abstractmethod
    def reproduction(self, point: Point, other: Point) -> tuple[Case, Target]:
        """What gives this point again, with all that sets it apart from the other."""

    def fetch_all(self, show: Callable[[str], None]) -> None:
        """Readies every point for a later run without a network."""
        for point in (point for point in self.points if not point.unavailable):
            show(f"{point.label}: fetching")
            try:
                self.open(point)
            except Unavailable as error:
                point.unavailable = str(error)

    def cached(self, point: Point) -> bool:
        return True

    def expect(self, certain: Sequence[Point], possible: Sequence[Point] = ()) -> None:
        """These are to be run soon, and no others."""
        return

    @property
    def busy(self) -> bool:
        """Something is being fetched."""
        return False

    def quiet(self) -> None:
        """Fetches nothing during a run from now on."""
        return

    def complete(self, packages: Collection[str]) -> None:
        """The case opened a stand-in of these packages."""
        return

    def close(self) -> None:
        return
