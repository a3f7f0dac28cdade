"""In a test's own process: sends what pytest would report to the parent, as it happens."""

import math
import os
import pickle
import sys
import time
import warnings
from collections.abc import Generator
from types import SimpleNamespace
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from repro.engine.verdict.endings import SKIP_STATUS
from repro.engine.worker._repro_notes import Notes
from repro.engine.worker._repro_script import note_exception


class Relay:
    """Registered before the fork, which keeps that work out of every child. Idle until `run`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._notes: Notes | None = None
        self._sink = ""
        self._pid = 0
        # Reports are sent while a test's mocks, fake clock or fake file system are in force.
        self._real = SimpleNamespace(**vars(os), dumps=pickle.dumps, monotonic=time.monotonic)
        self._error: BaseException | None = None
        self.limit_outside_timer = math.inf

    def run(self, item: pytest.Item, notes: Notes, sink: str) -> int:
        """Returns the status that a case would exit with."""
        reports = []
        self._notes, self._sink, self._pid = notes, sink, os.getpid()
        self._silence("pytest_runtest_logreport")
        self._silence("pytest_exception_interact")
        self._forward_xfails(item)
        # Fixtures that the parent set up are the parent's to tear down.
        for finalizers, _ in item.session._setupstate.stack.values():
            finalizers.clear()
        with warnings.catch_warnings(record=True) as caught:
            try:
                reports = runtestprotocol(item, log=True, nextitem=None)
            except pytest.exit.Exception as stop:
                self._send("exit", stop.msg, stop.returncode)
            except KeyboardInterrupt:
                self._send("exit", "KeyboardInterrupt in a forked test", None)
        for warning in caught:
            kind, place = warning.category, (warning.filename, warning.lineno)
            self._send("warning", str(warning.message), kind.__module__, kind.__name__, *place)
        if self._error:
            note_exception(notes, self._error)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        skipped = any(report.skipped and not hasattr(report, "wasxfail") for report in reports)
        return SKIP_STATUS if skipped else 0

    def _silence(self, hook: str) -> None:
        for implementation in getattr(self._config.hook, hook).get_hookimpls():
            if implementation.plugin is not self and not (
                implementation.wrapper or implementation.hookwrapper
            ):
                implementation.function = _nothing

    def _send(self, *message: object) -> None:
        real = self._real
        # A process that the test forked may run on through the rest of the test.
        if real.getpid() == self._pid:
            # Opened anew each time, since the test may close descriptors.
            sink = real.open(self._sink, real.O_WRONLY | real.O_APPEND)
            real.write(sink, real.dumps(message))
            real.close(sink)

    def _forward_xfails(self, item: pytest.Item) -> None:
        """The parent judges a crash, so it must know of markers that the test adds as it runs."""
        add_marker = item.add_marker

        def adding(marker: str | pytest.MarkDecorator, append: bool = True) -> None:
            add_marker(marker, append)
            added = item.own_markers[-1 if append else 0]
            if added.name == "xfail":
                self._send("xfail", _plain(added.args), _plain(added.kwargs))

        vars(item)["add_marker"] = adding

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._notes:
            config = self._config
            data = config.hook.pytest_report_to_serializable(config=config, report=report)
            self._send("report", _plain(data))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._notes and call.excinfo and (report.failed or hasattr(report, "wasxfail")):
            self._error = self._error or call.excinfo.value
        return report

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool | None:
        return self._set_timer(settings.timeout)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> bool | None:
        return self._set_timer(self.limit_outside_timer)

    def attach(self, notes: Notes) -> None:
        self._notes = notes

    def _set_timer(self, seconds: float) -> bool | None:
        if self._notes is None:
            return None
        self._notes.write("timer", float(seconds), self._real.monotonic())
        return True


def _nothing(*_: object) -> None:
    pass


def _plain(value: Any) -> Any:
    """The parent must not import a test's classes to read its report."""
    kind = type(value)
    if kind in (str, int, float, bool, bytes, type(None)):
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return str(value)
