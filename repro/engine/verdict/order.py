"""The order in which to show processes and threads: the most telling first."""

from collections.abc import Sequence

from repro.engine.verdict.line import own_frame
from repro.evidence.collectives import (
    is_idle,
    is_loader_worker,
    joins_a_thread,
    main_thread,
    own_calls,
    waits_for_a_batch,
    waits_for_children,
)
from repro.evidence.frames import group_alike
from repro.evidence.ranks import above
from repro.evidence.symbols import is_system
from repro.model import Process, Thread


def in_order(processes: list[Process], script: str, culprit: int | None) -> list[Process]:
    for process in processes:
        # Whatever else a rank's threads do, the others wait for its main thread.
        leads = process.rank and not process.signal and not joins_a_thread(main_thread(process))
        threads = sorted(
            process.threads,
            key=lambda each: (
                not (leads and each.tid == process.pid),
                _key(each, script),
                each.tid != process.pid,
            ),
        )
        process.threads = group_alike(threads)
    ordered = sorted(
        processes,
        key=lambda p: (
            p.pid != culprit,
            bool(p.signal),
            _key(p.threads[0], script) if p.threads else (True,),
        ),
    )
    worker = awaited(ordered[0], ordered) if ordered and culprit is None else None
    return sorted(ordered, key=lambda process: process is not worker)


def _key(thread: Thread, script: str) -> tuple[bool, ...]:
    """Low for a thread that faulted, or that is stuck in a library on the script's behalf."""
    python = [frame for frame in thread.frames if frame.kind == "python"]
    innermost = next((frame for frame in thread.frames if not is_system(frame)), None)
    return (
        not thread.faulted,
        not python and thread.wait != "spinning",
        thread.heartbeat,
        thread.wait == "child" or joins_a_thread(thread),
        not own_frame(own_calls(thread), script),
        thread.wait == "gil",
        innermost is None or innermost.kind != "native",
    )


def awaited(process: Process, processes: Sequence[Process]) -> Process | None:
    """The worker that a living process waits for, or the one that this waits for in its turn."""
    if process.signal or not (process.threads and waits_for_children(thread := process.threads[0])):
        return None
    by_pid = {each.pid: each for each in processes}
    busy = [
        each
        for each in processes
        if each.threads
        and not (each.signal or is_idle(each))
        and any(p is process for p in above(each, by_pid))
    ]
    if waits_for_a_batch(thread):
        busy = list(filter(is_loader_worker, busy))
    worker = min(busy, key=lambda each: _key(each.threads[0], ""), default=None)
    return worker and (awaited(worker, processes) or worker)
