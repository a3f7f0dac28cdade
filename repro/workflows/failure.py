"""What every search shares: whether two runs failed alike, and how long a run may take."""

from msgspec.structs import replace

from repro.model.case import Case
from repro.model.outcome import Outcome
from repro.model.result import Result

FIRST_STALL = 600.0
"""A first ResNet trace on OpenCL is silent for two minutes."""
SHORTEST_STALL = 60.0
SHORTEST_TIMEOUT = 120.0


def same_failure(first: Result, second: Result) -> bool:
    return first.outcome.failed and first.signature is not None and first.signature == second.signature


def hit_limit(result: Result) -> bool:
    """The clock gave this verdict, so a busy machine could have caused it."""
    return result.outcome is Outcome.TIMEOUT or (result.outcome is Outcome.HANG and not result.proven)


def first_limits(case: Case) -> Case:
    """For a search's first run: a case without any limit must not hang the search for good."""
    return case if case.timeout or case.stall else replace(case, stall=FIRST_STALL)


def derived_limits(
    case: Case, first: Result, *, stall: float = SHORTEST_STALL, timeout: float = SHORTEST_TIMEOUT
) -> Case:
    """Fills in the limits that the case lacks, at no less than `stall` and `timeout`."""
    if case.timeout:
        return case
    working = first.seconds - (first.evidence.silent_seconds or 0 if hit_limit(first) else 0)
    stall = case.stall or max(stall, 5 * working)
    return replace(case, stall=stall, timeout=max(timeout, 10 * working + stall))
