"""Groups of ranks in words."""

from collections.abc import Sequence
from itertools import groupby

from repro.model import RankGroup

MOST_GROUPS, MOST_SPANS = 4, 8
_STATES = {"gone": "gone", "elsewhere": "not seen from here"}


def named(ranks: Sequence[int]) -> str:
    """As "rank 2", or "ranks 0 to 5, 7 and 8"."""
    spans = []
    for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0]):
        numbers = [rank for _, rank in run]
        spans += [numbers] if len(numbers) > 3 else [[rank] for rank in numbers]
    words = [f"{span[0]} to {span[-1]}" if span[1:] else str(span[0]) for span in spans[:MOST_SPANS]]
    words += [f"{more} more"] if (more := sum(map(len, spans[MOST_SPANS:]))) else []
    return f"rank{'s' * (len(ranks) > 1)} " + " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def recorded_words(group: RankGroup) -> str:
    return (
        ""
        if group.sequence is None
        else f"number {group.sequence}" + (group.tensors and f", of {group.tensors}")
    )


def _clause(group: RankGroup, groups: Sequence[RankGroup], odd: bool) -> str:
    """Two groups at one line are told apart by their callers, or else by the Flight Recorder."""
    several = len(group.ranks) > 1
    verb = ("wait" if several else "waits") if group.collective and not odd else "are" if several else "is"
    words = [
        named(group.ranks),
        verb,
        f"in {group.collective}" if group.collective else _STATES.get(group.kind, group.state),
    ]
    twins = [
        each
        for each in groups
        if each is not group
        and (each.collective, each.state, each.calls[:1]) == (group.collective, group.state, group.calls[:1])
    ]
    if any(each.calls == group.calls for each in twins) and recorded_words(group):
        words.append(f"({recorded_words(group)})")
    words += [f"at {call}" for call in group.calls[:1]]
    callers = (call for call in group.calls if any(call not in each.calls for each in twins))
    words += [f"from {caller}"] if (caller := next(callers, "")) else []
    return " ".join(words) + (group.worker and f", which is {group.worker}")


def sentence(groups: Sequence[RankGroup], odd: Sequence[int]) -> str:
    shown = (
        groups
        if len(groups) <= MOST_GROUPS
        else [*groups[: MOST_GROUPS - 2], max(groups[MOST_GROUPS - 2 :], key=lambda g: len(g.ranks))]
    )
    rest = sorted(rank for group in groups if group not in shown for rank in group.ranks)
    clauses = [_clause(group, groups, group.ranks[0] in odd) for group in shown]
    return "; ".join(
        clauses + ([f"{named(rest)} are in {len(groups) - len(shown)} other places"] if rest else [])
    )
