"""Processes, their threads and their frames, as lines of text."""

import re
from collections.abc import Iterator, Sequence

from repro.engine.verdict.rank_words import named
from repro.evidence.symbols import is_system, library_name, short_name
from repro.model import Frame, Process, Thread

BRIEF_FRAMES, BRIEF_THREADS, BRIEF_PROCESSES = 12, 4, 4
_INSTALL_FOLDER = re.compile(r".*(-packages|/lib/python[\d.]+)/")


def processes_lines(processes: Sequence[Process], most: int | None) -> Iterator[str]:
    """Those that have the same backtraces are shown once. Without `most`, all are shown in full."""
    alike, full = dict[object, list[Process]](), most is None
    for process in processes:
        threads = process.threads if full or not process.rank else process.threads[:1]
        backtraces = frozenset((tuple(thread.frames), thread.waits_on) for thread in threads)
        known = any(frames for frames, _ in backtraces)
        alike.setdefault((process.signal, backtraces if known else (process.label, backtraces)), []).append(
            process
        )
    groups = list(alike.values())
    for group in groups[:most]:
        yield ""
        yield from _process_lines(group, full)
    if not full and (hidden := sum(map(len, groups[most:]))):
        yield ""
        yield f"and {hidden} more process{'es' * (hidden > 1)}"


def _process_lines(alike: Sequence[Process], full: bool) -> Iterator[str]:
    process, *others = alike
    address = "" if process.fault_address is None else f" at address {process.fault_address:#x}"
    ranks = sorted(each.rank.number for each in others if each.rank)
    same = named(ranks) if len(ranks) == len(others) > 0 else f"{len(others)} more"
    heading = f"{process.label} (pid {process.pid}{process.host and f' on {process.host}'})"
    yield heading + f", and {same} alike" * bool(others) + (process.signal and f": {process.signal}{address}")
    shown = process.threads if full else process.threads[:BRIEF_THREADS]
    for thread in shown:
        heading = f"  {_thread_name(thread, process)}"
        telling = thread.waits_on and not thread.heartbeat and any(f.kind == "python" for f in thread.frames)
        if full or thread is shown[0] or telling:
            yield heading + (", innermost frame first:" if thread.frames else "")
            yield from frame_lines(thread.frames, full)
        else:
            outermost = [frame for frame in thread.frames if frame.kind == "python"][:1]
            outermost = outermost or [f for f in thread.frames if not is_system(f)][-1:] or thread.frames[-1:]
            yield heading + "".join(f": {_frame(frame, False)}" for frame in outermost)
    if hidden := sum(1 + thread.alike for thread in process.threads[len(shown) :]):
        yield f"  and {hidden} more threads"


def _thread_name(thread: Thread, process: Process) -> str:
    name = "main thread" if thread.tid == process.pid else f"thread {thread.tid or ''} {thread.name}".strip()
    parts = [name + (f" and {thread.alike} alike" if thread.alike else ""), thread.waits_on]
    return ", ".join(
        filter(None, [*parts, "a heartbeat" * thread.heartbeat, "ended the process" * thread.faulted])
    )


def frame_lines(frames: Sequence[Frame], full: bool) -> Iterator[str]:
    """A brief backtrace keeps its top, and the Python frames at both ends of the rest."""
    python = [index for index, frame in enumerate(frames) if frame.kind != "native" and index >= BRIEF_FRAMES]
    skipped = 0
    for index, frame in enumerate(frames):
        if not full and index >= BRIEF_FRAMES and index not in python[:3] + python[-3:]:
            skipped += 1
            continue
        if skipped:
            yield f"    ... {skipped} more"
            skipped = 0
        yield f"    {_frame(frame, full)}"
        if frame.kind == "python" and frame.text:
            yield f"      {frame.text.strip()}"
    if skipped:
        yield f"    ... {skipped} more"


def _frame(frame: Frame, full: bool) -> str:
    if frame.kind == "fold":
        return f"... {frame.function}"
    if frame.kind == "python":
        file = frame.file if full else _INSTALL_FOLDER.sub("", frame.file)
        return f"{file}:{frame.line} in {frame.function}"
    function = frame.function if full else short_name(frame.function)
    library = frame.file.rpartition("/")[2] if full else library_name(frame.file)
    return f"{function or '(no symbol)'} [{library or 'generated code'}]"
