"""What a person should know of a run, whatever its outcome."""

from itertools import islice

from repro.engine.verdict.endings import Verdict
from repro.engine.verdict.observation import Observation
from repro.engine.verdict.reason import misuse_in_words
from repro.evidence.libraries import clashes
from repro.evidence.programs import is_job
from repro.model import CRASH_BY_SIGNAL, Outcome

NO_PTRACE = (
    "ptrace was not available, so there are no native frames; to get them, set kernel.yama.ptrace_scope "
    "to 0 or 1, add SYS_PTRACE to the container, and run outside any debugger"
)


def warnings_of(seen: Observation, verdict: Verdict) -> list[str]:
    warnings = [*seen.warnings, *dict.fromkeys(line for group in seen.libraries for line in clashes(group))]
    if verdict.outcome is not Outcome.GPU_FAULT and seen.gpu_error:
        warnings.append(f"its work made the GPU fault: {seen.gpu_error}")
    elif verdict.outcome is not Outcome.GPU_FAULT and (
        seen.kernel_log.gpu_reset or seen.kernel_log.gpu_wedged
    ):
        warnings.append("the kernel logged a GPU fault or reset while it ran")
    if seen.damaged_padding:
        warnings.append(
            f"something {misuse_in_words(seen.damaged_padding)}; no guard can name a write so near its block"
        )
    if seen.bypassed:
        warnings.append("a Python ran without the guards of --locate, since LD_PRELOAD was changed")
    if seen.unguarded:
        warnings.append(f"there were too few guards for all the blocks, first at {seen.unguarded}")
    fatal = {*CRASH_BY_SIGNAL, *["SIGKILL"] * (seen.out_of_memory or seen.kind == "command")}
    crashes = [d for d in seen.child_deaths if d.signal in fatal and d is not verdict.culprit]
    warnings += [f"{death.label} (pid {death.pid}) died of {death.signal}" for death in crashes[:3]]
    if verdict.outcome is Outcome.PASS:
        jobs = (
            d
            for d in seen.child_deaths
            if d.kind == "python" and d.status and not d.dismissed and is_job(d.words)
        )
        started = (d for d in jobs if d.lineage and all(each.kind != "python" for each in d.lineage))
        warnings += [f"{d.label} (pid {d.pid}) exited with status {d.status}" for d in islice(started, 3)]
    if verdict.outcome is Outcome.PASS and seen.kind == "command" and not seen.traced:
        warnings.append(
            "ptrace was not available, so behind a pipe only a Python's crash or exception would be seen"
        )
    if seen.told_to_end and seen.traced and verdict.outcome is not Outcome.INCOMPLETE:
        warnings.append("something outside the case told it to end")
    if seen.leftovers:
        warnings.append(
            f"it left {seen.leftovers} process{'es' * (seen.leftovers > 1)} running, which we killed"
        )
    if seen.unkillable:
        warnings.append(
            f"SIGKILL did not end pid {', '.join(map(str, seen.unkillable))}; a driver may be stuck"
        )
    if not seen.traced and verdict.outcome.failed and verdict.outcome is not Outcome.ERROR:
        warnings.append(NO_PTRACE)
    return warnings
