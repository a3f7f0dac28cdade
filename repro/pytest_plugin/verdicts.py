"""Puts the supervisor's verdict into a forked test's reports."""

from typing import Literal

import pytest
from _pytest.skipping import evaluate_condition

from repro.model import Outcome, Result
from repro.pytest_plugin.state import add_properties
from repro.reports.text import describe, printable

When = Literal["setup", "call", "teardown"]
Reports = list[pytest.TestReport]
ORDINARY = (Outcome.PASS, Outcome.ERROR, Outcome.SKIP)


def _phases(reports: Reports) -> dict[str | None, pytest.TestReport]:
    """Subtests have a context; the rest are the test's own."""
    return {report.when: report for report in reports if not hasattr(report, "context")}


def unreported_phase(item: pytest.Item, reports: Reports) -> When | None:
    phases = _phases(reports)
    if "setup" not in phases:
        return "setup"
    if "call" not in phases and phases["setup"].passed and not item.config.getoption("setuponly", False):
        return "call"
    return None if "teardown" in phases else "teardown"


def with_verdict(item: pytest.Item, reports: Reports, result: Result, captured: tuple[str, str]) -> Reports:
    """`reports` are those that the child sent before it ended. The last one returned is the teardown's."""
    phases = _phases(reports)
    if when := unreported_phase(item, reports):
        failure = _report(item, when, describe(result))
        failure.duration = result.seconds
        failure.sections = [*(reports[-1].sections if reports else [])] + [
            (f"Captured {stream} {when}", printable(text))
            for stream, text in zip(("stdout", "stderr"), captured, strict=True)
            if text
        ]
        closing = [] if when == "teardown" else [phases.get("teardown") or _report(item, "teardown", None)]
        reports = [*(report for report in reports if report.when != "teardown"), failure, *closing]
        reports[-1].sections = failure.sections
    elif result.outcome not in ORDINARY:
        # It crashed at interpreter exit, or a child of it crashed: that is the test's failure.
        failure = next((r for r in phases.values() if not r.passed), phases.get("call", phases["setup"]))
        earlier = "" if isinstance(failure.longrepr, tuple) else failure.longreprtext
        _fail(failure, f"{describe(result)}\n\n{earlier}".strip())
    else:
        subtests = sum(report.failed for report in reports if hasattr(report, "context"))
        if subtests and "call" in phases and phases["call"].passed:
            # pytest counts them in the process that ran them, and then fails the test itself.
            _fail(phases["call"], f"contains {subtests} failed subtests")
        for report in reports:
            if result.outcome is Outcome.ERROR and report.skipped and hasattr(report, "wasxfail"):
                _apply_xfail(item, report, result)
        return reports
    add_properties(reports[-1].user_properties, result)
    _apply_xfail(item, failure, result)
    return reports


def _report(item: pytest.Item, when: When, failure: str | None) -> pytest.TestReport:
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(
        item.nodeid, item.location, keywords, "failed" if failure else "passed", failure, when
    )


def _fail(report: pytest.TestReport, text: str) -> None:
    vars(report).pop("wasxfail", None)
    report.outcome, report.longrepr = "failed", text


def _apply_xfail(item: pytest.Item, report: pytest.TestReport, result: Result) -> None:
    """Excuses a crash if an active marker allows its outcome, and takes back an excuse if none does."""
    markers = (
        [] if item.config.option.runxfail else [m for m in item.iter_markers("xfail") if _is_active(item, m)]
    )
    for marker in markers:
        named = expected_outcomes(marker)
        any_outcome = not named and (marker.kwargs.get("raises") is None or not report.failed)
        if result.outcome in named or (any_outcome and result.outcome is not Outcome.INCOMPLETE):
            if report.failed:
                report.outcome = "skipped"
                report.wasxfail = f"{marker.kwargs.get('reason', '')} ({result.outcome})".strip()
            return
    if expected := [outcome for marker in markers for outcome in expected_outcomes(marker)]:
        _fail(report, f"expected {' or '.join(expected)}, but got {result.outcome}\n\n{report.longreprtext}")


def _is_active(item: pytest.Item, marker: pytest.Mark) -> bool:
    conditions = [marker.kwargs["condition"]] if "condition" in marker.kwargs else marker.args
    try:
        return not conditions or any(evaluate_condition(item, marker, each)[0] for each in conditions)
    except pytest.fail.Exception:
        return False


def expected_outcomes(marker: pytest.Mark) -> list[Outcome]:
    named = marker.kwargs.get("outcome", ())
    try:
        return [Outcome(name) for name in ([named] if isinstance(named, str) else named)]
    except (ValueError, TypeError):
        raise pytest.UsageError(f"xfail(outcome={named!r}): the outcomes are {', '.join(Outcome)}") from None
