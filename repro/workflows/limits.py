"""How long a search lets one run take."""

from msgspec.structs import replace

from repro.model import Limits, Outcome, Result

FIRST_STALL = 600.0
"""A first ResNet trace on OpenCL is silent for two minutes."""
SHORTEST_STALL = 60.0
SHORTEST_TIMEOUT = 120.0


def hit_limit(result: Result) -> bool:
    """The clock gave this verdict, so a busy machine could have caused it."""
    return result.outcome is Outcome.TIMEOUT or (result.outcome is Outcome.HANG and not result.proven)


def first_limits(limits: Limits) -> Limits:
    """For a search's first run: a case without any limit must not hang the search for good."""
    return limits if limits.timeout or limits.stall else replace(limits, stall=FIRST_STALL)


def derived_limits(
    limits: Limits, first: Result, *, stall: float = SHORTEST_STALL, timeout: float = SHORTEST_TIMEOUT
) -> Limits:
    """Fills in the limits that the case lacks, at no less than `stall` and `timeout`."""
    if limits.timeout:
        return limits
    working = first.seconds - (first.evidence.silent_seconds or 0 if hit_limit(first) else 0)
    stall = limits.stall or max(stall, 5 * working)
    return replace(limits, stall=stall, timeout=max(timeout, 10 * working + stall))
