"""From what the user named to a result."""

import math
import os
from collections.abc import Sequence

from msgspec.structs import replace

from repro.disk import Place
from repro.engine.verdict.endings import Verdict
from repro.engine.verdict.known_issues import known_issues
from repro.engine.verdict.observation import Observation
from repro.engine.verdict.result import build_result
from repro.errors import ReproError
from repro.model import Case, Command, Outcome, Result
from repro.observer import Observer
from repro.secrets import remember, scrubbed
from repro.workflows.inspect.watching import watch


def inspect(
    targets: int | Place | Sequence[int | Place],
    *,
    stall: float | None = None,
    observer: Observer | None = None,
) -> Result:
    """Of processes with their descendants, which go on running, or of core files. Nothing is stored."""
    words = [str(each) for each in ([targets] if isinstance(targets, int | str | os.PathLike) else targets)]
    pids = [int(word) for word in words if word.strip().isdecimal()]
    if not words or 0 < len(pids) < len(words):
        raise ReproError("give process ids or core files, and not both; a file called 123 is ./123")
    if stall is not None and not (pids and 0 < stall < math.inf):
        raise ReproError("--stall takes a time above zero, and goes with a process id")
    name = f"pid {', '.join(map(str, pids))}" if pids else ", ".join(words[:3]) + ", ..." * (len(words) > 3)

    def result_of(seen: Observation, verdict: Verdict) -> Result:
        remember(seen.secrets)
        result = build_result(Case(name, Command("")), seen, verdict, {})
        result.evidence.known_issues = known_issues(result) if result.outcome.failed else []
        if result.outcome is Outcome.RUNNING:
            result.evidence.silent_seconds = None
        return scrubbed(replace(result, mode="inspected", spec=None, part=None, seconds=0.0))

    if not pids:
        from repro.workflows.inspect.cores import read_cores

        return result_of(*read_cores(words))
    stalled = (observer or Observer()).stalled
    return result_of(*watch(pids, stall, lambda seen, verdict: stalled(result_of(seen, verdict))))
