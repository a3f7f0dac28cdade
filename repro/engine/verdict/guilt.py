"""Whether a failure stands at its cause or only where it surfaced, and what the guilty code did."""

import re
from itertools import dropwhile

from msgspec.structs import replace

from repro.engine.verdict.last_words import device_assert
from repro.engine.verdict.line import own_frame, stand_at
from repro.engine.verdict.observation import Observation
from repro.engine.verdict.reason import misuse_in_words, reason
from repro.engine.verdict.signature import shows_damage, telling_frames
from repro.evidence.heap import AIDS
from repro.evidence.symbols import is_gpu_driver, is_system, short_name
from repro.model import Frame, GpuCall, Outcome, Process, Result, Thread

_LOST = re.compile(
    r"DEVICE_LOST|0x70000001|1879048193|OUT_OF_RESOURCES|INVALID_COMMAND_QUEUE|EXEC_STATUS_ERROR"
)
# Threads that work only while their caller waits. Any other may have been started by a line long past.
_HELPERS = re.compile(r"/lib[gi]?omp|/libtbb|blas_thread_server|pthreadpool|/workqueue|autograd::Engine")
_BACKWARD = re.compile(r"(\w+Backward\d*)::apply")


def add_guilt(result: Result, seen: Observation) -> None:
    """For a failure whose processes are ranked. It may move the line, and adds to the cause."""
    evidence, said = result.evidence, []
    call = evidence.gpu_call = _guilty_call(result, seen)
    misuse = evidence.processes[0].misuse if evidence.processes and result.outcome.crashed else None
    result.located = bool(call or misuse)
    result.surfaced = not result.located and _may_have_surfaced(result, seen)
    evidence.gpu_error = next((each.error for each in seen.gpu_calls if each.error), seen.gpu_error)
    asserted = device_assert(seen.output if evidence.gpu_error else "")
    evidence.failed_assert = asserted.condition
    # An assert in a lambda does not say which kernel it is part of.
    result.kernel = short_name(call.kernel if call else "") or re.sub(
        r".*\b(operator|lambda|unknown)\b.*", "", short_name(asserted.function)
    )
    said += [misuse_in_words(misuse)] if misuse else []
    said += [f"`{asserted.condition}` failed"] if asserted.condition else []
    said += [f"in kernel {result.kernel}"] if result.kernel else [f"in {call.function}"] if call else []
    said += [f"which was recorded at {call.recorded}"] if call and call.recorded else []
    if result.located:
        said += _stand_at_the_cause(result, call, seen.script)
    if result.cause and said:
        result.cause = replace(result.cause, message=", ".join(filter(None, [result.cause.message, *said])))
        result.reason = reason(result.cause)


def _may_have_surfaced(result: Result, seen: Observation) -> bool:
    if result.outcome is Outcome.GPU_FAULT or (result.outcome.crashed and seen.gpu_error):
        return True
    if result.outcome is Outcome.ERROR and result.cause:
        # OpenCL, and Intel's older drivers, cannot be asked afterwards whether the GPU was lost.
        loaded = any(library.runtime in ("OpenCL", "Level Zero") for library in result.evidence.libraries)
        return loaded and bool(_LOST.search(result.cause.message))
    frames = telling_frames(result.evidence)
    if result.outcome.crashed and "from GPU" in result.evidence.last_words:
        # Intel's driver aborts on a thread of its own when a kernel has faulted.
        return True
    in_a_driver = any(frame.kind == "native" and is_gpu_driver(frame.file) for frame in frames)
    # A collective's kernel only waits for the other ranks.
    in_a_driver &= not any(group.collective for group in result.ranks[:1])
    return shows_damage(result) or (result.outcome is Outcome.HANG and in_a_driver)


