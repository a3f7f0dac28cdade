"""Writing a run. Secrets are removed from all of it here."""

import fcntl
import os
import sys
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from zlib import crc32

from msgspec.structs import replace

from repro.disk import Place, encode, replace_file, sync_folder, writing
from repro.errors import ReproError
from repro.machine.fingerprint import identify, take_fingerprint
from repro.model import SIGNATURE_RULES, Api, Case, Driver, Environment, Findings, Result
from repro.secrets import learn, scrubbed
from repro.store import records
from repro.store.records import NightlyPlan, RunInfo, read_info


def results_folder(chosen: Place | None = None) -> Path:
    return Path(chosen or os.environ.get("REPRO_RESULTS") or "results")


def describe_run(
    machine: str | None = None, plan: NightlyPlan | None = None, argv: list[str] | None = None
) -> RunInfo:
    """A run that starts here and now."""
    argv = argv or sys.argv
    learn(os.environ, argv)
    return RunInfo(
        signature_rules=SIGNATURE_RULES,
        started=datetime.now(timezone.utc),
        argv=argv,
        cwd=os.getcwd(),
        identity=identify(machine),
        fingerprint=take_fingerprint(),
        plan=plan,
    )


def run_folder(results: Path, info: RunInfo, key: str) -> Path:
    """The fraction of a second keeps names in order; the key keeps runs apart."""
    return results.absolute() / f"{info.started:%Y%m%d-%H%M%S-%f}-{crc32(os.fsencode(key)):08x}"


def open_run(results: Path, info: RunInfo, key: str) -> Path:
    """Writers that give the same start and key share one run."""
    folder = run_folder(results, info, key)
    with writing(results):
        (folder / "output").mkdir(parents=True, exist_ok=True)
        replace_file(folder / "run.json", encode(scrubbed(info)))
        sync_folder(folder.parent)
    return folder


def create_run(results: Path, info: RunInfo | None = None) -> Path:
    return open_run(results, info or describe_run(), os.urandom(8).hex())


class Journal:
    """Appends to a run. Each process writes its own file, so writers never interleave."""

    is_local = True

    def __init__(self, folder: Path) -> None:
        self._start(folder, read_info(folder))
        self._count = 0
        with writing(folder):
            # Numbered, since the clock may be wrong after a reboot.
            self._id = f"{len(list(folder.glob('journal-*'))):04}-{os.urandom(3).hex()}"
            self._file = (folder / f"journal-{self._id}.jsonl").open("xb", buffering=0)
            sync_folder(folder)
        # The lock tells readers that the run is alive. Some cluster file systems have none.
        with suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_EX)

    def _start(self, folder: Path, info: RunInfo) -> None:
        self.folder = folder
        self.info = info
        self.drivers: dict[Api, list[Driver]] = {}
        self.environments: dict[str, Environment] = {}
        self._scripts: set[str] = set()

    def close(self, *, finished: bool) -> None:
        with writing(self.folder), self._file:
            if finished:
                self.append(records.Finished(), sync=True)

    def use(self, environment: Environment) -> None:
        if environment.python not in self.environments:
            self.environments[environment.python] = environment
            self.append(records.Used(environment), sync=False)

    def begin(self, case: Case, *, sync: bool = True) -> None:
        self.append(records.Began(case.name, case), sync)

    def end(self, result: Result, *, sync: bool = True) -> Result:
        """Returns the result as stored, with its output moved to a file."""
        result = scrubbed(result)
        try:
            stored = self._store_output(result, sync=sync and result.outcome.failed)
        except ReproError as error:
            # The verdict may still fit where the output did not.
            self._write(
                records.Ended(replace(result, output="", warnings=[*result.warnings, str(error)])), sync
            )
            raise
        self._write(records.Ended(stored), sync)
        return stored

    def keep_script(self, case: str, source: str) -> None:
        if case not in self._scripts:
            self._scripts.add(case)
            self.append(records.Source(case, source), sync=False)

    def add_drivers(self, api: Api, drivers: list[Driver]) -> None:
        self.drivers[api] = drivers
        self.append(records.Queried(api, drivers), sync=False)

    def add_findings(self, findings: Findings) -> None:
        self.append(records.Found(findings), sync=True)

    def take_over(self, abandoned: dict[str, list[Result]]) -> None:
        incomplete = [result for results in abandoned.values() for result in results]
        self.append(records.Resumed(list(abandoned), incomplete), sync=True)

    def _store_output(self, result: Result, *, sync: bool) -> Result:
        if result.other_run:
            result = replace(result, other_run=self._store_output(result.other_run, sync=sync))
        if not result.output:
            return result
        self._count += 1
        name = f"output/{self._id}-{self._count}.log"
        with writing(self.folder), (self.folder / name).open("wb") as file:
            file.write(result.output.encode("utf-8", "replace"))
            if sync:
                file.flush()
                os.fdatasync(file.fileno())
        return replace(result, output="", output_file=name)

    def append(self, record: records.Record, sync: bool) -> None:
        self._write(scrubbed(record), sync)

    def _write(self, record: records.Record, sync: bool) -> None:
        line = memoryview(encode(record) + b"\n")
        with writing(self.folder):
            start = self._file.tell()
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError:
                # Half a line would spoil the next one too.
                self._file.truncate(start)
                self._file.seek(start)
                raise
            if sync:
                os.fdatasync(self._file.fileno())
