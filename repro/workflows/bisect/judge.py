"""Which runs count as good, which as bad, and which as neither."""

from typing import Literal

from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.workflows.belief import Tally
from repro.workflows.bisect.axis import Point
from repro.workflows.failure import same_failure

Verdict = Literal["good", "bad", "untestable"]
_CANNOT_IMPORT = ("ImportError", "ModuleNotFoundError")


def summary(result: Result) -> str:
    if result.outcome is Outcome.PASS:
        return "pass"
    detail = result.signature if result.outcome.crashed and result.signature else result.reason
    return detail if detail.startswith(str(result.outcome)) else f"{result.outcome}: {detail}"


def _exception(result: Result) -> str | None:
    """The type of the Python exception that ended the run."""
    if result.outcome is not Outcome.ERROR:
        return None
    if raised := result.evidence.raised:
        return None if raised.type == "SystemExit" else raised.type
    # All that a command shows of one is its last words.
    said = result.reason.split(": ")
    return said[1] if len(said) > 1 and said[1].endswith(("Error", "Exception")) else None


def _alike(first: Result, second: Result) -> bool:
    """One type of exception on one line is taken for one error, since releases reword their messages."""
    same_line = first.line is not None and first.line == second.line
    return same_failure(first, second) or (same_line and _exception(first) == _exception(second))


class Judge:
    def __init__(self, failure: Result, at_good_end: Result, *, by_outcome: bool = False) -> None:
        self.failure = failure
        self._by_outcome = by_outcome
        kind = _exception(at_good_end)
        unimportable = kind in _CANNOT_IMPORT or (at_good_end.phase == "import" and failure.phase != "import")
        clean = kind and not unimportable and not _alike(at_good_end, failure)
        self.good_error = at_good_end if clean else None

    def result(self, result: Result) -> Verdict:
        if same_failure(result, self.failure) or (self._by_outcome and self.resembles(result)):
            return "bad"
        alike = self.good_error and _alike(self.good_error, result)
        return "good" if result.outcome is Outcome.PASS or alike else "untestable"

    def resembles(self, result: Result) -> bool:
        """The same signal in the same phase, wherever it struck."""
        failure = self.failure
        return failure.outcome.crashed and (result.outcome, result.phase) == (failure.outcome, failure.phase)

    def tally(self, point: Point) -> Tally:
        verdicts = [self.result(result) for result in point.results]
        failures = verdicts.count("bad")
        untestable = not failures and (bool(point.unavailable) or "untestable" in verdicts)
        # Where the failure has shown, any run without it says something of its rate.
        return Tally(len(verdicts) - failures if failures else verdicts.count("good"), failures, untestable)

    def point(self, point: Point) -> Verdict:
        tally = self.tally(point)
        return "bad" if tally.failures else "untestable" if tally.untestable else "good"

    def telling(self, point: Point) -> Result | None:
        """The run that gave the point its verdict."""
        verdict = self.point(point)
        return next((result for result in point.results if self.result(result) == verdict), None)
