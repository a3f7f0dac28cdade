"""Where a thread stands, in words that do not change with addresses, paths or edits."""

import os
import re
from collections.abc import Sequence
from itertools import dropwhile, islice, takewhile

from repro.evidence.symbols import is_loader, is_system, library_name, short_name
from repro.model import NO_CODE, Frame, Thread

# Inductor names a compiled kernel's library after its hash.
_COMPILED = re.compile(r"/c[a-z2-7]{40,}[.\w]*\.(so|py)$")
_OF_TORCH = re.compile("-packages/torch/|^<")


def is_compiled(frames: Sequence[Frame]) -> bool:
    """Not if it is in a library that the compiled code has called."""
    own = (
        frame
        for frame in frames
        if not (is_system(frame) or re.match("lib[gi]?omp", library_name(frame.file)))
    )
    return any(_COMPILED.search(frame.file) for frame in islice(own, 1))


def compiled_from(threads: Sequence[Thread]) -> str:
    """The kernel may have failed on a worker thread."""
    for thread in threads:
        python = [frame for frame in thread.frames if frame.kind == "python"]
        for frame in dropwhile(lambda frame: not _COMPILED.search(frame.file), python):
            if not (_COMPILED.search(frame.file) or _OF_TORCH.search(frame.file) or is_system(frame)):
                return f" of {frame.function}"
    return ""


def where(frames: Sequence[Frame], script: str) -> str:
    """The innermost code that is not the system's; failing that, the script's own statement."""
    if any(map(is_loader, [frame for frame in frames if not is_system(frame)][:1])):
        importing = next((frame for frame in frames if frame.kind == "python" and not is_system(frame)), None)
        return " in the dynamic loader" + (f", from {_package(importing.file)}" if importing else "")
    own = [frame for frame in frames if not is_system(frame) and not frame.function.endswith("(inlined)")]
    if own and own[0].kind == "native" and not own[0].file:
        return f" in {_without_a_library(own[0], frames[frames.index(own[0]) + 1 :])}"
    if own and (own[0].kind == "native" or ("-packages/" in own[0].file and own[0].file != script)):
        return f" in {place(own)}"
    if own:
        return f" at `{_gist(own[0].text)}`"
    python = [frame for frame in frames if frame.kind == "python"]
    return f" in {place(python or frames)}" if frames else ""


def _without_a_library(top: Frame, callers: Sequence[Frame]) -> str:
    native = [each for each in takewhile(lambda frame: frame.kind != "python", callers) if each.file]
    if any("/numba/" in frame.file for frame in native):
        statement = next((frame.text for frame in callers if frame.kind == "python"), "")
        return f"code that numba generated, at `{_gist(statement)}`"
    if top.function == NO_CODE and (entry := _entry_point(native)):
        return f"a call through a wild pointer from {place([entry])}"
    what = "a call through a wild pointer" if top.function == NO_CODE else "generated code"
    if not native:
        return what
    same = [each for each in takewhile(lambda frame: frame.file == native[0].file, native) if each.function]
    if library_name(native[0].file).startswith("libc."):
        # Its inner names depend on its debug symbols, and its entry point does not.
        return f"{what} from {place(same[-1:] or native)}"
    return f"{what}{where(callers, '')}" if is_system(native[0]) else f"{what} from {place(same or native)}"


def _entry_point(native: Sequence[Frame]) -> Frame | None:
    """Of the library that made a wild call. Which of its inner functions did changes with every compiler."""
    named = [frame for frame in native if frame.function and not is_system(frame)]
    inside = list(takewhile(lambda frame: frame.file == named[0].file, named))
    return inside[-1] if inside and not library_name(native[0].file).startswith("libc.") else None


def _gist(statement: str) -> str:
    """What a statement calls, without its target, arguments and comment."""
    call = re.sub(r"^\s*(return |[\w., ]+= )|\s*#.*", "", statement).strip()
    return re.sub(r"\[[^\[\]]*\]", "[]", re.sub(r"\((?:[^()]|\([^()]*\))*\)", "()", call))[:80]


def place(frames: Sequence[Frame]) -> str:
    top = frames[0]
    if top.kind == "python":
        return f"{top.function} ({_package(top.file)})"
    if top.function:
        return f"{short_name(top.function)} ({library_name(top.file)})"
    library = library_name(top.file) or "generated code"
    # Whether its own entry point shows depends on tail calls, so another library's is steadier.
    named = [frame for frame in frames if frame.function and frame.kind == "native"]
    caller = min(named, key=lambda frame: (is_system(frame), frame.file == top.file), default=None)
    return library + (f" under {short_name(caller.function)}" if caller else "")


def _package(file: str) -> str:
    return file.rpartition("-packages/")[2] if "-packages/" in file else os.path.basename(file)