def _guilty_call(result: Result, seen: Observation) -> GpuCall | None:
    """The call that failed, or during which the case crashed or hung, if no other can be to blame."""
    processes, calls = result.evidence.processes, seen.gpu_calls
    if failed := [call for call in calls if call.error]:
        calls = [call for call in calls if call.pid == failed[0].pid]
    elif result.outcome.crashed and processes and processes[0].threads:
        thread = processes[0].threads[0]
        # A thread with Python code of its own is not working for another's call.
        calls = [call for call in calls if call.pid == processes[0].pid and thread.faulted]
        calls = [call for call in calls if call.tid == thread.tid or _works_for_a_driver(thread)]
    elif result.outcome is Outcome.HANG:
        alive, silent = (
            {each.pid for each in processes if not each.signal},
            result.evidence.silent_seconds or 0,
        )
        # A collective only waits for the other ranks.
        calls = [c for c in calls if c.pid in alive and c.seconds >= silent / 2 and "nccl" not in c.kernel]
    else:
        return None
    nodes = [call for call in calls if call.function == "a graph's node"]
    launches = [call for call in calls if call not in nodes]
    if len(launches) != 1:
        return None
    if len(nodes) == 1 and launches[0].function.startswith("cuGraph"):
        return replace(launches[0], kernel=nodes[0].kernel, recorded=nodes[0].recorded)
    return launches[0]


def _works_for_a_driver(thread: Thread) -> bool:
    return not _has_python(thread) and any(is_gpu_driver(frame.file) for frame in thread.frames)


def _has_python(thread: Thread) -> bool:
    return any(frame.kind == "python" for frame in thread.frames)


def _stand_at_the_cause(result: Result, call: GpuCall | None, script: str) -> list[str]:
    """Puts the guilty thread first and takes the line from it. Returns what more there is to say."""
    processes = result.evidence.processes
    processes.sort(key=lambda process: call is not None and process.pid != call.pid)
    stand_at(result, None, script)
    process = next(
        (each for each in processes[:1] if each.threads and (not call or each.pid == call.pid)), None
    )
    if process is None:
        return []
    threads = process.threads
    callers = [each for each in threads if call and each.tid == call.tid]
    # Without ptrace, a thread that has no Python frames is not listed.
    caller = next(iter(callers or [each for each in threads if each.faulted]), Thread(tid=0))
    if not result.outcome.crashed:
        threads.sort(key=lambda thread: thread is not caller)
    if call and call.error:
        # The signal and the frames above the call are those of our own abort.
        process.signal, caller.faulted = "", False
        caller.frames = list(dropwhile(lambda f: f.kind == "native" and _is_ours(f), caller.frames))
    for thread in threads:
        thread.frames = [frame for frame in thread.frames if AIDS not in frame.file]
    nodes = (found[1] for frame in caller.frames if (found := _BACKWARD.search(frame.function)))
    stand_at(result, own_frame(_on_behalf_of(caller, process), script), script)
    return [f"during {node}" for node in list(nodes)[:1]]


def _is_ours(frame: Frame) -> bool:
    return is_system(frame) or AIDS in frame.file or "/libcupti" in frame.file


def _on_behalf_of(thread: Thread, process: Process) -> list[Frame]:
    """Its frames; for a library's worker, those of the one Python thread that is in that library too."""
    if _has_python(thread):
        return thread.frames

    def libraries(each: Thread) -> set[str]:
        native = {frame.file for frame in each.frames if frame.kind == "native" and not is_system(frame)}
        return native - {""}

    def waits_for_it(other: Thread) -> bool:
        if not libraries(thread):
            # Without ptrace there are no native frames.
            return "/torch/autograd/" in other.frames[0].file
        # Generated code hides its callers, so such a thread may be in any library.
        together = libraries(thread) & libraries(other) or not other.frames[0].file
        return bool(together) and any(_HELPERS.search(each.file + each.function) for each in thread.frames)

    callers = [other for other in process.threads if _has_python(other) and waits_for_it(other)]
    return callers[0].frames if len(callers) == 1 else []
