"""A short identity for a failure: the same across runs, paths and neighbouring releases."""

import os
import re
from collections.abc import Sequence

from repro.engine.verdict.reason import reason
from repro.evidence.symbols import is_loader, is_system, library_name, short_name
from repro.model import Cause, Evidence, Frame, Outcome, Result
from repro.secrets import without_credentials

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
_VARYING = [
    (re.compile(r"(?<![\w.])(/[^\s'\":,)]+)+"), "PATH"),
    (re.compile(r"0x[0-9a-fA-F]+|(?<![A-Za-z_\d])\d+(\.\d+)*(e[+-]?\d+)?"), "N"),
    (re.compile(r"\s+"), " "),
]


def telling_frames(evidence: Evidence) -> list[Frame]:
    threads = evidence.processes[0].threads if evidence.processes else []
    return threads[0].frames if threads else []


def signature(result: Result, script: str) -> str | None:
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
    return f"{outcome}{when}{_where(frames, script)}"


def _error(cause: Cause) -> str:
    if cause.kind == "exit_status" and (cause.status or 0) >= 0:
        return f"exited with status {cause.status}" + _steady(cause.message and f": {cause.message}")
    return _steady(reason(cause))


def _steady(text: str) -> str:
    # Signatures go into committed baselines, and a new container has a new name.
    host = os.uname().nodename
    text = re.sub(
        rf"\b({re.escape(host)}|{re.escape(host.partition('.')[0])})\b", "HOST", without_credentials(text)
    )
    for pattern, placeholder in _VARYING:
        text = pattern.sub(placeholder, text)
    return text.partition(". ")[0][:120]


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
    if own and (own[0].kind == "native" or ("-packages/" in own[0].file and own[0].file != script)):
        return f" in {_place(own)}"
    if own:
        return f" at `{_gist(own[0].text)}`"
    python = [frame for frame in frames if frame.kind == "python"]
    return f" in {_place(python or frames)}" if frames else ""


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
