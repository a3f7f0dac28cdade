"""What the kernel and the interpreter showed of a failure, before we named it or blamed anyone.

A later release may add symptoms, and must never drop or reword one: baselines are matched by them.
"""

from repro.engine.verdict.observation import Observation
from repro.engine.verdict.signature import shows_heap_damage, telling_frames
from repro.evidence.symbols import is_system, library_name
from repro.model import CRASH_BY_SIGNAL, FAULT, HEAP_DAMAGE, IMPORT_FAULT, LOCATED, Outcome, Result


def symptoms(result: Result, seen: Observation) -> tuple[str, ...]:
    if result.outcome in (Outcome.INCOMPLETE, Outcome.RUNNING) or result.cause is None:
        return ()
    if result.located:
        misused = any(process.misuse for process in result.evidence.processes[:1])
        return (LOCATED, *[HEAP_DAMAGE] * misused)
    if shows_heap_damage(result):
        # All else about it is chance.
        return (HEAP_DAMAGE,)
    found = {result.cause.signal, *(d.signal for d in seen.child_deaths if d.signal in CRASH_BY_SIGNAL)}
    if result.outcome.crashed:
        native = (frame for frame in telling_frames(result.evidence) if frame.kind == "native")
        found |= {f"in {library_name(frame.file)}" for frame in native if frame.file and not is_system(frame)}
    if result.outcome.crashed or (result.outcome is Outcome.HANG and result.phase == "exit"):
        found.add(IMPORT_FAULT if result.phase == "import" else FAULT)
    if result.outcome is Outcome.GPU_FAULT:
        found.add("GPU fault")
    if seen.death is None:
        found.add("stopped")
    elif seen.death.status:
        found.add(f"status {seen.death.status}")
    own = result.cause.then or result.cause
    if own.kind in ("ended_early", "ended_in_exit"):
        found.add("early exit")
    if own.kind in ("exit_status", "test_failed") and own.status is not None:
        # The kernel keeps only the low byte of what the script exited with.
        found.add("status -N" if own.status < 0 else f"status {own.status}")
    if own.exception:
        found.add(f"raised {own.exception}")
    return tuple(sorted(found - {""}))
