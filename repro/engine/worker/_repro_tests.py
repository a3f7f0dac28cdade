"""Runs pytest as the main program, and notes which test is running and which failed."""

from __future__ import annotations

import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from repro.engine.worker._repro_notes import Notes
    from repro.engine.worker._repro_script import note_exception
else:
    from _repro_script import note_exception

SKIP_STATUS, NOT_FOUND, NO_TESTS = 77, 4, 5
MOST_NAMES = 2000


class _Watcher:
    """A plugin of pytest's. Under xdist several tests run at once, and in other processes."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._running: list[str] = []
        self.failed: dict[str, Any] = {}
        """Each test's report of its first failure."""
        self.error: BaseException | None = None
        """The first test's. No more are kept, since one holds on to all that its frames do."""
        self.crashed: list[str] = []
        self.skipped = ""
        self.ran = False
        # pytest would turn it on for itself. Its dump would bury the last words, or take the place of ours.
        self._enable, vars(faulthandler)["enable"] = faulthandler.enable, lambda *_, **__: None

    def pytest_load_initial_conftests(self) -> Any:
        raised = (yield).excinfo
        self.error = raised and raised[1].__cause__

    def pytest_sessionstart(self) -> None:
        faulthandler.enable = self._enable

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running.append(nodeid)
        self._notes.set_step("".join(self._running[:1]))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._running = [each for each in self._running if each != nodeid]
        self._notes.set_step("".join(self._running[:1]))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self.failed.setdefault(report.nodeid, report.longrepr)
        if report.failed and report.when == "???":
            self.crashed.append(report.nodeid)
            self.pytest_runtest_logfinish(report.nodeid)
        if report.skipped and isinstance(report.longrepr, tuple):
            self.skipped = report.longrepr[2]
        elif report.when == "call":
            self.ran = True

    pytest_collectreport = pytest_runtest_logreport

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        if self.error is None and not set(self.failed) - {report.nodeid}:
            error = call.excinfo.value
            self.error = (report.when == "collect" and error.__cause__) or error


def _note_report(notes: Notes, report: Any) -> None:
    """Of a test that failed in another process."""
    entries = getattr(getattr(report, "reprtraceback", None), "reprentries", [])
    places = [entry.reprfileloc for entry in entries if getattr(entry, "reprfileloc", None)]
    frames = [(os.path.abspath(place.path), place.lineno, "") for place in reversed(places)]
    name = places[-1].message if places and places[-1].message.isidentifier() else "Failed"
    notes.write("raised", name, "", frames[:100], str(report)[-8000:].encode(errors="replace").decode())


def run(notes: Notes) -> None:
    pytest, seen = __import__("pytest"), _Watcher(notes)
    pytest.hookimpl(hookwrapper=True)(_Watcher.pytest_load_initial_conftests)
    sys.argv[0] = os.path.join(pytest.__path__[0], "__main__.py")
    status = int(pytest.main(sys.argv[1:], plugins=[seen]))
    if status and seen.error and not seen.crashed:
        note_exception(notes, seen.error)
    if status and seen.failed:
        first = (seen.crashed or list(seen.failed))[0]
        notes.set_step(first if len(seen.crashed) < 2 else "")
        _note_report(notes, seen.failed[first])
        notes.write("tests", [name[:1000] for name in seen.failed][:MOST_NAMES], status)
    elif not seen.ran and (status in (0, NO_TESTS) or (status == NOT_FOUND and seen.skipped)):
        print(seen.skipped or "no test was collected")
        status = SKIP_STATUS
    sys.exit(status)
