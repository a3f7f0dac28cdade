"""A short identity for a failure: the same across runs, paths and neighbouring releases."""

import os
import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from msgspec.structs import replace

from repro.engine.verdict.reason import reason
from repro.engine.verdict.steady_text import steady
from repro.evidence.symbols import is_loader, is_system, library_name, short_name
from repro.model import NO_CODE, Cause, Evidence, Frame, Outcome, Result
from repro.secrets import scrubbed

OVERFLOW_TURNS = 200
_HEAP_OUTCOMES = (Outcome.SEGFAULT, Outcome.ABORT, Outcome.BUS_ERROR)
_HEAP_MESSAGE = re.compile(
    r"^(\w*(alloc|free|memalign|_chunk|_consolidate)\w*\(\): |double free or corruption"
    r"|corrupted (size|double-linked|top)|Fatal glibc error: malloc|.*malloc\.c:\d+: )",
    re.MULTILINE,
)
_ALLOCATOR = re.compile(
    r"_int_\w+|malloc\w*|unlink_chunk|c?free|calloc|realloc|\w*memalign|tcache_\w+|sysmalloc"
)
_ON_PURPOSE = re.compile("ctypes|libffi|faulthandler|mmap|raise|kill")
# Inductor names a compiled kernel's library after its hash.
_COMPILED = re.compile(r"/c[a-z2-7]{40,}[.\w]*\.(so|py)$")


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
        return f"stack overflow{when} in {min(_place([frame]) for frame in named)}"
    if outcome is Outcome.SEGFAULT and _in_the_interpreter(frames):
        return f"damaged object{when} with {_loaded(evidence)}"
    if any(_COMPILED.search(frame.file) for frame in frames):
        return f"{outcome}{when} in a kernel that torch.compile made{_compiled_from(evidence)}"
    return f"{outcome}{when}{_where(frames, script)}"


def _compiled_from(evidence: Evidence) -> str:
    """The kernel may have failed on a worker thread."""
    for thread in evidence.processes[0].threads:
        python = [frame for frame in thread.frames if frame.kind == "python"]
        callers = dropwhile(lambda frame: not _COMPILED.search(frame.file), python)
        for frame in callers:
            if not (
                _COMPILED.search(frame.file)
                or is_system(frame)
                or re.search("-packages/torch/|^<", frame.file)
            ):
                return f" of {frame.function}"
    return ""


def _error(cause: Cause) -> str:
    if cause.kind == "test_failed":
        return cause.message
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
        if _ALLOCATOR.fullmatch(short_name(frame.function)):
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


def _where(frames: Sequence[Frame], script: str) -> str:
    """The innermost code that is not the system's; failing that, the script's own statement."""
    if any(map(is_loader, [frame for frame in frames if not is_system(frame)][:1])):
        importing = next((frame for frame in frames if frame.kind == "python" and not is_system(frame)), None)
        return " in the dynamic loader" + (f", from {_package(importing.file)}" if importing else "")
    own = [frame for frame in frames if not is_system(frame) and not frame.function.endswith("(inlined)")]
    if own and own[0].kind == "native" and not own[0].file:
        return f" in {_without_a_library(own[0], frames[frames.index(own[0]) + 1 :])}"
    if own and (own[0].kind == "native" or ("-packages/" in own[0].file and own[0].file != script)):
        return f" in {_place(own)}"
    if own:
        return f" at `{_gist(own[0].text)}`"
    python = [frame for frame in frames if frame.kind == "python"]
    return f" in {_place(python or frames)}" if frames else ""


def _without_a_library(top: Frame, callers: Sequence[Frame]) -> str:
    native = [each for each in takewhile(lambda frame: frame.kind != "python", callers) if each.file]
    if any("/numba/" in frame.file for frame in native):
        statement = next((frame.text for frame in callers if frame.kind == "python"), "")
        return f"code that numba generated, at `{_gist(statement)}`"
    what = "a call through a wild pointer" if top.function == NO_CODE else "generated code"
    if not native:
        return what
    same = [each for each in takewhile(lambda frame: frame.file == native[0].file, native) if each.function]
    if library_name(native[0].file).startswith("libc."):
        # Its inner names depend on its debug symbols, and its entry point does not.
        return f"{what} from {_place(same[-1:] or native)}"
    return f"{what}{_where(callers, '')}" if is_system(native[0]) else f"{what} from {_place(same or native)}"


def _gist(statement: str) -> str:
    """What a statement calls, without its target, arguments and comment."""
    call = re.sub(r"^\s*(return |[\w., ]+= )|\s*#.*", "", statement).strip()
    return re.sub(r"\[[^\[\]]*\]", "[]", re.sub(r"\((?:[^()]|\([^()]*\))*\)", "()", call))[:80]


def _place(frames: Sequence[Frame]) -> str:
    top = frames[0]
    if top.kind == "python":
        return f"{top.function} ({_package(top.file)})"
    if top.function:
        return f"{short_name(top.function)} ({library_name(top.file)})"
    place = library_name(top.file) or "generated code"
    # Whether its own entry point shows depends on tail calls, so another library's is steadier.
    named = [frame for frame in frames if frame.function and frame.kind == "native"]
    caller = min(named, key=lambda frame: (is_system(frame), frame.file == top.file), default=None)
    return place + (f" under {short_name(caller.function)}" if caller else "")


def _package(file: str) -> str:
    return file.rpartition("-packages/")[2] if "-packages/" in file else os.path.basename(file)
