"""Makes backtraces short enough to read."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from repro.errors import ReproError
from repro.model import Frame, Thread
from repro.model.notebook import as_typed, read_code, split_cell

MOST_FRAMES = 120
LONGEST_CYCLE = 48
IMPORT_MACHINERY = "<frozen importlib"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_HARNESS = (f"{_PACKAGE}/engine/", f"{_PACKAGE}/pytest_plugin/")
_RUNNERS = ("/_pytest/", "/pluggy/", "/IPython/core/interactiveshell.py", "/IPython/core/async_helpers.py")
MOST_SOURCES = 500
_sources: dict[object, list[str]] = {}


def python_frame(file: str, line: int, function: str) -> Frame:
    return Frame("python", function, file, line)


def tidy(frames: list[Frame], pid: int = 0) -> list[Frame]:
    """Drops the harness's frames, folds recursion and adds the source lines. Innermost first."""
    kept: list[Frame] = []
    for frame in frames:
        ours = frame.file.startswith(_HARNESS) or any(part in frame.file for part in _RUNNERS)
        if ours and (frame.function in ("run", "main") or frame.function.startswith("pytest_")):
            break
        importing = frame.file.startswith(IMPORT_MACHINERY)
        if not ours and not (importing and kept and kept[-1].file.startswith(IMPORT_MACHINERY)):
            kept.append(frame)
    kept = fold(kept)
    if len(kept) > MOST_FRAMES:
        half = MOST_FRAMES // 2
        kept[half:-half] = [Frame("fold", f"{len(kept) - 2 * half:,} frames left out")]
    return [_with_text(frame, pid) if frame.kind == "python" else frame for frame in kept]


def _with_text(frame: Frame, pid: int) -> Frame:
    text = "".join(source_lines(frame.file, pid)[frame.line - 1 : frame.line]).rstrip()[:300]
    return replace(frame, text=as_typed(text) if split_cell(frame.file)[1] else text)


def source_lines(file: str, pid: int = 0) -> list[str]:
    """As that process would find the file: it may have another working folder, or be in a container."""
    for path in (f"/proc/{pid}/{'root' if os.path.isabs(file) else 'cwd'}/{file}", file):
        with suppress(OSError, ValueError, ReproError):
            name, cell = split_cell(path)
            info = os.stat(name)
            if (key := (info.st_dev, info.st_ino, info.st_mtime_ns, info.st_size, cell)) not in _sources:
                if len(_sources) >= MOST_SOURCES:
                    _sources.clear()
                _sources[key] = read_code(Path(path)).split("\n")
            return _sources[key]
    return []


def fold(frames: list[Frame]) -> list[Frame]:
    """A fold follows one turn of the cycle. Its `line` is the cycle's length and its `text` the turns."""
    folded, at = [], 0
    while at < len(frames):
        length, turns = _cycle_at(frames, at)
        folded += frames[at : at + length]
        if turns > 1:
            what = "frame above repeats" if length == 1 else f"{length} frames above repeat"
            folded.append(Frame("fold", f"the {what} {turns - 1:,} more times", line=length, text=str(turns)))
        at += length * turns
    return folded


def _cycle_at(frames: list[Frame], at: int) -> tuple[int, int]:
    best = (1, 1)
    for length in range(1, min(LONGEST_CYCLE, (len(frames) - at) // 4) + 1):
        if frames[at] != frames[at + length] or (best[1] > 1 and length % best[0] == 0 and best[1] > 100):
            continue
        cycle, turns = frames[at : at + length], 1
        while frames[at + turns * length : at + (turns + 1) * length] == cycle:
            turns += 1
        if turns >= 4 and length * turns > best[0] * best[1]:
            best = (length, turns)
    return best


def group_alike(threads: list[Thread]) -> list[Thread]:
    """Keeps the first of the threads that stand at one place."""
    groups: dict[object, Thread] = {}
    for thread in threads:
        first = groups.setdefault((tuple(thread.frames), thread.waits_on, thread.faulted), thread)
        first.alike += first is not thread
    return list(groups.values())
