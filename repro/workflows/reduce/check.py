"""Runs a candidate until it has shown the failure often enough, or has lost it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec

from repro.model import Limits, Result
from repro.workflows.failure import Failure
from repro.workflows.reduce.sandbox import Sandbox
from repro.workflows.sampling import Sample, derived_limits

SHORTEST_STALL, SHORTEST_TIMEOUT = 3.0, 5.0
"""For a candidate. Too short a limit only loses an edit, and an endless loop is a common candidate."""


@dataclass(frozen=True)
class Check:
    failure: Failure
    limits: Limits
    fork: bool
    wanted: int = 1
    """How many times a candidate must fail."""
    patience: int = 1
    """The runs that it is allowed for each."""
    quick: bool = False
    """It may cut corners, with short limits and no interpreter exit, since a careful check comes after it."""
    until: float = math.inf

    def __call__(self, sandbox: Sandbox, source: str) -> Result | None:
        """A failing run of the candidate, or None."""

        def runs() -> Iterator[Result]:
            while not sample.runs or time.monotonic() <= self.until:
                yield sandbox.run(source, self.limits, fork=self.fork)

        sample = Sample()
        enough = sample.fill(runs(), self.failure.shows, self.wanted, self.patience)
        return sample.failures[-1] if enough else None

    def tightened(self, latest: Result) -> "Check":
        """The limits follow the script down as it gets quicker."""
        if not self.quick:
            return self
        old = self.limits
        new = derived_limits(Limits(), latest, stall=SHORTEST_STALL, timeout=SHORTEST_TIMEOUT)
        timeout = min(filter(None, (old.timeout, new.timeout)))
        stall = min(filter(None, (old.stall, new.stall)))
        return replace(self, limits=Limits(timeout=timeout, stall=stall))

    def ending_by(self, deadline: float, limits: Limits) -> "Check":
        """With no run allowed far past it."""
        left = max(1.0, deadline - time.monotonic())
        limits = msgspec.structs.replace(limits, timeout=min(limits.timeout or left, left))
        return replace(self, limits=limits, until=deadline)
