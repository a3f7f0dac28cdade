"""Runs under pytest-xdist: the controller tells each worker where its results go.

The controller's half is loaded by any xdist run, so it imports the rest only when a worker has a result.
"""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from repro.pytest_plugin.registry import registered

if TYPE_CHECKING:
    from repro.store.journal import Journal
    from repro.store.remote import JournalReceiver

NAME = "repro-workers"


def results_folder(config: pytest.Config) -> Path:
    chosen: str = config.getoption("repro_results") or os.environ.get("REPRO_RESULTS") or "results"
    return config.invocation_params.dir / chosen


def orders_of(config: pytest.Config) -> dict[str, Any] | None:
    """What the controller told this worker; None in any other process."""
    orders: dict[str, Any] | None = getattr(config, "workerinput", {}).get("repro")
    return orders


class Coordinator:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._id = os.urandom(8).hex()
        self._started = time.time()
        self._errors: list[str] = []

    @classmethod
    def of(cls, config: pytest.Config) -> "Coordinator":
        return registered(config, NAME, lambda: cls(config))

    def brief(self, node: Any) -> None:
        config, spec = self._config, node.gateway.spec
        orders = node.workerinput["repro"] = {
            "id": self._id,
            "started": self._started,
            "results": str(results_folder(config)),
            "root": os.path.relpath(config.rootpath, config.invocation_params.dir),
            "own_run": config.getoption("dist") == "each",
        }
        if not spec.popen or spec.via:
            orders["channel"] = self._listen(node.gateway.newchannel())

    def _listen(self, channel: Any) -> Any:
        receiver: JournalReceiver | None = None

        def receive(message: bytes | None) -> None:
            nonlocal receiver
            if message is None and receiver is None:
                return
            from repro.errors import ReproError
            from repro.store.remote import JournalReceiver

            receiver = receiver or JournalReceiver(results_folder(self._config))
            try:
                receiver.close() if message is None else receiver.receive(message)
            except (ReproError, ValueError) as error:
                # This is execnet's own thread, where nobody would see it.
                self._errors.append(str(error))

        channel.setcallback(receive, endmarker=None)
        return channel

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if end := getattr(node, "workeroutput", {}).get("repro"):
            from repro.pytest_plugin.summary import Summary

            Summary.of(self._config).add_end(end)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._errors:
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for error in self._errors[:1]:
            terminalreporter.write_line(f"repro: {error}", red=True)


def open_journal(config: pytest.Config) -> "Journal":
    """Workers on one machine share a run, unless each of them runs every test."""
    from datetime import datetime, timezone

    from msgspec.structs import replace

    from repro.store.journal import Journal, create_run, describe_run, open_run, run_folder
    from repro.store.remote import Opening, RemoteJournal

    orders = orders_of(config)
    if orders is None:
        return Journal(create_run(results_folder(config)))
    workerinput = vars(config)["workerinput"]
    started = datetime.fromtimestamp(orders["started"], timezone.utc)
    info = replace(describe_run(argv=workerinput["mainargv"]), started=started)
    key = f"{orders['id']} {workerinput['workerid'] if orders['own_run'] else info.identity.machine}"
    results = Path(orders["results"])
    if "channel" in orders:
        return RemoteJournal(run_folder(results, info, key), Opening(key, info), orders["channel"].send)
    return Journal(open_run(results, info, key))
