"""Tells the threads that only keep time, or watch others, from those that do a job's work."""

import os
import re
import signal
from collections.abc import Mapping, Sequence

from repro.evidence.collectives import (
    collective_of,
    joins_a_thread,
    main_thread,
    own_calls,
    waits_for_a_batch,
    waits_for_children,
)
from repro.evidence.frames import source_lines
from repro.evidence.loops import Effect, Loop, loop_at
from repro.evidence.programs import is_subshell, kind_of, shell_source
from repro.evidence.ranks import above
from repro.evidence.symbols import is_own, is_system
from repro.evidence.waits import wait_of
from repro.machine import procfs
from repro.model import Frame, Process, Thread

_TORCHRUN = "/torch/distributed/elastic/agent/"
LONGEST_NAP = 300
"""A wait with a longer time limit is as good as endless."""
_SHELL_POLL = re.compile(r"\bwhile +(kill -0|ps -p)")
_MONITORS = re.compile(r"(nvidia|xpu|rocm|amd)-smi|intel_gpu_top|(vm|io|mp|pid|d)stat|top|watch|sar")


def mark_heartbeats(processes: Sequence[Process]) -> None:
    by_pid = {process.pid: process for process in processes}
    children: dict[int, list[Process]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process)
    # These processes, and all that they start.
    watchers = {each.pid for each in processes if _is_watcher(each, by_pid, children)}
    for process in processes:
        main = main_thread(process)
        others = [each for each in process.threads if each is not main and _python(each)]
        for thread in others:
            thread.heartbeat = _is_heartbeat(thread, process)
            watchers.update(procfs.children(process.pid, thread.tid) if thread.heartbeat else ())
        if others or process.pid in children:
            main.heartbeat = any(loop.pauses and loop.polls for loop in _loops(main, process, main=True))
            main.heartbeat |= _is_polling_shell(process, children.get(process.pid, ()))
    for process in processes:
        watching = (
            any(each.pid in watchers for each in (process, *above(process, by_pid))) and not process.rank
        )
        for thread in process.threads if watching or is_torchrun(process) else ():
            thread.heartbeat = True


def is_torchrun(process: Process) -> bool:
    frames = own_calls(main_thread(process))
    return any(_TORCHRUN in frame.file for frame in frames)


def is_timer(thread: Thread) -> bool:
    """One that has yet to fire."""
    return any("self.finished.wait(" in frame.text and is_system(frame) for frame in thread.frames)


def _python(thread: Thread) -> list[Frame]:
    return [frame for frame in own_calls(thread) if frame.kind == "python"]


def _loops(thread: Thread, process: Process, *, main: bool = False) -> list[Loop]:
    """A main thread may be many libraries deep, and those are not all parsed."""
    frames = [frame for frame in _python(thread) if not is_system(frame)]
    return [_loop(each, process.pid) for at, each in enumerate(frames) if not main or at < 2 or is_own(each)]


def _loop(frame: Frame, pid: int) -> Loop:
    if not frame.text:
        return Loop(effect=Effect.WAKES)
    return loop_at("\n".join(source_lines(frame.file, pid)), os.path.dirname(frame.file), frame.line)


def _is_heartbeat(thread: Thread, process: Process) -> bool:
    """It pauses in a loop, and does nothing that could end the main thread's wait."""
    frames, main = _python(thread), main_thread(process)
    for_others = bool(collective_of(main)) or waits_for_a_batch(main)
    if is_timer(thread):
        # What it will call cannot be seen, so it may be what an event or a queue is waiting for.
        return for_others or (main.wait == "lock" and not any(map(is_system, _python(main)[:1])))
    loops = _loops(thread, process)
    if for_others or not any(loop.pauses for loop in loops):
        return any(loop.pauses for loop in loops)
    # A pool, or native code, hands on whatever its thread has done.
    pooled = any("/concurrent/" in frame.file or frame.file.endswith("/pool.py") for frame in frames)
    if pooled or not frames[-1].file.endswith("/threading.py"):
        return False
    effect, soon = max(loop.effect for loop in loops), wait_of(process.pid, process.pid).seconds < LONGEST_NAP
    if main.wait == "sleep" and soon and any(loop.has_a_flag for loop in loops):
        # The main thread only times its work.
        return False
    awaited = any(joins_a_thread(each) for each in process.threads if each is not thread)
    if main.wait in ("lock", "gil", "child", "file_lock", "other"):
        harmless, may_end = Effect.SENDS, not awaited
    else:
        harmless, may_end = Effect.SHARES if main.wait == "descriptor" and not soon else Effect.NONE, False
    return effect <= harmless and (may_end or any(loop.pauses and loop.endless for loop in loops))


def _is_sleep(pid: int) -> bool:
    return procfs.read(pid, "comm") == "sleep\n"


def _in_the_background(pid: int, shell: int) -> bool:
    """A shell has what it starts with `&` ignore SIGQUIT."""
    return signal.SIGQUIT in procfs.signals(pid, "SigIgn") - procfs.signals(shell, "SigIgn")


def _is_polling_shell(process: Process, children: Sequence[Process]) -> bool:
    sleeps = len(children) > 1 and any(_is_sleep(each.pid) for each in children)
    return sleeps and kind_of(process.pid) == "shell" and bool(_SHELL_POLL.search(shell_source(process.pid)))


def _is_watcher(
    process: Process, by_pid: Mapping[int, Process], children: Mapping[int, list[Process]]
) -> bool:
    """A process that runs beside the job, and goes on until it is told to stop."""
    parent = by_pid.get(process.parent)
    if parent is None or process.rank:
        return False
    siblings, above_it = (
        [each.pid for each in children[parent.pid] if each is not process],
        main_thread(parent),
    )
    if kind_of(parent.pid) == "shell":
        in_front = (pid for pid in siblings if not _in_the_background(pid, parent.pid) and not _is_sleep(pid))
        beside = _in_the_background(process.pid, parent.pid) and any(in_front)
    else:
        # A parent that sleeps may be timing it.
        beside = above_it.wait != "sleep" and bool(siblings or not waits_for_children(above_it))
    if not beside:
        return False
    if is_subshell(process.pid):
        return all(_is_sleep(each.pid) for each in children.get(process.pid, ()))
    if _MONITORS.fullmatch(procfs.read(process.pid, "comm").strip()):
        return True
    loops = _loops(main_thread(process), process, main=True)
    endless = any(loop.pauses and loop.endless for loop in loops)
    return endless and not any(loop.effect for loop in loops) and process.pid not in children
