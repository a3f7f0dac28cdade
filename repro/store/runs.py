"""Run folders: `run.json`, one journal per writing process, and each case's output."""

import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from repro.disk import reading
from repro.errors import ReproError
from repro.model import Api, Cause, Driver, Environment, Findings, Outcome, Result
from repro.secrets import scrubbed
from repro.store import format_1, records
from repro.store.records import RunInfo, read_info

_DECODER: msgspec.json.Decoder[records.Record] = msgspec.json.Decoder(records.Record)


class Run(Struct, kw_only=True):
    folder: Path
    info: RunInfo
    results: list[Result] = []
    environments: list[Environment] = []
    drivers: dict[Api, list[Driver]] = {}
    """For each interface that was queried."""
    scripts: dict[str, str] = {}
    findings: list[Findings] = []
    finished: bool = False
    live: bool = False
    """A process is still writing it."""
    abandoned: dict[str, list[Result]] = {}
    """The journals whose writers went down, each with the cases that it left incomplete."""
    damaged_lines: int = 0

    def output(self, result: Result) -> str:
        output = read_output(self.folder, result)
        return scrubbed(output) if self.info.format == 1 else output


def read_output(run: Path, result: Result) -> str:
    """Empty when the file is gone. A folder from elsewhere must not point us at other files."""
    if not result.output_file:
        return result.output
    folder = os.path.realpath(run)
    path = os.path.realpath(os.path.join(folder, result.output_file))
    if not path.startswith(folder + os.sep) or not os.path.isfile(path):
        return ""
    with reading(Path(path)), open(path, "rb") as file:
        return file.read().decode("utf-8", "replace")


def list_runs(results: Path) -> list[Path]:
    """Oldest first."""
    with reading(results):
        return sorted(info.parent for info in results.glob("*/run.json"))


def find_run(results: Path, name: str | None = None) -> Path:
    """A run by its folder, its name or a unique part of that, `last` (the default) or `previous`."""
    name = name or "last"
    for folder in (Path(name), results / name):
        if os.path.isfile(folder / "run.json"):
            return folder
    runs = list_runs(results)
    if not runs:
        raise ReproError(f"{results} holds no runs" + ("" if name == "last" else f", and {name} is not one"))
    if name == "last":
        return runs[-1]
    matches = runs[-2:-1] if name == "previous" else [run for run in runs if name in run.name]
    if not matches:
        raise ReproError(f"{results} holds no run {name!r}; the last is {runs[-1].name}")
    if len(matches) > 1:
        raise ReproError(f"{name!r} fits {len(matches)} runs, from {matches[0].name} to {matches[-1].name}")
    return matches[0]


def readable_runs(results: Path) -> Iterator[tuple[Path, RunInfo]]:
    """Newest first. One run that is damaged or from a newer release must not stop the nights to come."""
    for folder in reversed(list_runs(results)):
        try:
            yield folder, read_info(folder)
        except ReproError:
            continue


def read_run(folder: Path) -> Run:
    run = Run(folder=folder, info=read_info(folder))
    journals = sorted(folder.glob("journal-*.jsonl"))
    for journal in journals:
        with reading(journal), journal.open("rb", buffering=1 << 16) as file:
            _replay(run, journal.name, file)
    run.results += [result for incomplete in run.abandoned.values() for result in incomplete]
    run.finished = bool(journals) and not run.live and not run.abandoned
    return run


def _replay(run: Run, name: str, file: BinaryIO) -> None:
    live = _is_locked(file)
    finished = False
    cut_off: set[str] = set()
    running: dict[str, records.Began] = {}
    for line in file:
        # What follows the last newline is a torn write.
        if not line.endswith(b"\n"):
            break
        try:
            record = format_1.record(line, _DECODER) if run.info.format == 1 else _DECODER.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            run.damaged_lines += 1
            cut_off.update(running)
            continue
        match record:
            case records.Began():
                # A retry must not stand in for a run whose end was damaged.
                if record.case in running and record.case in cut_off:
                    run.results.append(_incomplete(running[record.case]))
                cut_off.discard(record.case)
                running[record.case] = record
            case records.Ended():
                run.results.append(record.result)
                running.pop(record.result.case, None)
            case records.Used() if record.environment not in run.environments:
                run.environments.append(record.environment)
            case records.Queried():
                run.drivers[record.api] = record.drivers
            case records.Source():
                run.scripts[record.case] = record.source
            case records.Found():
                run.findings.append(record.findings)
            case records.Resumed():
                run.results += record.incomplete
                run.abandoned = {
                    key: left for key, left in run.abandoned.items() if key not in record.journals
                }
            case records.Finished():
                finished = True
    incomplete = [_incomplete(began) for began in running.values()]
    if finished:
        run.results += incomplete
    elif live:
        run.live = True
    else:
        run.abandoned[name] = incomplete


def _is_locked(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _incomplete(began: records.Began) -> Result:
    cause, reason = Cause("harness_down"), "the machine or the harness went down while it ran"
    return Result(case=began.case, outcome=Outcome.INCOMPLETE, reason=reason, cause=cause, spec=began.spec)
