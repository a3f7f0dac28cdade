"""The table at the end of a pytest run, and the rule that a run in which nothing ran is not green."""

import msgspec
import pytest

from repro.model import Outcome, Result
from repro.pytest_plugin.registry import registered
from repro.reports.summary import Line, summary
from repro.reports.text import printable
from repro.store.records import RunInfo
from repro.workflows.discovery import split_words

NAME = "repro-summary"


class WorkerEnd(msgspec.Struct):
    """What a process that ran cases knows at its end."""

    folder: str
    info: RunInfo
    checks: list[Result]


class Summary:
    def __init__(self) -> None:
        self._results: dict[str, list[Result]] = {}
        self._machines: dict[str, RunInfo] = {}
        self._checks: dict[str, dict[str, Result]] = {}
        self._ran: dict[str, bool] = {}
        """For each run that has cases, whether any did more than skip."""

    @classmethod
    def of(cls, config: pytest.Config) -> "Summary":
        return registered(config, NAME, cls)

    def add(self, report: pytest.TestReport) -> None:
        result = msgspec.json.decode(report.repro_result, type=Result)
        self._results.setdefault(report.repro_folder, []).append(result)
        if report.repro_is_case and not self._ran.get(report.repro_folder):
            self._ran[report.repro_folder] = result.outcome is not Outcome.SKIP

    def add_end(self, message: bytes) -> None:
        machine = msgspec.json.decode(message, type=WorkerEnd)
        self._machines[machine.folder] = machine.info
        checks = self._checks.setdefault(machine.folder, {})
        checks |= {
            check.case: check for check in machine.checks if check.outcome.failed or check.case not in checks
        }

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        failed = any(check.outcome.failed for checks in self._checks.values() for check in checks.values())
        # When the cases are shared out, a machine may get only those that skip.
        enough = all if session.config.getoption("dist", None) == "each" else any
        idle = self._ran and not enough(self._ran.values())
        if session.exitstatus == pytest.ExitCode.OK and (failed or idle):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, config: pytest.Config
    ) -> None:
        required = split_words(config.getoption("repro_require"))
        for folder, results in sorted(self._results.items()):
            info = self._machines.get(folder)
            where = f" on {info.identity.machine}" if info and len(self._results) > 1 else ""
            terminalreporter.section(printable(f"repro{where}"))
            checks = self._checks.get(folder, {}).values()
            lines = [*summary([*results, *checks], required, info.fingerprint if info else None)]
            lines.append(Line(f"Stored in {folder}; `repro show` prints the evidence in full."))
            for text, colour in lines:
                terminalreporter.write_line(text, **({colour: True} if colour else {}))
