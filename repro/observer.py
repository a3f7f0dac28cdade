"""How a caller follows work in progress."""

from collections.abc import Callable, Sequence

from repro.model import Case, Result

OutputListener = Callable[[int, bytes], None]
"""Takes a descriptor, 1 or 2, and what the case wrote to it."""


class Observer:
    """This one ignores everything. Override what you want to be told."""

    def note(self, text: str) -> None:
        """What a person should know of an environment: a download, a yanked release, an inexact match."""

    def step(self, text: str) -> None:
        """Where a workflow stands."""

    def planned(self, cases: Sequence[Case]) -> OutputListener | None:
        """These are run next, in order. Return a listener to get their output as it comes."""
        return None

    def started(self, case: Case) -> None:
        """One of the planned cases."""

    def ended(self, result: Result) -> None:
        """One of the planned cases."""

    def stalled(self, result: Result) -> None:
        """A case has not moved for a while, and goes on. This is what it would get if it were stopped now."""

    def interrupted(self, result: Result) -> None:
        """Ctrl-C or SIGTERM cut this run short."""

    def so_far(self, answer: object) -> None:
        """The answer as it stands: of a search that is cut short, or of a night before its reports."""

    def allows(self, risk: str) -> bool:
        """Whether to go on in spite of a risk to the user's files."""
        return False
