"""A journal on one machine that is stored on another, record by record.

The store thus knows which case was running when a machine went down.
"""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repro.disk import encode
from repro.model import Result
from repro.secrets import scrubbed
from repro.store.journal import Journal, open_run
from repro.store.records import Ended, Finished, Record, RunInfo


class Opening(msgspec.Struct):
    key: str
    info: RunInfo


class RemoteJournal(Journal):
    is_local = False

    def __init__(self, folder: Path, opening: Opening, send: Callable[[bytes], None]) -> None:
        """`folder` is where the other machine will store it."""
        self._start(folder, opening.info)
        self._send = send
        send(encode(scrubbed(opening)))

    def close(self, *, finished: bool) -> None:
        if finished:
            self.append(Finished(), sync=True)

    def end(self, result: Result, *, sync: bool = True) -> Result:
        result = super().end(result, sync=sync)
        return replace(result, output="", other_run=result.other_run and replace(result.other_run, output=""))

    def _store_output(self, result: Result, *, sync: bool) -> Result:
        return result

    def _write(self, record: Record, sync: bool) -> None:
        self._send(encode((record, sync)))


class JournalReceiver:
    """Stores what one `RemoteJournal` sends."""

    def __init__(self, results: Path) -> None:
        self._results = results
        self._journal: Journal | None = None

    def receive(self, message: bytes) -> None:
        if self._journal is None:
            opening = msgspec.json.decode(message, type=Opening)
            self._journal = Journal(open_run(self._results, opening.info, opening.key))
            return
        record, sync = msgspec.json.decode(message, type=tuple[Record, bool])
        if isinstance(record, Ended):
            self._journal.end(record.result, sync=sync)
        else:
            self._journal.append(record, sync)

    def close(self) -> None:
        if self._journal:
            self._journal.close(finished=False)
