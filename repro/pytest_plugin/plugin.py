"""The entry point that every pytest run in the environment loads. The rest is imported only when needed.

PYTEST_DONT_REWRITE
"""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from repro.environments.options import OPTIONS
from repro.marks import table_comment

HEADER_BYTES = 1 << 16


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("repro", "isolated reproduction of native crashes and hangs")
    supervise = "Run `forked` tests under repro's supervisor."
    group.addoption("--repro", action="store_true", help=supervise)
    parser.addini("repro", supervise, type="bool", default=False)
    group.addoption("--repro-results", metavar="FOLDER", help="Where runs are stored. Default: ./results.")
    group.addoption("--repro-stall", type=float, metavar="SECONDS", help="Limit without progress.")
    group.addoption("--repro-fork", action="store_true", help="Fork each case after its imports.")
    group.addoption("--repro-fresh", action="store_true", help="Start each case in a fresh interpreter.")
    group.addoption("--repro-no-locate", action="store_true", help="Do not rerun a case to find its cause.")
    group.addoption("--repro-full-size", action="store_true", help="Run every variant at its reported size.")
    group.addoption(
        "--repro-require",
        action="append",
        default=[],
        metavar="WORD",
        help="Fail if this device, mark or case skips.",
    )
    for option in OPTIONS:
        kind: dict[str, Any] = {"metavar": option.metavar, "action": "append" if option.repeats else "store"}
        group.addoption(
            f"--repro-{option.name}", help=option.help, **kind if option.metavar else {"action": "store_true"}
        )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("repro") or config.getini("repro"):
        from repro.pytest_plugin.forked import ForkedTests

        config.pluginmanager.register(ForkedTests(), "repro-forked")
    config.pluginmanager.register(_ResultWatcher(config), "repro-watcher")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    from repro.pytest_plugin.workers import Coordinator

    Coordinator.of(node.config).brief(node)


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
    """A case replaces whatever else would collect its file, since that would import it."""
    collectors = yield
    if file_path.suffix == ".py" and _has_repro_table(file_path):
        from repro.pytest_plugin.cases import CaseFile

        return [CaseFile.from_parent(parent, path=file_path)]
    return collectors


def _has_repro_table(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(HEADER_BYTES)
    except OSError:
        return False
    table = table_comment(text := head.decode("utf-8-sig", "replace"))
    if not table.search(text):
        return False
    import tokenize
    from contextlib import suppress
    from io import BytesIO

    # A test module may quote a header in a string.
    with suppress(tokenize.TokenError, SyntaxError, UnicodeError):
        for token in tokenize.tokenize(BytesIO(head).readline):
            if token.type == tokenize.COMMENT and table.match(token.string):
                return True
    return False


class _ResultWatcher:
    """Starts the summary at the first result. Under xdist this process collects nothing."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "repro_result"):
            from repro.pytest_plugin.summary import Summary

            Summary.of(self._config).add(report)
