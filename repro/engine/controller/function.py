"""Forks the controller to run a function, under the same supervisor as a script."""

import faulthandler
import os
import select
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from repro.engine.channel import Request, pass_gate
from repro.engine.controller.connection import Connection
from repro.engine.controller.request import could_use_a_gpu, may_trace, needs_self_report
from repro.engine.worker import _repro_gpus, _repro_self_report
from repro.engine.worker._repro_notes import Notes
from repro.machine import linux
from repro.model import Limits

READY_SECONDS = 2


class Function(NamedTuple):
    file: str
    call: Callable[[Notes], int]
    """Returns an exit status."""
    read_output: Callable[[], tuple[str, str]]
    """The child keeps our streams. This reads back what it wrote to them."""


class Forker:
    def __init__(self) -> None:
        self._trace = may_trace(dict(os.environ))
        self._self_report = needs_self_report(sys.prefix)
        self._gpu = could_use_a_gpu(os.environ)
        self._yama = os.path.exists("/proc/sys/kernel/yama/ptrace_scope")
        self._dying: set[int] = set()

    def fork(self, function: Function, limits: Limits, connection: Connection) -> Request:
        """The child waits at the gate until the supervisor has this request."""
        # Under Yama the child must name its tracer before we hand it over. It closes this pipe once it has.
        ready, child_end = os.pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            if limits.stall:
                os.environ["PYTHONUNBUFFERED"] = "1"
            _be_child(connection, (ready, child_end), function)
        os.close(child_end)
        if self._yama:
            poller = select.poll()
            poller.register(ready)
            poller.poll(READY_SECONDS * 1000)
        os.close(ready)
        self._reap()
        self._dying.add(pid)
        self_report = self._self_report or not function.file.isascii()
        return Request(
            kind="function",
            pid=pid,
            limits=limits,
            trace=self._trace,
            self_report=self_report,
            wants_mailbox=self._gpu,
        )

    def _reap(self) -> None:
        for pid in list(self._dying):
            with suppress(ChildProcessError):
                if os.waitpid(pid, os.WNOHANG)[0] == 0:
                    continue
            self._dying.remove(pid)


def _kill_descendants() -> None:
    """Without ptrace the supervisor loses sight of them when we end."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def _be_child(connection: Connection, ready: tuple[int, int], function: Function) -> NoReturn:
    status = 1
    try:
        connection.forget()
        os.setsid()
        # Its dump would land in the middle of the controller's display.
        faulthandler.disable()
        linux.prctl(linux.PR_SET_PTRACER, connection.process.pid)
        for descriptor in ready:
            os.close(descriptor)
        if folders := pass_gate(connection.gate):
            report_folder, mailbox = folders
            if report_folder:
                linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
                _repro_self_report.install(report_folder)
            notes = Notes(connection.notes)
            notes.read()
            notes.write("started", os.getpid(), function.file)
            status = function.call(notes)
            if mailbox:
                _repro_gpus.report(mailbox)
            notes.write("exited", status, "", [])
            notes.write("finalizing")
            if report_folder:
                _kill_descendants()
            # With its ports and locks given up, the next test need not wait for this process to go.
            if os.stat("/proc/self/task").st_nlink == 3:
                os.closerange(0, 1 << 20)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
