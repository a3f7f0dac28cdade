import random

import pytest
from stored_runs import FIRST_NIGHT, result
from support import make_case

from repro.model.result import by_case
from repro.store.snapshot import Snapshot, tally
from repro.workflows.nightly.comparison import Kind, compare


def snapshot(results, digest=""):
    cases = {case: tally(ran) for case, ran in by_case(results).items()}
    return Snapshot(run="run", started=FIRST_NIGHT, digest=digest, facts={}, cases=cases)


def runs(words, case="a.py"):
    """`segfault:x` is a segfault with the signature x."""
    return [result(case, *word.split(":")) for word in words.split()]


def verdicts(old, new):
    return [(each.kind, each.regression) for each in compare(old, new).differences]


@pytest.mark.parametrize(
    ("old", "new", "kind", "regression"),
    [
        ("pass", "pass", None, False),
        ("skip", "skip", None, False),
        ("skip", "", None, False),
        ("pass", "segfault", Kind.NEW_FAILURE, True),
        ("pass", "incomplete", Kind.NEW_FAILURE, True),
        ("", "error", Kind.NEW_FAILURE, True),
        ("skip", "hang", Kind.NEW_FAILURE, True),
        ("segfault:x", "segfault:y", Kind.DIFFERENT_FAILURE, True),
        ("error:x", "error:x segfault:y", Kind.DIFFERENT_FAILURE, True),
        ("segfault:heap", "abort:heap", Kind.STILL_FAILING, False),
        ("segfault", "pass", Kind.FIXED, False),
        ("pass", "segfault pass pass", Kind.FLAKY, True),
        ("", "pass abort", Kind.FLAKY, True),
        ("segfault:x pass", "pass segfault:x", Kind.FLAKY, False),
        ("segfault:x pass", "pass segfault:y", Kind.FLAKY, True),
        ("segfault:x pass", "pass", Kind.FLAKY, False),
        ("", "pass", Kind.NEW_CASE, False),
        ("", "skip", Kind.NEW_CASE, False),
        ("skip", "pass", Kind.NEW_CASE, False),
        ("pass", "skip", Kind.LOST_COVERAGE, True),
        ("pass", "", Kind.LOST_COVERAGE, True),
        ("segfault", "skip", Kind.LOST_COVERAGE, True),
        ("segfault", "", Kind.LOST_COVERAGE, True),
        ("pass", "abort skip skip", Kind.NEW_FAILURE, True),
    ],
)
def test_each_change_of_outcome_has_its_class(old, new, kind, regression):
    assert verdicts(snapshot(runs(old)), snapshot(runs(new))) == ([(kind, regression)] if kind else [])


@pytest.mark.parametrize(("old", "new", "slower"), [(3, 7, True), (0.1, 1, False), (100, 150, False)])
def test_much_slower_is_for_information_and_ignores_noise(old, new, slower):
    before, after = (snapshot([result("a.py", seconds=seconds)]) for seconds in (old, new))
    assert verdicts(before, after) == [(Kind.MUCH_SLOWER, False)] * slower


def test_a_pass_at_a_reduced_size_does_not_fix_a_crash_at_the_reported_size():
    small = result("a.py", spec=make_case(name="a.py", reduced=True))
    assert verdicts(snapshot(runs("segfault")), snapshot([small])) == [(Kind.LOST_COVERAGE, True)]


def test_a_first_run_is_red_when_something_fails_or_nothing_runs():
    assert not compare(None, snapshot(runs("pass"))).regressed
    assert compare(None, snapshot(runs("error"))).regressed
    assert compare(None, snapshot(runs("skip") + runs("pass", "check: OpenCL driver"))).regressed


def test_a_driver_query_is_missed_only_by_a_run_that_makes_them_all():
    old = snapshot(runs("pass", "check: OpenCL driver"))
    assert verdicts(old, snapshot([])) == []
    assert verdicts(old, snapshot([], "a nightly plan")) == [(Kind.LOST_COVERAGE, True)]


def test_no_order_of_runs_hides_a_new_failure_and_no_run_regresses_against_itself():
    rng = random.Random(5)
    words = ["pass", "pass", "skip", "segfault:x", "abort:y", "error:z", "hang:w"]
    for _ in range(2000):
        old, new = (runs(" ".join(rng.choices(words, k=rng.randrange(4)))) for _ in range(2))
        unseen = {each.signature for each in new} - {each.signature for each in old} - {None}
        lost = any(each.outcome != "skip" for each in old) and all(each.outcome == "skip" for each in new)
        assert compare(snapshot(old), snapshot(new)).regressed == bool(unseen or lost)
        assert not compare(snapshot(new), snapshot(rng.sample(new, len(new)))).regressed
        assert tally(new).consistent
        assert not any(each.outcome.crashed for each in new) or tally(new).outcome.crashed
