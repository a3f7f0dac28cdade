import itertools
import random

import pytest

from repro.errors import NothingToStudy, ReproError
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.workflows.belief import Rate, chance_of_luck, passes_needed
from repro.workflows.sampling import first_failure, measure

PASSED = Result(case="a.py", outcome=Outcome.PASS, reason="")
FAILED = Result(case="a.py", outcome=Outcome.ABORT, reason="", signature="abort")


def coin(chance, chooser):
    while True:
        yield FAILED if chooser.random() < chance else PASSED


def measured(results):
    rate = first_failure(results, None)
    measure(rate, results, lambda result: result.outcome.failed, 5, None)
    return rate


def test_the_chance_of_luck_is_the_share_of_orders_in_which_no_failure_meets_the_setting():
    orders = list(itertools.combinations(range(11), 3))
    assert chance_of_luck(Rate(3, 7), 4, wary=True) == pytest.approx(
        sum(max(order) < 7 for order in orders) / len(orders)
    )


def test_a_rarer_failure_needs_more_clean_runs():
    assert [passes_needed(Rate(5, runs), 0.001, wary=True) for runs in (5, 10, 20)] == [8, 24, 54]


@pytest.mark.parametrize("chance", [0.3, 0.5, 0.8])
def test_a_setting_that_does_nothing_is_rarely_taken_for_a_cure(chance):
    results, cures = coin(chance, random.Random(2)), 0
    for _ in range(3000):
        try:
            needed = passes_needed(measured(results).rate, 0.01, wary=True)
        except NothingToStudy:
            continue
        cures += all(next(results) is PASSED for _ in range(needed))
    assert cures <= 30


@pytest.mark.parametrize(("chance", "least", "most"), [(0.25, 0, 50), (0.02, 990, 1000)])
def test_one_failure_in_four_is_worked_on_and_one_in_fifty_is_not(chance, least, most):
    results, refused = coin(chance, random.Random(3)), 0
    for _ in range(1000):
        try:
            measured(results)
        except NothingToStudy:
            refused += 1
    assert least <= refused <= most


def test_a_slow_script_that_passes_is_run_once():
    slow = Result(case="a.py", outcome=Outcome.PASS, reason="", seconds=60)
    with pytest.raises(NothingToStudy, match="1 of 1 runs"):
        first_failure(itertools.repeat(slow), None)


def test_a_skip_is_not_a_pass():
    with pytest.raises(ReproError, match="no GPU"):
        first_failure(iter([Result(case="a.py", outcome=Outcome.SKIP, reason="no GPU")]), None)
