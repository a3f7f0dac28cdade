"""Runs a function in a child forked from the controller, under the same supervisor as a script."""

import faulthandler
import os
import select
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from repro.engine.channel import Request
from repro.engine.controller.connection import Link
from repro.engine.controller.engine import Engine, may_trace, needs_self_report
from repro.engine.controller.requirements import versions_under_test
from repro.engine.verdict.classify import classify
from repro.engine.verdict.observation import Observation
from repro.engine.verdict.result import build_result
from repro.engine.worker import _repro_self_report
from repro.engine.worker._repro_notes import Notes
from repro.machine import linux
from repro.model.case import Case
from repro.model.result import Result

READY_SECONDS = 2


class FunctionRunner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._trace = may_trace(dict(os.environ))
        self._self_report = needs_self_report(sys.prefix)
        self._yama = os.path.exists("/proc/sys/kernel/yama/ptrace_scope")
        self._dying: set[int] = set()

    def run(
        self, case: Case, function: Callable[[Notes], int], read_output: Callable[[], tuple[str, str]]
    ) -> Result:
        """`function` returns an exit status. It keeps our streams; `read_output` reads them back."""
        link, environment = self._engine.link(), self._engine.environment()
        versions = versions_under_test(case, environment)

        def finish(seen: Observation) -> Result:
            verdict = classify(seen)
            if verdict.outcome.failed:
                seen.stdout_tail, seen.stderr_tail = read_output()
                seen.output = seen.stdout_tail + seen.stderr_tail
            return replace(build_result(case, seen, verdict, versions), python=environment.python)

        # Under Yama the child must name its tracer before we hand it over. It closes this pipe once it has.
        ready, child_end = os.pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            _be_child(link, (ready, child_end), case, function)
        os.close(child_end)
        if self._yama:
            poller = select.poll()
            poller.register(ready)
            poller.poll(READY_SECONDS * 1000)
        os.close(ready)
        self._reap()
        self._dying.add(pid)
        request = Request(kind="function", pid=pid, timeout=case.timeout, stall=case.stall, trace=self._trace)
        request.self_report = self._self_report or not str(case.script).isascii()
        return self._engine.supervise(request, finish)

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


def _be_child(link: Link, ready: tuple[int, int], case: Case, function: Callable[[Notes], int]) -> NoReturn:
    status = 1
    try:
        link.forget()
        os.setsid()
        # Its dump would land in the middle of the controller's display.
        faulthandler.disable()
        linux.prctl(linux.PR_SET_PTRACER, link.process.pid)
        for descriptor in ready:
            os.close(descriptor)
        if answer := os.read(link.gate, 4096):
            if report_folder := os.fsdecode(answer.strip()):
                linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
                _repro_self_report.install(report_folder)
            notes = Notes(link.notes)
            notes.read()
            notes.write("started", os.getpid(), case.script)
            status = function(notes)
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
