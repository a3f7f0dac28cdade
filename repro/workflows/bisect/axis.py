"""An ordered list of things to run a case on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from repro.environments.choice import EnvironmentChoice
from repro.model import Case, Outcome, Result
from repro.workflows.belief import Counts
from repro.workflows.failure import SECOND_LOOKS, Failure, Judgement


@dataclass(eq=False)
class Point:
    label: str
    yanked: str = ""
    """Why its release was."""
    results: list[Result] = field(default_factory=list)
    unavailable: str = ""
    """Why the case cannot be run there."""
    verdict: Judgement | None = None
    """None until there is a failure to judge it by."""
    counts: Counts = Counts()  # noqa: RUF009
    telling: Result | None = None
    """The run that gave it its verdict."""

    def judge(self, failure: Failure) -> None:
        verdicts = [failure.judge(result) for result in self.results]
        if failure.runs_elsewhere(self.results) >= SECOND_LOOKS:
            # A crash that stays in its own place is another failure, also beside one that wanders.
            verdicts = ["untestable" if verdict == "bad" else verdict for verdict in verdicts]
        failures = verdicts.count("bad")
        untestable = not failures and (bool(self.unavailable) or "untestable" in verdicts)
        # Where the failure has shown, any run without it says something of its rate.
        passes = len(verdicts) - failures if failures else verdicts.count("good")
        self.counts = Counts(passes, failures, untestable)
        self.verdict = "bad" if failures else "untestable" if untestable else "good"
        self.telling = self.results[verdicts.index(self.verdict)] if self.verdict in verdicts else None


class Axis(ABC):
    case: Case
    points: list[Point]
    subject: str
    """What varies: a package, a variable, "value"."""
    identity: str
    """Equal for two searches whose runs may stand in for each other."""
    first_cost = 1.0
    """Of a point's first run, in runs."""

    @abstractmethod
    def open(self, point: Point) -> tuple[Case, str]:
        """The prepared case and its interpreter. Raises Unavailable."""

    @abstractmethod
    def versions(self, point: Point) -> dict[str, str]: ...

    @abstractmethod
    def reproduction(self, point: Point, other: Point) -> tuple[Case, EnvironmentChoice]:
        """What gives this point again, with all that sets it apart from the other."""

    def mend(self, point: Point, result: Result) -> str:
        """What was wrong with the environment of this run, if the next `open` gives a better one."""
        return ""


def summary(result: Result) -> str:
    if result.outcome is Outcome.PASS:
        return "pass" + ", with a write into a block's padding" * bool(result.evidence.damaged_padding)
    detail = (
        result.signature if (result.outcome.crashed or result.located) and result.signature else result.reason
    )
    return detail if detail.startswith(str(result.outcome)) else f"{result.outcome}: {detail}"
