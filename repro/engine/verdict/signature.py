"""A short identity for a failure: the same across runs, paths and neighbouring releases."""

import re
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from repro.engine.verdict.place import compiled_from, is_compiled, place, where
from repro.engine.verdict.ranks import signature_of
from repro.engine.verdict.reason import reason
from repro.engine.verdict.steady_text import steady
from repro.evidence.collectives import collective_of
from repro.evidence.symbols import is_allocator, is_system, library_name
from repro.model import Cause, Evidence, Frame, Outcome, Result
from repro.secrets import scrubbed

OVERFLOW_TURNS = 200
_HEAP_OUTCOMES = (Outcome.SEGFAULT, Outcome.ABORT, Outcome.BUS_ERROR)
_HEAP_MESSAGE = re.compile(
    r"^(\w*(alloc|free|memalign|_chunk|_consolidate)\w*\(\): |double free or corruption"
    r"|corrupted (size|double-linked|top)|Fatal glibc error: malloc|.*malloc\.c:\d+: )",
    re.MULTILINE,
)
_ON_PURPOSE = re.compile("ctypes|libffi|faulthandler|mmap|raise|kill")


def telling_frames(evidence: Evidence) -> list[Frame]:
    threads = evidence.processes[0].threads if evidence.processes else []
    return threads[0].frames if threads else []


def signature(result: Result, script: str) -> str | None:
    return scrubbed(_signature(result, script))


def _signature(result: Result, script: str) -> str | None:
    outcome, evidence = result.outcome, result.evidence
    frames = telling_frames(evidence)
    when = "" if result.phase == "run" else f" at {result.phase}"
    if not outcome.failed:
        return None
    if outcome in (Outcome.TIMEOUT, Outcome.INCOMPLETE):
        return str(outcome)
    if result.located or outcome is Outcome.GPU_FAULT:
        return _of_guilty_code(result, script)
    if outcome is Outcome.HANG and (of_ranks := signature_of(result.ranks)):
        return of_ranks
    if outcome is Outcome.ERROR and result.cause:
        bare = result.cause.kind == "exception" and not result.cause.message and result.line_text
        return _error(result.cause) + (f" at `{result.line_text}`" if bare else "")
    if outcome is Outcome.KILLED and result.cause:
        return reason(Cause(result.cause.kind, signal=result.cause.signal))
    if shows_heap_damage(result):
        # Where and when the damage is noticed is chance, so only what was loaded tells such bugs apart.
        return f"heap corruption with {_loaded(evidence)}"
    if outcome is Outcome.SEGFAULT and (cycle := _overflowing_cycle(frames)):
        # Which frame of the cycle hits the limit is chance too.
        named = [frame for frame in cycle if not is_system(frame)] or cycle
        return f"stack overflow{when} in {min(place([frame]) for frame in named)}"
    if outcome is Outcome.SEGFAULT and _in_the_interpreter(frames):
        return f"damaged object{when} with {_loaded(evidence)}"
    if is_compiled(frames):
        function = compiled_from(evidence.processes[0].threads)
        return f"{outcome}{when} in a kernel that torch.compile made{function}"
    if outcome is Outcome.HANG and frames and (collective := collective_of(evidence.processes[0].threads[0])):
        return f"hang{when} in {collective}"
    return f"{outcome}{when}{where(frames, script)}"


def _of_guilty_code(result: Result, script: str) -> str:
    """Without the phase, sizes and lines, which change with the input and with every edit.

    Nor does it have the kind of misuse: which block a parallel loop's overrun meets first is chance.
    """
    processes, call = result.evidence.processes, result.evidence.gpu_call
    misuse = processes[0].misuse if processes and result.outcome.crashed else None
    what = "heap misuse" if misuse else str(result.outcome)
    if result.kernel:
        # torch.compile numbers its kernels in the order in which it makes them.
        what += " in kernel " + re.sub(r"^(triton_.*)_\d+$", r"\1", result.kernel)
    elif call or misuse:
        what += f" in {call.function}" if call else where(telling_frames(result.evidence), script)
    if result.outcome is not Outcome.GPU_FAULT:
        return what
    return f"{what}: {steady(result.evidence.failed_assert) or result.evidence.gpu_error}"


def _error(cause: Cause) -> str:
    if cause.kind == "test_failed":
        return reason(cause)
    if cause.kind == "exit_status" and (cause.status or 0) >= 0:
        return f"exited with status {cause.status}" + steady(cause.message and f": {cause.message}")
    return steady(reason(replace(cause, after=None, child="")))


def _in_the_interpreter(frames: Sequence[Frame]) -> bool:
    """With no library or ctypes between Python code and the fault. Python alone cannot make one."""
    native = list(takewhile(lambda frame: frame.kind == "native", frames))
    ours = all(
        frame.file and is_system(frame) and not _ON_PURPOSE.search(frame.file + frame.function)
        for frame in native
    )
    return ours and any(not library_name(frame.file).startswith("lib") for frame in native)


def shows_damage(result: Result) -> bool:
    """To memory, that was done earlier."""
    in_the_interpreter = _in_the_interpreter(frames := telling_frames(result.evidence))
    damaged_object = (
        result.outcome is Outcome.SEGFAULT and in_the_interpreter and not _overflowing_cycle(frames)
    )
    return damaged_object or shows_heap_damage(result)


def shows_heap_damage(result: Result) -> bool:
    # Damage to an arena's lock shows as a deadlock inside the allocator.
    if result.outcome not in _HEAP_OUTCOMES and not result.proven:
        return False
    if result.outcome is Outcome.ABORT and _HEAP_MESSAGE.search(result.evidence.last_words[-300:]):
        return True
    frames = telling_frames(result.evidence)
    for frame in frames:
        if not library_name(frame.file).startswith("libc."):
            break
        if is_allocator(frame):
            return not _overflowing_cycle(frames)
    return False


def _loaded(evidence: Evidence) -> str:
    names = {library_name(library.path) for library in evidence.libraries}
    known = {"libtorch_cpu.so": "torch", "libintel-ext-pt-cpu.so": "IPEX", "libOpenCL.so": "OpenCL"}
    return ", ".join(label for name, label in known.items() if name in names) or "no known runtime"


def _overflowing_cycle(frames: Sequence[Frame]) -> Sequence[Frame]:
    for index, frame in enumerate(frames[:80]):
        if frame.kind == "fold" and frame.line and int(frame.text) >= OVERFLOW_TURNS:
            cycle = frames[index - frame.line : index]
            # Python calls alone do not use up the machine's stack.
            return cycle if any(member.kind == "native" for member in cycle) else ()
    return ()
