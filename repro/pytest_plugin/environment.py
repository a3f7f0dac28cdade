"""The pytest options that choose the interpreter."""

from typing import TYPE_CHECKING, Any

import pytest

from repro.environments.options import OPTIONS

if TYPE_CHECKING:
    from repro.environments.choice import Target


def add_options(group: pytest.OptionGroup) -> None:
    for option in OPTIONS:
        kind: dict[str, Any] = {"action": "store_true"}
        if option.metavar:
            kind = {"metavar": option.metavar} | (
                {"action": "append", "default": []} if option.repeats else {}
            )
        group.addoption(f"--repro-{option.name}", help=option.help, **kind)


def target_from(config: pytest.Config) -> "Target":
    from repro.environments.choice import Target

    def notify(note: str) -> None:
        from repro.reports.text import printable

        reporter = config.pluginmanager.get_plugin("terminalreporter")
        capture = config.pluginmanager.get_plugin("capturemanager")
        if reporter and capture:
            with capture.global_and_fixture_disabled():
                reporter.write_line(f"repro: {printable(note)}")

    return Target(
        notify=notify, **{option.field: config.getoption(f"--repro-{option.name}") for option in OPTIONS}
    )
