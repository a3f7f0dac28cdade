"""Collects a case's variants as pytest items, and runs them."""

import os
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import pytest_runtest_protocol as standard_protocol

from repro.engine.controller.lookahead import SHORTEST_SERIES
from repro.engine.controller.request import Fork
from repro.errors import ReproError
from repro.model import Case, Outcome, Result
from repro.model.header import read_header
from repro.pytest_plugin.state import PluginState, add_properties
from repro.pytest_plugin.workers import orders_of
from repro.reports.text import describe, printable
from repro.workflows.discovery import (
    bundled_cases,
    case_name,
    check_required,
    is_required,
    script_cases,
    split_words,
)

NAME = "repro-cases"


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        if not self.config.pluginmanager.has_plugin(NAME):
            self.config.pluginmanager.register(CaseHooks(), NAME)
        try:
            header, full_size = read_header(self.path), self.config.getoption("repro_full_size")
            cases = script_cases(str(self.path), header, full_size=full_size)
            if stall := self.config.getoption("repro_stall"):
                cases = [case.with_limits(stall=stall) for case in cases]
            cases = PluginState.of(self.config).place(cases)
        except ReproError as error:
            raise self.CollectError(str(error)) from None
        script = case_name(str(self.path))
        for case in cases:
            # pytest takes an id with a bracket to end with one.
            name = self.path.stem + re.sub(r"\](@\d+)$", r"\1]", case.name.removeprefix(script))
            named = self._as_the_controller_names_it(case, script)
            # pytest 9.2 splits the variant off only an id that it is given, and `--lf` compares the parts.
            yield CaseItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", case=named)

    def _as_the_controller_names_it(self, case: Case, script: str) -> Case:
        """A remote worker has a copy of the tests, in a folder of its own."""
        orders = orders_of(self.config)
        if not orders or "channel" not in orders or self.path.parent == bundled_cases():
            return case
        there = os.path.normpath(os.path.join(orders["root"], self.nodeid))
        control = case.description.control
        return case.renamed(
            there + case.name.removeprefix(script), control and there + control.removeprefix(script)
        )


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case = case
        self.result: Result | None = None
        self.fork: Fork = False
        self.following: list[Case] = []
        about = case.description
        for mark in filter(None, (about.device, *about.marks, about.reported_outcome and "reported")):
            if not any(line.startswith(f"{mark}:") for line in self.config.getini("markers")):
                self.config.addinivalue_line("markers", f"{mark}: from a case's header")
            self.add_marker(mark)

    def runtest(self) -> None:
        with PluginState.of(self.config).supervising() as session:
            if self.config.getoption("repro_fetch_only"):
                session.fetch([self.case])
                pytest.skip("fetched only")
            result = self.result = session.run(self.case, fork=self.fork, following=self.following)
        add_properties(self.user_properties, result)
        if result.outcome.failed:
            pytest.fail(describe(result), pytrace=False)
        if result.outcome is Outcome.SKIP:
            if is_required(self.case, split_words(self.config.getoption("repro_require"))):
                pytest.fail(
                    printable(f"required on this machine, but skipped: {result.reason}"), pytrace=False
                )
            raise pytest.skip.Exception(printable(result.reason), _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _is_sure_to_run_as_it_is(item: CaseItem) -> bool:
    """Not if a marker, an option or a hook could yet skip it, stop the run or change its limit."""
    config = item.config
    hooks = config.hook.pytest_runtest_setup.get_hookimpls()
    return not (
        orders_of(config)
        or config.getoption("maxfail")
        or config.getoption("timeout", None)
        or "PYTEST_TIMEOUT" in os.environ
        or item.case.limits.timeout is None
        or any(marker.name in ("skip", "skipif", "xfail", "timeout") for marker in item.iter_markers())
        or any(hook.plugin_name.endswith("conftest.py") for hook in hooks)
    )


class CaseHooks:
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        cases = [item for item in items if isinstance(item, CaseItem)]
        try:
            check_required([item.case for item in cases], split_words(config.getoption("repro_require")))
        except ReproError as error:
            raise pytest.UsageError(str(error)) from None
        fork: Fork = config.getoption("repro_fork") or config.getoption("forked", False)
        fork = False if config.getoption("repro_fresh") else fork or (len(cases) > 1 and "auto")
        for number, item in enumerate(cases, 1):
            item.fork = fork
            item.following = [later.case for later in cases[number : number + SHORTEST_SERIES]]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            done = yield
        except session.Failed:
            PluginState.of(session.config).check_devices()
            raise
        PluginState.of(session.config).check_devices()
        return done

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """A case has its own process, so pytest-forked must not add another."""
        if not isinstance(item, CaseItem):
            return None
        if not (
            isinstance(nextitem, CaseItem)
            and [nextitem.case] == item.following[:1]
            and _is_sure_to_run_as_it_is(nextitem)
        ):
            item.following = []
        return standard_protocol(item, nextitem)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        if not isinstance(item, CaseItem):
            return None
        # The ini file's limit is a default for tests; it must not cut a header's short.
        asked = item.config.getoption("timeout") or os.environ.get("PYTEST_TIMEOUT")
        if asked or item.get_closest_marker("timeout") or item.case.limits.timeout is None:
            item.case = item.case.with_limits(timeout=settings.timeout)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and item.result and report.when == "call":
            PluginState.of(item.config).attach(report, item.result, is_case=True)
            item.result = None
        return report
