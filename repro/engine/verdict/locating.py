"""When a failure is worth running again under the aids, and what the two runs say together."""

from typing import Literal

from msgspec.structs import replace

from repro.engine.verdict.reason import line_in_words
from repro.model import Case, Outcome, Result

Locate = Literal["never", "failures", "always"]
"""`failures` uses the aids after a failure; `always` after a pass too."""
SLOWDOWN = 5
SHORTEST_STALL = 60.0
_MEMORY_FAULTS = (Outcome.SEGFAULT, Outcome.ABORT, Outcome.BUS_ERROR)


def is_worth_locating(result: Result) -> bool:
    return (result.surfaced or result.outcome in _MEMORY_FAULTS) and not result.located


def with_aids(case: Case, first: Result | None = None) -> Case:
    """It gets more time in all, and no more without progress. After a first run it never waits for good."""
    timeout, stalls = case.limits.timeout, [case.limits.stall, case.limits.timeout]
    if first:
        busy = first.seconds - (first.evidence.silent_seconds or 0)
        stalls.append(max(SHORTEST_STALL, 2 * SLOWDOWN * busy))
    case = case.with_limits(
        timeout=timeout and SLOWDOWN * timeout, stall=min(filter(None, stalls), default=None)
    )
    return replace(case, aided=True)


def _stands_alone(aided: Result) -> bool:
    """The aids cannot cause a wrong access or a GPU's fault. They can cause a hang, or any other failure."""
    caught = any(process.misuse for process in aided.evidence.processes[:1])
    return aided.located and (caught or aided.outcome is Outcome.GPU_FAULT)


def together(plain: Result, aided: Result) -> Result:
    # Waiting for a long and healthy kernel looks like a hang.
    agree = aided.outcome is plain.outcome and (plain.surfaced or plain.outcome is not Outcome.HANG)
    if _stands_alone(aided) or (aided.located and agree):
        issues = list(dict.fromkeys([*aided.evidence.known_issues, *plain.evidence.known_issues]))
        return replace(
            aided,
            evidence=replace(aided.evidence, known_issues=issues),
            unkillable=[*plain.unkillable, *aided.unkillable],
            other_run=plain,
        )
    if aided.outcome is plain.outcome and not plain.outcome.failed:
        return replace(aided, other_run=plain)
    warnings = dict.fromkeys([*plain.warnings, *_account(plain, aided), *aided.warnings])
    return replace(plain, warnings=list(warnings), other_run=replace(aided, other_run=plain.other_run))


def _account(plain: Result, aided: Result) -> list[str]:
    if not aided.outcome.failed:
        return ["the failure went away under the aids of --locate, so this is the verdict without them"]
    if aided.signature == plain.signature and aided.line == plain.line:
        return ["it failed in the same way under the aids of --locate, which found no earlier cause"]
    if not plain.outcome.failed:
        return [
            f"it ended in `{aided.signature}` under the aids of --locate, or because it ran a second time"
        ]
    where = f", at {line_in_words(aided.line, aided.file)}" if aided.line else ""
    return [f"the aids of --locate found no cause; under them it was `{aided.signature}`{where}"]
