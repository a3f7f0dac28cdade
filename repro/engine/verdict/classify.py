"""The verdict, as a pure function of what the supervisor saw."""

from msgspec.structs import replace

from repro.engine.verdict.blame import child_to_blame, last_burst, worker_lost
from repro.engine.verdict.endings import Verdict, by_death, end_of, exit_of_a_program, exited, stopped
from repro.engine.verdict.handling import Unhandled, unhandled
from repro.engine.verdict.observation import Observation
from repro.model import Cause, Outcome


def classify(seen: Observation) -> Verdict:
    if call := next((call for call in seen.gpu_calls if call.error), None):
        # The aids ended that process on the spot.
        death = next(
            (each for each in (seen.death, *seen.child_deaths) if each and each.pid == call.pid), None
        )
        return Verdict(Outcome.GPU_FAULT, Cause("gpu_fault", message=call.error), death)
    own = _by_its_processes(seen)
    if not seen.gpu_error or own.outcome.crashed or own.outcome in (Outcome.KILLED, Outcome.INCOMPLETE):
        return own
    cause = Cause("gpu_fault", message=seen.gpu_error, then=own.cause if own.outcome.failed else None)
    return Verdict(Outcome.GPU_FAULT, cause, own.culprit)


def _by_its_processes(seen: Observation) -> Verdict:
    death = seen.death
    if death is None or (seen.told_to_end and seen.stop in ("interrupted", "harness")):
        own = stopped(seen)
    elif death.signal:
        # A shell or `timeout` passes its child's signal on by raising it again.
        same = last_burst([child for child in seen.child_deaths if child.signal == death.signal])
        relayed = seen.kind == "command" and death.crashed and death.kind != "python"
        own = by_death(seen, same[0] if same and relayed else death)
        if seen.kind != "command":
            return own
    else:
        own = exited(seen, death)
    if own.outcome is Outcome.INCOMPLETE or seen.stop == "memory":
        return own
    loose = unhandled(seen, root_failed=own.outcome is not Outcome.PASS)
    if death and (death.signal or death.early):
        # Only what came before it in the same command line can be the first.
        loose = [each for each in loose if each.judge is None]
    elif loose and not own.outcome.failed and (hidden := _hidden(seen, loose)):
        own = hidden
    elif own.outcome is Outcome.ERROR and seen.kind == "command" and death:
        own = exit_of_a_program(seen, death, loose)
    if child := child_to_blame(seen, loose, own.outcome, own.cause):
        separate = own.outcome.failed and not (own.culprit and own.culprit.signal == child.signal != "")
        return own if own.culprit is child else by_death(seen, child, own.cause if separate else None)
    if own.outcome in (Outcome.HANG, Outcome.ERROR) and (lost := worker_lost(seen, loose, own.outcome)):
        return own._replace(cause=replace(own.cause, after=end_of(seen, lost)))
    return own


def _hidden(seen: Observation, loose: list[Unhandled]) -> Verdict | None:
    """The first failure that the main process never learnt of."""
    top = next((each.top for each in loose if each.top.pid != seen.pid), None)
    if top is None:
        return None
    return by_death(seen, top) if top.signal or top.early else exit_of_a_program(seen, top, loose)
