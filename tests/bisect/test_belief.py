import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.workflows.belief import Counts, assess, next_probe, passes_needed
from repro.workflows.bisect.releases import Releases
from repro.workflows.bisect.search import Patience

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def search(count, fails, untestable=(), confidence=Patience.confidence, first_cost=Releases.first_cost):
    """The real choices over made-up runs. Returns None when the bad end never shows its failure."""
    tallies = [Counts() for _ in range(count)]

    def run(index):
        tally = tallies[index]
        if index in untestable:
            tallies[index] = Counts(untestable=True)
        elif fails(index):
            tallies[index] = tally._replace(failures=tally.failures + 1)
        else:
            tallies[index] = tally._replace(passes=tally.passes + 1)

    run(0)
    while not tallies[-1].failures:
        if tallies[-1].passes == Patience.first_runs:
            return None, tallies
        run(count - 1)
    for _ in range(5000):
        index = next_probe(tallies, confidence, first_cost)
        if index is None:
            return assess(tallies), tallies
        run(index)
    raise AssertionError("the search does not end")


@st.composite
def histories(draw):
    count = draw(st.integers(2, 60))
    inner = st.sets(st.integers(1, count - 2)) if count > 2 else st.just(set())
    return count, draw(st.integers(1, count - 1)), draw(inner)


@quick
@given(histories())
def test_the_answer_is_the_tightest_testable_pair(history):
    count, start, untestable = history
    standing, tallies = search(count, lambda index: index >= start, untestable)
    testable = [index for index in range(count) if index not in untestable]
    assert standing.good == max(index for index in testable if index < start)
    assert standing.bad == min(index for index in testable if index >= start)
    assert tallies[standing.good].passes
    assert standing.confidence >= Patience.confidence


@quick
@given(st.lists(st.booleans(), max_size=40))
def test_a_failure_that_comes_and_goes_still_ends_on_a_pair_that_differs(middle):
    failing = [False, *middle, True]
    standing, _ = search(len(failing), failing.__getitem__)
    assert (standing.bad - standing.good, failing[standing.good], failing[standing.bad]) == (1, False, True)


@pytest.mark.parametrize("count", [11, 64, 1000])
def test_a_steady_failure_takes_about_as_many_environments_as_halving(count):
    starts = range(1, count, max(count // 20, 1))
    built = [sum(map(any, search(count, lambda i, start=start: i >= start)[1])) - 2 for start in starts]
    assert sum(built) / len(built) <= math.log2(count) + 0.5


def test_a_flaky_search_repeats_releases_rather_than_fetching_more():
    def environments(**options):
        chances = map(random.Random, range(50))
        searches = (search(23, lambda i, c=c: i >= 9 and c.random() < 0.3, **options) for c in chances)
        return sum(sum(map(any, tallies)) for _, tallies in searches)

    assert 1.25 * environments() < environments(first_cost=1)


@pytest.mark.parametrize("count", [2, 11, 40])
def test_a_failure_on_30_percent_of_runs_is_placed_rightly_in_95_of_100_searches(count):
    right = 0
    for seed in range(100):
        chance = random.Random(seed)
        start = chance.randrange(1, count)
        standing, _ = search(
            count, lambda i, start=start, chance=chance: i >= start and chance.random() < 0.3
        )
        right += standing is not None and (standing.good, standing.bad) == (start - 1, start)
    assert right >= 95


def test_a_flaky_failure_that_the_good_end_has_too_is_found_there():
    found = 0
    for seed in range(100):
        chance = random.Random(seed)
        standing, _ = search(8, lambda _, chance=chance: chance.random() < 0.3)
        found += standing is not None and standing.good is None
    assert found >= 90


def test_a_rarer_failure_takes_more_passes_to_rule_out():
    steady, rare = (assess([Counts(1), Counts(passes, 6)]) for passes in (0, 14))
    assert passes_needed(steady.rate, 0.02) == 1
    assert 0.7 ** passes_needed(rare.rate, 0.02) < 0.02
