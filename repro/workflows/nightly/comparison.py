"""What changed between two snapshots, and whether it is a regression."""

import re
from collections.abc import Collection
from enum import Enum
from itertools import chain, repeat

from msgspec import Struct
from msgspec.structs import replace

from repro.model import LOCATED, Outcome, is_check
from repro.store.facts import Change, changes
from repro.store.runs import Run
from repro.store.snapshot import Snapshot, Tally
from repro.workflows.failure import (
    STEADY_FAILURES,
    Signed,
    could_wander_to,
    kind_of_fault,
    same_failure,
)

SLOWER_FACTOR = 2
SLOWER_SECONDS = 2.0


class Kind(str, Enum):
    """In the order in which they are reported."""

    NEW_FAILURE = "new failure"
    DIFFERENT_FAILURE = "different failure"
    LOST_COVERAGE = "lost coverage"
    REQUIRED = "required but skipped"
    FLAKY = "flaky"
    FIXED = "fixed"
    STILL_FAILING = "still failing"
    NEW_CASE = "new case"
    MUCH_SLOWER = "much slower"

    def __str__(self) -> str:
        return self.value


_ORDER = {kind: index for index, kind in enumerate(Kind)}


class Difference(Struct, frozen=True):
    case: str
    kind: Kind
    regression: bool
    old: Tally | None
    new: Tally | None


class Comparison(Struct, kw_only=True):
    old: Snapshot | None
    """None when no baseline has been accepted."""
    new: Snapshot
    run: Run | None
    """Behind `new`, unless that is a baseline."""
    other_rules: bool
    """The two sides were signed by releases with other rules."""
    changes: list[Change]
    differences: list[Difference]

    @property
    def nothing_ran(self) -> bool:
        return not any(tally.runs for case, tally in self.new.cases.items() if not is_check(case))

    @property
    def regressed(self) -> bool:
        unseen_and_empty = self.old is None and self.nothing_ran
        return unseen_and_empty or any(difference.regression for difference in self.differences)


def unknown_failures(old: Tally | None, new: Tally, other_rules: bool) -> list[str | None]:
    """The signatures of the new failures that are none of the old."""
    known, found = (_signed(tally) if tally else [] for tally in (old, new))
    if known and not any(LOCATED in each.symptoms for each in known):
        # Locating an accepted failure for the first time changes nothing.
        found = [each for each in found if LOCATED not in each.symptoms] or found
    return [
        failure.signature
        for failure in found
        if not any(same_failure(each, failure, other_rules=other_rules) for each in known)
        and not (old and could_wander_to(known, failure) and _has_wandered(kind_of_fault(failure), old, new))
    ]


def _places(tally: Tally, kind: str | None) -> set[str | None]:
    return {each.signature for each in _signed(tally) if kind and kind_of_fault(each) == kind}


def _is_steady(accepted: Tally) -> bool:
    """Whether it has failed too often in its one place to have others. A race may favour one by far."""
    return accepted.failures >= STEADY_FAILURES * (4 if accepted.flaky else 1)


def _has_wandered(kind: str | None, old: Tally, new: Tally) -> bool:
    """Whether a fault in a new place is the accepted one. Few runs may have hit one place by chance."""
    before, now = _places(old, kind), _places(new, kind)
    if len(before) > 1:
        return len(now) > 1 or new.failures < STEADY_FAILURES
    return bool(before) and not _is_steady(old) and (len(now) > 2 or before < now)


def is_open_to_doubt(old: Tally, new: Tally) -> bool:
    """Whether more runs would tell a new fault from the accepted one in another place."""
    for kind in {kind_of_fault(each) for each in _signed(new) if could_wander_to(_signed(old), each)}:
        before, now = _places(old, kind), _places(new, kind)
        steady = not before or (len(before) == 1 and _is_steady(old))
        if not (steady or now <= before or (len(now) > 1 and _has_wandered(kind, old, new))):
            return new.failures < STEADY_FAILURES
    return False


