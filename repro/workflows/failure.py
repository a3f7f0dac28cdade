"""The one test of "is this the failure?", for nightly and for every search."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from repro.model import Outcome, Result

Judgement = Literal["good", "bad", "untestable"]
_CANNOT_IMPORT = ("ImportError", "ModuleNotFoundError")


class Signed(NamedTuple):
    """All that a baseline keeps of a failure."""

    signature: str | None
    symptoms: tuple[str, ...]


def same_failure(first: Signed | Result, second: Signed | Result, *, other_rules: bool = False) -> bool:
    """Two releases with other rules sign one failure differently, but the later only adds to its symptoms."""
    if first.signature is not None and first.signature == second.signature:
        return True
    fewer, more = sorted((set(first.symptoms), set(second.symptoms)), key=len)
    return other_rules and bool(fewer) and fewer <= more


class Failure(ABC):
    """What a search follows. A signature, an output or a measurement can stand behind it."""

    @abstractmethod
    def shows(self, result: Result) -> bool: ...

    def is_clear_of(self, result: Result) -> bool:
        """Whether a run without the failure came far enough to have shown it."""
        return result.outcome is Outcome.PASS

    def judge(self, result: Result) -> Judgement:
        return "bad" if self.shows(result) else "good" if self.is_clear_of(result) else "untestable"


@dataclass(frozen=True)
class BySignature(Failure):
    examples: Sequence[Result]
    by_outcome: bool = False
    """A crash need only resemble an example."""
    no_weaker: bool = False
    """For edited code: an endless wait is easy to make, and a crash at exit may follow a new exception."""
    good_run: Result | None = None
    """If this ended in a clean exception, so may others."""

    def shows(self, result: Result) -> bool:
        return any(
            (same_failure(example, result) or (self.by_outcome and resembles(example, result)))
            and not (self.no_weaker and _is_weaker(result, example))
            for example in self.examples
        )

    def is_clear_of(self, result: Result) -> bool:
        good, failure = self.good_run, self.examples[0]
        if result.outcome is Outcome.PASS or good is None or not _exception(good):
            return result.outcome is Outcome.PASS
        unimportable = _exception(good) in _CANNOT_IMPORT or good.phase == "import" != failure.phase
        return not unimportable and not _same_error(good, failure) and _same_error(good, result)


def resembles(crash: Result, result: Result) -> bool:
    """The same signal in the same phase, wherever it struck."""
    return crash.outcome.crashed and (result.outcome, result.phase) == (crash.outcome, crash.phase)


def _is_weaker(result: Result, example: Result) -> bool:
    return (example.proven and not result.proven) or bool(
        result.evidence.raised and not example.evidence.raised
    )


def _exception(result: Result) -> str:
    return result.cause.exception if result.cause else ""


def _same_error(first: Result, second: Result) -> bool:
    """One type of exception on one line is taken for one error, since releases reword their messages."""
    same_line = first.line is not None and first.line == second.line
    return same_failure(first, second) or (same_line and _exception(first) == _exception(second))
