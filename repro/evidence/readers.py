"""Reads processes from throw-away children.

Frames that change while pystack reads them can form a cycle, and it then overflows its own stack.
"""

import os
import pickle
import select
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn, TypeVar

from repro.evidence import backtrace
from repro.machine.linux import forbid_core_file

T = TypeVar("T")
MOST_READERS = 8


def in_children(
    read: Callable[[int], T],
    pids: Iterable[int],
    seconds: int,
    *,
    share: int = 16,
    while_waiting: Callable[[], None] = lambda: None,
) -> dict[int, T]:
    """Each child takes up to `share` processes. One that ends its reader, or takes too long, is left out."""
    waiting, found = list(pids), {}
    running: dict[int, tuple[int, int, list[int]]] = {}
    if waiting:
        backtrace.load()
    while waiting or running:
        while waiting and len(running) < min(len(os.sched_getaffinity(0)), MOST_READERS):
            batch, waiting = waiting[:share], waiting[share:]
            # A pipe for the answers could fill, and keep the reader, and whatever it holds, waiting for us.
            answers, (ended, child_end) = os.memfd_create("repro-answers"), os.pipe()
            if (child := os.fork()) == 0:
                _serve(read, batch, seconds, answers)
            os.close(child_end)
            running[ended] = child, answers, batch
        poller = select.poll()
        for ended in running:
            poller.register(ended)
        for ended, _ in poller.poll(5):
            child, answers, batch = running.pop(ended)
            os.close(ended)
            with suppress(ChildProcessError):
                os.waitpid(child, 0)
            with open(answers, "rb") as file, suppress(EOFError, pickle.UnpicklingError):
                file.seek(0)
                while batch:
                    pid = batch.pop(0)
                    found[pid] = pickle.load(file)
            waiting += batch
        while_waiting()
    return found


def _serve(read: Callable[[int], object], pids: list[int], seconds: int, answers: int) -> NoReturn:
    try:
        # Ctrl-Z must not reach a reader that holds a process.
        os.setsid()
        forbid_core_file(0)
        for number in (signal.SIGALRM, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS):
            signal.signal(number, signal.SIG_DFL)
        for pid in pids:
            signal.alarm(seconds)
            os.write(answers, pickle.dumps(read(pid)))
    finally:
        os._exit(0)