def _signed(tally: Tally) -> list[Signed]:
    """A line that a person wrote has no symptoms."""
    return [*map(Signed, tally.signatures, chain(tally.symptoms, repeat(())))]


def classify(old: Tally | None, new: Tally | None, other_rules: bool) -> tuple[Kind, bool] | None:
    """The class of one case and whether it is a regression; None when there is nothing to say."""
    before = old if old and old.runs else None
    if new is None or not new.runs:
        if before:
            return Kind.LOST_COVERAGE, True
        return (Kind.NEW_CASE, False) if new and not old else None
    unseen = bool(unknown_failures(before, new, other_rules))
    # Kernels are picked by shape, so a smaller run says nothing of the size that ran before.
    if before and new.reduced and not before.reduced and not unseen:
        return Kind.LOST_COVERAGE, True
    if new.flaky:
        return Kind.FLAKY, unseen
    if new.failures:
        if not before or not before.failures:
            return Kind.NEW_FAILURE, True
        return (Kind.DIFFERENT_FAILURE, True) if unseen else (Kind.STILL_FAILING, False)
    if not before:
        return Kind.NEW_CASE, False
    if before.failures:
        return Kind.FLAKY if before.flaky else Kind.FIXED, False
    slow = new.seconds >= max(SLOWER_FACTOR * before.seconds, before.seconds + SLOWER_SECONDS)
    return (Kind.MUCH_SLOWER, False) if slow and new.reduced == before.reduced else None


def _by_device(old: dict[str, Tally], new: dict[str, Tally]) -> dict[str, Tally]:
    """The old copies of each variant, under the names that their devices have now."""

    def variant(name: str) -> str:
        return re.sub(r"@\d+$", "", name)

    free = {name: tally for name, tally in new.items() if tally.device and old.get(name, tally).device}
    placed = [name for name, tally in old.items() if tally.device]
    names: dict[str, str] = {}
    # A driver's upgrade may rename a device, so those that are left take the names that are left.
    for exact in (True, False):
        for name in (name for name in placed if name not in names):
            same = (
                each
                for each, tally in free.items()
                if variant(each) == variant(name) and (tally.device == old[name].device or not exact)
            )
            if found := next(same, None):
                names[name] = found
                del free[found]
    taken = set(names.values())
    lost = {name: f"{variant(name)} on {old[name].device}" for name in taken - names.keys() if name in old}
    return {names.get(name) or lost.get(name, name): tally for name, tally in old.items()}


def compare(
    old: Snapshot | None, new: Snapshot, forbidden_skips: Collection[str] = (), *, run: Run | None = None
) -> Comparison:
    old = old and replace(old, cases=_by_device(old.cases, new.cases))
    earlier = old.cases if old else {}
    differences, other_rules = [], old is not None and old.signature_rules != new.signature_rules
    for case in {**new.cases, **earlier}:
        before, now = earlier.get(case), new.cases.get(case)
        verdict = classify(before, now, other_rules)
        if case in forbidden_skips and not (verdict and verdict[1] and now and now.failures):
            verdict = Kind.REQUIRED, True
        if verdict and not (is_check(case) and _says_nothing(verdict[0], before, new, case)):
            differences.append(Difference(case, *verdict, before, now))
    differences.sort(key=lambda difference: (not difference.regression, _ORDER[difference.kind]))
    found = changes(old.facts, new.facts) if old else []
    return Comparison(
        old=old, new=new, run=run, other_rules=other_rules, changes=found, differences=differences
    )


def _says_nothing(kind: Kind, before: Tally | None, new: Snapshot, check: str) -> bool:
    """Outside a nightly run, a device query is made only when it is needed."""
    if kind is Kind.LOST_COVERAGE and check not in new.cases:
        return not new.digest or (before is not None and before.outcome is not Outcome.PASS)
    return kind in (Kind.NEW_CASE, Kind.MUCH_SLOWER)
