"""Lets an interrupted search go on, unless what it ran has changed."""

import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from repro.digest import digest
from repro.disk import replace_file, writing
from repro.engine.verdict.result import unrun
from repro.machine.driver_files import read_driver_files
from repro.machine.variables import steering_variables
from repro.model import SIGNATURE_RULES, Cause, Outcome, Result, Workload, by_case
from repro.model.imports import find_imports
from repro.session import Session
from repro.store.journal import Journal
from repro.store.records import FORMAT_VERSION
from repro.store.runs import Run, read_run
from repro.workflows.bisect.axis import Axis

_UNFINISHED = "unfinished-search"
WENT_DOWN = "the machine went down while it ran; --restart tries it again"


class Earlier(NamedTuple):
    folder: Path
    results: dict[str, list[Result]]
    went_down: set[str]


def file_times(workload: Workload) -> list[tuple[str, int, int]]:
    """Of its script, that script's modules, and the files that it names."""
    paths: Iterable[str] = (*map(str, find_imports(workload).files), *workload.named_files())
    return [
        (path, os.path.getsize(path), os.stat(path).st_mtime_ns) for path in paths if os.path.isfile(path)
    ]


def search_key(kind: str, axis: Axis) -> str:
    machine = (steering_variables(os.environ, socket.gethostname()), read_driver_files())
    return digest(FORMAT_VERSION, SIGNATURE_RULES, kind, axis.case, os.getcwd(), axis.identity, machine)


@contextmanager
def resuming(session: Session, key: str, *, restart: bool) -> Iterator[Earlier]:
    """Stores the session's runs with those of an interrupted search that has this key, or in a new folder."""
    boot = [socket.gethostname(), Path("/proc/sys/kernel/random/boot_id").read_text().strip()]
    run, its_boot = _interrupted(session.results, key)
    if run and restart:
        (run.folder / _UNFINISHED).unlink()
        run = None
    journal = session.store_in(Journal(run.folder) if run else None)
    earlier = Earlier(journal.folder, {}, set())
    if run:
        rebooted = its_boot[:1] == boot[:1] and its_boot != boot
        cause = Cause("machine_down" if rebooted else "interrupted")
        cut = {
            name: [unrun(result.spec, Outcome.INCOMPLETE, cause) for result in left if result.spec]
            for name, left in run.abandoned.items()
        }
        journal.take_over(cut)
        known = [*run.results, *(result for left in cut.values() for result in left)]
        earlier.went_down.update(result.case for result in known if result.cause == Cause("machine_down"))
        sound = [r for r in known if r.outcome is not Outcome.INCOMPLETE and r.cause and r.cause.started]
        earlier.results.update(by_case(sound))
        session.observer.step(f"resuming after {len(sound)} runs; --restart starts over")
    with writing(journal.folder):
        replace_file(journal.folder / _UNFINISHED, " ".join([key, *boot]).encode())
    yield earlier
    (journal.folder / _UNFINISHED).unlink()


def _interrupted(results: Path, key: str) -> tuple[Run | None, list[str]]:
    for marker in sorted(results.glob(f"*/{_UNFINISHED}"), reverse=True):
        found, *boot = marker.read_text().split() or [""]
        if found == key and not (run := read_run(marker.parent)).live:
            return run, boot
    return None, []
