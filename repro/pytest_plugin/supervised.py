"""Runs one ordinary test under the supervisor, and reports it as pytest would have."""

import os
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from repro.engine.controller.function import Function
from repro.engine.worker._repro_notes import Notes
from repro.model import Case, Cause, CauseKind, Limits, Outcome, PytestTest, Result, Script
from repro.pytest_plugin.relay import Relay
from repro.pytest_plugin.state import PluginState
from repro.pytest_plugin.verdicts import ORDINARY, expected_outcomes, unreported_phase, with_verdict
from repro.scratch import scratch_folder
from repro.secrets import learn, scrubbed

# For a fresh interpreter to start and collect, before the test's own limit runs.
START_SECONDS = 300
LONGEST_OUTPUT = 256 << 10


class SupervisedTests:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._state = PluginState.of(config)
        self._relay = Relay(config)
        config.pluginmanager.register(self._relay, "repro-relay")
        scratch = ExitStack()
        folder = scratch.enter_context(scratch_folder())
        self._sink = scratch.enter_context((folder / "reports").open("wb", 0))
        config.add_cleanup(scratch.close)
        self._captured = ("", "")

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, timeout: float | None) -> None:
        hook = item.ihook
        for xfail in item.iter_markers("xfail"):
            expected_outcomes(xfail)
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        workload = PytestTest(str(item.path), item.nodeid.partition("::")[2])
        case = Case(item.nodeid, workload, Limits(timeout=timeout, stall=item.config.option.repro_stall))
        messages: list[Any] = []
        reports: list[pytest.TestReport] = []
        marker = item.get_closest_marker("forked")
        fresh = marker and marker.kwargs.get("fresh")

        def review(result: Result) -> Result:
            if fresh:
                self._captured = (result.output, "")
            messages.extend(self._messages())
            reports.extend(self._report(message[1]) for message in messages if message[0] == "report")
            return _with_pytest_outcome(item, replace(result, spec=case), reports)

        with self._state.supervising() as session:
            self._captured = ("", "")
            body = self._fresh(workload) if fresh else self._forked(item)
            limited = case.with_limits(timeout=timeout + START_SECONDS) if fresh and timeout else case
            result = session.run(limited, sys.executable, body=body, review=review)
        for _, reason, status in (message for message in messages if message[0] == "exit"):
            pytest.exit(reason, status)
        for _, args, kwargs in (message for message in messages if message[0] == "xfail"):
            item.add_marker(pytest.mark.xfail(*args, **kwargs))
        reports = with_verdict(item, reports, result, self._captured)
        if result.outcome not in ORDINARY or result.warnings:
            self._state.attach(reports[-1], result, is_case=False)
        # The parent may hold fixtures of earlier, unforked tests whose scope ends here.
        closing = pytest.CallInfo.from_call(
            lambda: item.session._setupstate.teardown_exact(nextitem), "teardown"
        )
        if closing.excinfo:
            reports.append(pytest.TestReport.from_item_and_call(item, closing))
        for report in reports:
            hook.pytest_runtest_logreport(report=report)
        for message in messages:
            if message[0] == "warning":
                _warn(*message[1:], item=item)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _forked(self, item: pytest.Item) -> Function:
        if "tmp_path_factory" in getattr(item, "fixturenames", ()):
            # Or each child would make a new base folder, and clear away the others'.
            vars(self._config)["_tmp_path_factory"].getbasetemp()

        def child(notes: Notes) -> int:
            self._state.restore_signals()
            status = self._relay.run(item, notes, self._sink.name)
            if coverage := _coverage():
                coverage.stop()
                coverage.save()
            return status

        return Function(str(item.path), child, self._read_capture)

    def _read_capture(self) -> tuple[str, str]:
        # A fixture may have set variables since the run began.
        learn(os.environ)
        if capture := self._config.pluginmanager.getplugin("capturemanager"):
            out, err = map(scrubbed, capture.read_global_capture())
            self._captured = out[-LONGEST_OUTPUT:], err[-LONGEST_OUTPUT:]
        return self._captured

    def _fresh(self, test: PytestTest) -> Script:
        config = self._config
        # An xdist worker was started with no arguments of its own.
        workerinput = getattr(config, "workerinput", None)
        args = workerinput["mainargv"][1:] if workerinput else list(map(str, config.invocation_params.args))
        env: dict[str, str | None] = {"PYTHONPATH": os.pathsep.join(sys.path)}
        env |= {name: value for name, value in os.environ.items() if name.startswith("PYTEST_")}
        if (coverage := _coverage()) and config.pluginmanager.has_plugin("_cov"):
            args += ["--cov-report=", "--cov-fail-under=0"]
            env["COVERAGE_FILE"] = f"{os.path.abspath(coverage.config.data_file)}.{os.urandom(8).hex()}"
        args = [self._sink.name, test.id, *args]
        args += ["--capture=tee-sys", "-qq", "--no-summary"]
        path, cwd = Path(__file__).with_name("fresh.py"), config.invocation_params.dir
        return Script(str(path), args=tuple(args), env=env, cwd=str(cwd))

    def _messages(self) -> Iterator[Any]:
        with open(self._sink.name, "rb") as sink, suppress(EOFError, pickle.UnpicklingError):
            while True:
                yield pickle.load(sink)
        self._sink.truncate(0)

    def _report(self, data: dict[str, Any]) -> pytest.TestReport:
        data |= {part: scrubbed(data[part]) for part in ("longrepr", "sections") if data.get(part)}
        report: pytest.TestReport = self._config.hook.pytest_report_from_serializable(
            config=self._config, data=data
        )
        return report


def _coverage() -> Any:
    return sys.modules["coverage"].Coverage.current() if "coverage" in sys.modules else None


def _with_pytest_outcome(item: pytest.Item, result: Result, reports: list[pytest.TestReport]) -> Result:
    """A process that ended well may still hold a skipped test, or one that failed with no exception."""

    def ended(outcome: Outcome, kind: CauseKind, reason: str) -> Result:
        cause, signature = Cause(kind, message=reason), reason if outcome.failed else None
        return replace(result, outcome=outcome, cause=cause, reason=reason, signature=signature)

    if result.outcome.failed:
        return result
    if when := unreported_phase(item, reports):
        return ended(Outcome.EARLY_EXIT, "ended_early", f"its process ended without reporting the {when}")
    for report in reports:
        if report.failed:
            return ended(Outcome.ERROR, "test_failed", report.longreprtext.strip().rpartition("\n")[2])
        if report.skipped and isinstance(report.longrepr, tuple) and not hasattr(report, "context"):
            return ended(Outcome.SKIP, "skipped", report.longrepr[2].removeprefix("Skipped: "))
    return result


def _warn(text: str, module: str, name: str, filename: str, line: int, *, item: pytest.Item) -> None:
    # A class's own constructor may want other arguments, and its module may be loaded only in the child.
    category = type(name, (Warning,), {"__module__": module})
    message = warnings.WarningMessage(category(text), category, filename, line)
    item.ihook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
    )
