"""Decides whether a candidate still fails in the same way."""

import math
import time
from dataclasses import dataclass

from repro.model.case import Case
from repro.model.result import Result
from repro.workflows.failure import same_failure
from repro.workflows.reduce.sandbox import Sandbox


def still_fails(first: Result, result: Result) -> bool:
    """An endless wait is easy to make by deleting lines, and a crash at exit may follow a new exception."""
    weaker = (first.proven and not result.proven) or (result.evidence.raised and not first.evidence.raised)
    return same_failure(first, result) and not weaker


@dataclass(frozen=True)
class Judge:
    first: Result
    limits: Case
    fork: bool
    failures: int = 1
    """How many times a candidate must fail."""
    rate: float = 1.0
    """The share of runs in which the original fails."""
    quick: bool = False
    """It may cut corners, with short limits and no interpreter exit, since a careful judge comes after it."""
    until: float = math.inf

    def __call__(self, sandbox: Sandbox, source: str) -> Result | None:
        """A failing run of the candidate, or None. It must fail about as often as the original."""
        patience = 1 if self.rate == 1 else math.ceil(2 / self.rate)
        runs = 0
        found: list[Result] = []
        while len(found) < self.failures:
            if runs >= patience * (len(found) + 1) or (runs and time.monotonic() > self.until):
                return None
            runs += 1
            result = sandbox.run(source, self.limits, fork=self.fork)
            if still_fails(self.first, result):
                found.append(result)
        return found[-1]
