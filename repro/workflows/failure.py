"""The one test of "is this the failure?", for nightly and for every search."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from repro.model import FAULT, HEAP_DAMAGE, IMPORT_FAULT, LOCATED, Outcome, Result, by_case

Judgement = Literal["good", "bad", "untestable"]
STEADY_FAILURES = 8
"""A fault that strikes in one place so many times does not wander."""
SECOND_LOOKS = 4
"""The runs that a search gives a crash in a new place to show up in a known one."""
_DELIBERATE = {"SIGABRT", "stopped"}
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


def kind_of_fault(failure: Signed | Result) -> str | None:
    """Two failures of one kind may be one bug that strikes in different places."""
    if LOCATED in failure.symptoms:
        return None
    if HEAP_DAMAGE in failure.symptoms:
        return FAULT
    return next((kind for kind in (FAULT, IMPORT_FAULT) if kind in failure.symptoms), None)


def could_wander_to(known: Iterable[Signed | Result], other: Signed | Result) -> bool:
    """A bad access does not become a deliberate abort, or the reverse, unless the allocator steps in."""
    alike = [each for each in known if (kind := kind_of_fault(each)) and kind == kind_of_fault(other)]
    manners = [
        {_DELIBERATE.isdisjoint(each.symptoms)} if HEAP_DAMAGE not in each.symptoms else {True, False}
        for each in (other, *alike)
    ]
    return any(manners[0] & manner for manner in manners[1:])


def wandering(runs: Iterable[Signed | Result]) -> set[str]:
    """The kinds of fault that struck in several places, in runs of one case that differ in nothing."""
    places = Counter(kind for kind, _ in {(kind_of_fault(run), run.signature) for run in runs})
    return {kind for kind, count in places.items() if kind and count > 1}


def distinct_failures(results: Iterable[Result]) -> list[list[Result]]:
    """The failed runs, by signature; but those of a case whose fault wanders stay together."""
    groups: dict[object, list[Result]] = {}
    for case, runs in by_case(result for result in results if result.outcome.failed).items():
        moving = wandering(runs)
        for run in runs:
            kind = kind_of_fault(run)
            groups.setdefault((case, kind) if kind in moving else run.signature, []).append(run)
    return list(groups.values())


class Failure(ABC):
    """What a search follows. A signature, an output or a measurement can stand behind it."""

    @abstractmethod
    def shows(self, result: Result) -> bool: ...

    def may_wander_to(self, result: Result) -> bool:
        """Whether further examples could show this run to have it after all."""
        return False

    def runs_elsewhere(self, runs: Sequence[Result]) -> int:
        """How many of these runs of one case crashed, if all did so in one place where no example has."""
        return 0

    def add_examples(self, runs: Iterable[Result]) -> None:  # noqa: B027
        """More runs of the very case and environment in which it was first seen."""

    def is_clear_of(self, result: Result) -> bool:
        """Whether a run without the failure came far enough to have shown it."""
        return result.outcome is Outcome.PASS

    def judge(self, result: Result) -> Judgement:
        return "bad" if self.shows(result) else "good" if self.is_clear_of(result) else "untestable"


@dataclass(frozen=True)
class BySignature(Failure):
    examples: list[Result]
    by_outcome: bool = False
    """A crash need only resemble an example."""
    no_weaker: bool = False
    """For edited code: an endless wait is easy to make, and a crash at exit may follow a new exception."""
    good_run: Result | None = None
    """If this ended in a clean exception, so may others."""

    def shows(self, result: Result) -> bool:
        wandered = kind_of_fault(result) in wandering(self.examples) and could_wander_to(
            self.examples, result
        )
        return any(
            (same_failure(example, result) or wandered or (self.by_outcome and resembles(example, result)))
            and not (self.no_weaker and _is_weaker(result, example))
            for example in self.examples
        )

    def may_wander_to(self, result: Result) -> bool:
        return self._is_of_its_kind(result) and not self.shows(result)

    def add_examples(self, runs: Iterable[Result]) -> None:
        for run in filter(self._is_of_its_kind, runs):
            if not self._is_known(run):
                self.examples.append(run)

    def runs_elsewhere(self, runs: Sequence[Result]) -> int:
        faults = list(filter(self._is_of_its_kind, runs))
        known = any(map(self._is_known, faults))
        return 0 if known or self.by_outcome or wandering(faults) else len(faults)

    def _is_of_its_kind(self, run: Result) -> bool:
        kind = kind_of_fault(run)
        return kind is not None and kind == kind_of_fault(self.examples[0])

    def _is_known(self, run: Result) -> bool:
        return any(same_failure(example, run) for example in self.examples)

    def is_clear_of(self, result: Result) -> bool:
        good, failure = self.good_run, self.examples[0]
        if result.evidence.damaged_padding and good and not good.evidence.damaged_padding:
            return False
        if result.outcome is Outcome.PASS or good is None or not _exception(good):
            return result.outcome is Outcome.PASS
        unimportable = cannot_import(good) or good.phase == "import" != failure.phase
        return not unimportable and not _same_error(good, failure) and _same_error(good, result)


def resembles(crash: Result, result: Result) -> bool:
    """The same signal in the same phase, wherever it struck."""
    return crash.outcome.crashed and (result.outcome, result.phase) == (crash.outcome, crash.phase)


def cannot_import(result: Result) -> bool:
    return _exception(result) in _CANNOT_IMPORT


def _is_weaker(result: Result, example: Result) -> bool:
    return (example.proven and not result.proven) or bool(
        result.evidence.raised and not example.evidence.raised
    )


def _exception(result: Result) -> str:
    return result.cause.exception if result.cause else ""


def _same_error(first: Result, second: Result) -> bool:
    """One type of exception on one line is taken for one error, since releases reword their messages."""
    same_line = first.line is not None and (first.file, first.line) == (second.file, second.line)
    return same_failure(first, second) or (same_line and _exception(first) == _exception(second))
