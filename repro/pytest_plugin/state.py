"""One pytest process's engine and journal, shared by cases and forked tests."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import pytest

from repro.disk import encode
from repro.engine.controller.connection import request_backtraces
from repro.engine.controller.engine import Engine
from repro.errors import Interrupted, ReproError
from repro.model.evidence import Process
from repro.model.result import Result
from repro.pytest_plugin.environment import target_from
from repro.pytest_plugin.registry import registered
from repro.pytest_plugin.summary import Closing, Machine
from repro.pytest_plugin.workers import open_journal, orders_of
from repro.reports.text import describe, describe_processes
from repro.session import Runner
from repro.store.runs import Journal

NAME = "repro-session"


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self._engine = Engine()
        self._journal: Journal | None = None
        self._cases: list[Result] = []
        self._handlers: dict[signal.Signals, Any] = {}

    @classmethod
    def of(cls, config: pytest.Config) -> "Session":
        return registered(config, NAME, lambda: cls(config))

    @cached_property
    def runner(self) -> Runner:
        self._journal = open_journal(self.config)
        self._handle(signal.SIGUSR1, lambda *_: request_backtraces(self._print_backtraces))
        runner = Runner(self._engine, self._journal, target_from(self.config))
        runner.shares_gpus_with = (orders_of(self.config) or {}).get("id")
        return runner

    @contextmanager
    def supervising(self) -> Iterator[Runner]:
        """While a child runs, SIGTERM saves its backtraces. A fault of the set-up ends the run, once."""
        self._handle(signal.SIGTERM, Interrupted.on_signal)
        try:
            yield self.runner
        except ReproError as error:
            pytest.exit(f"repro: {error}", pytest.ExitCode.INTERRUPTED)
        except KeyboardInterrupt:
            if result := self._engine.interrupted:
                self._print(f"{result.case}: {describe(result)}")
            raise
        finally:
            self.restore_signals(signal.SIGTERM)

    def attach(self, report: pytest.TestReport, result: Result, *, is_case: bool) -> None:
        """As text, so that it travels with the report from an xdist worker."""
        if is_case:
            self._cases.append(result)
        vars(report).update(
            repro_result=encode(result).decode(),
            repro_folder=str(self.runner.journal.folder),
            repro_is_case=is_case,
        )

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
        capture = self.config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            print(f"\n{text}", file=sys.stderr, flush=True)

    def check_devices(self) -> None:
        """After the last case: the device queries that the run needs."""
        if not self._cases:
            return
        with self.supervising() as runner:
            machine = Machine(
                str(runner.journal.folder), runner.journal.info, runner.check_devices(self._cases)
            )
        if orders_of(self.config):
            vars(self.config)["workeroutput"]["repro"] = encode(machine)
        else:
            Closing.of(self.config).add_machine(encode(machine))

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self._engine.close()
        self.restore_signals()
        if self._journal:
            self._journal.close(finished=exitstatus != pytest.ExitCode.INTERRUPTED)


def add_properties(properties: list[tuple[str, object]], result: Result) -> None:
    """For the JUnit file."""
    facts = {"outcome": result.outcome, "signature": result.signature, "line": result.line}
    properties += [(f"repro.{name}", str(value)) for name, value in facts.items() if value is not None]
