"""One pytest process's session, shared by cases and forked tests."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import pytest

from repro.disk import encode
from repro.engine.controller.connection import request_backtraces
from repro.environments.choice import EnvironmentChoice
from repro.environments.options import FETCH_ONLY, OPTIONS
from repro.errors import Interrupted, ReproError
from repro.model import Case, Process, Result
from repro.observer import Observer
from repro.pytest_plugin.registry import registered
from repro.pytest_plugin.summary import Summary, WorkerEnd
from repro.pytest_plugin.workers import open_journal, orders_of, results_folder
from repro.reports.text import describe, describe_processes, notice, printable
from repro.session import Session

NAME = "repro-state"


class PluginState(Observer):
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        options = (option for option in OPTIONS if option is not FETCH_ONLY)
        choice = EnvironmentChoice.of(
            {each.keyword: config.getoption(f"--repro-{each.name}") for each in options}
        )
        self._session = Session(choice, self, results_folder(config))
        self._session.shares_gpus_with = (orders_of(config) or {}).get("id")
        self._session.locate = "never" if config.getoption("repro_no_locate") else "failures"
        self._cases: list[Result] = []
        self._handlers: dict[signal.Signals, Any] = {}

    @classmethod
    def of(cls, config: pytest.Config) -> "PluginState":
        return registered(config, NAME, lambda: cls(config))

    @contextmanager
    def supervising(self) -> Iterator[Session]:
        """While a child runs, SIGTERM saves its backtraces. A fault of the set-up ends the run, once."""
        self._handle(signal.SIGTERM, Interrupted.on_signal)
        try:
            if self._session.journal is None:
                self._session.store_in(open_journal(self.config))
                self._handle(signal.SIGUSR1, lambda *_: request_backtraces(self._print_backtraces))
            yield self._session
        except ReproError as error:
            pytest.exit(f"repro: {error}", pytest.ExitCode.INTERRUPTED)
        finally:
            self.restore_signals(signal.SIGTERM)

    def place(self, cases: list[Case]) -> list[Case]:
        return self._session.place(cases)

    def note(self, text: str) -> None:
        if reporter := self.config.pluginmanager.get_plugin("terminalreporter"):
            with self._uncaptured():
                reporter.write_line(f"repro: {printable(text)}")

    def stalled(self, result: Result) -> None:
        self._print(notice(result))

    def interrupted(self, result: Result) -> None:
        self._print(f"{result.case}: {describe(result)}")

    def attach(self, report: pytest.TestReport, result: Result, *, is_case: bool) -> None:
        """As text, so that it travels with the report from an xdist worker."""
        assert self._session.journal
        if is_case:
            self._cases.append(result)
        folder = str(self._session.journal.folder)
        vars(report).update(repro_result=encode(result).decode(), repro_folder=folder, repro_is_case=is_case)

    def restore_signals(self, *numbers: signal.Signals) -> None:
        for number in numbers or list(self._handlers):
            if number in self._handlers:
                signal.signal(number, self._handlers.pop(number) or signal.SIG_DFL)

    def _handle(self, number: signal.Signals, handler: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            self._handlers[number] = signal.signal(number, handler)

    def _print_backtraces(self, processes: list[Process]) -> None:
        self._print(describe_processes(processes))

    def _print(self, text: str) -> None:
        with self._uncaptured():
            print(f"\n{text}", file=sys.stderr, flush=True)

    def _uncaptured(self) -> AbstractContextManager[None]:
        capture = self.config.pluginmanager.getplugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    def check_devices(self) -> None:
        """After the last case: the device queries that the run needs."""
        if not (self._cases and (journal := self._session.journal)):
            return
        with self.supervising() as session:
            end = encode(WorkerEnd(str(journal.folder), journal.info, session.check_devices(self._cases)))
        if orders_of(self.config):
            vars(self.config)["workeroutput"]["repro"] = end
        else:
            Summary.of(self.config).add_end(end)

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self.restore_signals()
        self._session.close(finished=exitstatus != pytest.ExitCode.INTERRUPTED)


def add_properties(properties: list[tuple[str, object]], result: Result) -> None:
    """For the JUnit file."""
    facts = {
        "outcome": result.outcome,
        "signature": result.signature,
        "line": result.line,
        "file": result.file or None,
        "kernel": result.kernel or None,
        "device": result.device or None,
    }
    properties += [(f"repro.{name}", str(value)) for name, value in facts.items() if value is not None]
