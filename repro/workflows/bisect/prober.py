"""Runs the case at one point and stores the result, so that an interrupted search can go on."""

import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from repro.digest import digest
from repro.disk import replace_file, writing
from repro.engine.controller.engine import Engine
from repro.environments.errors import Unavailable
from repro.environments.stand_ins import watching
from repro.errors import ReproError
from repro.machine.driver_files import read_driver_files
from repro.machine.variables import steering_variables
from repro.model.case import Case
from repro.model.header import read_source
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.store.runs import Journal, Run, create_run, read_run
from repro.workflows.bisect.axis import Axis, Point
from repro.workflows.failure import derived_limits, first_limits, hit_limit

_UNFINISHED = "unfinished-search"
MOST_LOST_RUNS = 3
STOPPED = "the search stopped while it ran"
WENT_DOWN = "the machine went down while it ran; --restart tries it again"


class Prober:
    def __init__(self, axis: Axis, engine: Engine, journal: Journal, show: Callable[[str], None]) -> None:
        self.axis = axis
        self.journal = journal
        self.show = show
        self.earlier: dict[str, list[Result]] = {}
        self.went_down: set[str] = set()
        self.limits = first_limits(axis.case)
        self._engine = engine
        self._lost = 0

    def derive_limits(self, first: Result) -> None:
        self.limits = derived_limits(self.axis.case, first)

    def recall(self, point: Point) -> None:
        """Gives a point the runs that it had before the interruption."""
        point.results += self.earlier.pop(self._name(point), [])
        if self._name(point) in self.went_down:
            point.unavailable = WENT_DOWN

    def run(self, point: Point) -> Result | None:
        """None when the case cannot be run there; the point then says why."""
        while not point.unavailable:
            try:
                result = self._attempt(point)
            except Unavailable as error:
                point.unavailable = str(error)
            else:
                if result:
                    point.results.append(result)
                    return result
        return None

    def _name(self, point: Point) -> str:
        return f"{self.axis.case.name} @ {point.label}"

    def _attempt(self, point: Point) -> Result | None:
        """None for a run that was lost, or that a shortcut may have swayed."""
        if not self.axis.cached(point):
            self.show(f"{point.label}: fetching")
        case, python, stand_ins = self.axis.open(point)
        case = replace(case, name=self._name(point), timeout=self.limits.timeout, stall=self.limits.stall)
        self.journal.use(self._engine.environment(python))
        if case.script:
            self.journal.keep_script(case.name, read_source(Path(case.script)))
        self.journal.begin(case.name, spec=case)
        disturbed = self.axis.busy
        try:
            with watching(stand_ins) as opened:
                result = self._engine.run(case, python)
            self._lost += result.outcome is Outcome.INCOMPLETE
            if result.outcome is Outcome.INCOMPLETE and self._lost <= MOST_LOST_RUNS:
                self.show(f"{point.label}: {result.reason}; running again")
                return None
            _check_machine(result)
        except (KeyboardInterrupt, ReproError):
            self.journal.end(_void(case, STOPPED))
            raise
        if opened:
            self.show(
                f"{point.label}: the script uses {', '.join(sorted(opened))}; fetching that and running again"
            )
            self.axis.complete(opened)
            return None
        if hit_limit(result) or result.outcome is Outcome.KILLED:
            self.axis.quiet()
            if disturbed:
                self.show(f"{point.label}: {result.outcome} during a download; running again without one")
                return None
        if _did_not_start(case, result):
            self.journal.end(_void(case, result.reason))
            raise Unavailable(result.reason)
        self.journal.end(result)
        return result


def _void(case: Case, reason: str) -> Result:
    return Result(case=case.name, outcome=Outcome.INCOMPLETE, reason=reason, spec=case)


def _did_not_start(case: Case, result: Result) -> bool:
    """125 is how docker and podman say that the container did not."""
    if not case.command:
        return result.outcome is Outcome.EARLY_EXIT and result.reason.endswith("before it started")
    if result.reason.startswith(("exited with status 126", "exited with status 127")):
        return result.reason.endswith(("not found", "Permission denied")) or (
            "No such file" in result.reason and "shared object" not in result.reason
        )
    return result.reason.startswith("exited with status 125")


def _check_machine(result: Result) -> None:
    if result.outcome is Outcome.INCOMPLETE:
        cause = "; ".join([result.reason, *result.warnings])
        raise ReproError(f"{result.case}: {cause}. The same command resumes the search")
    if result.outcome.failed:
        said = f"{result.reason}\n{result.evidence.last_words}"
        full = any(
            shutil.disk_usage(folder).free < 1 << 16 < shutil.disk_usage(folder).total
            for folder in (".", tempfile.gettempdir())
        )
        if full or "No space left on device" in said or "Disk quota exceeded" in said:
            raise ReproError(
                f"the disk filled up while {result.case} ran; free some, and the same command resumes"
            )


def _search_key(kind: str, axis: Axis) -> str:
    """Runs are reused only while the script, its environment and the drivers are as they were."""
    machine = (steering_variables(os.environ, socket.gethostname()), read_driver_files())
    return digest(kind, axis.case, os.getcwd(), axis.identity, machine)


def _boot() -> list[str]:
    return [socket.gethostname(), Path("/proc/sys/kernel/random/boot_id").read_text().strip()]


def _interrupted(results: Path, key: str) -> tuple[Run, list[str]] | None:
    for marker in sorted(results.glob(f"*/{_UNFINISHED}"), reverse=True):
        found, *boot = marker.read_text().split() or [""]
        if found == key and not (run := read_run(marker.parent)).live:
            return run, boot
    return None


@contextmanager
def probing(
    kind: str, axis: Axis, results: Path, show: Callable[[str], None], *, restart: bool
) -> Iterator[Prober]:
    key = _search_key(kind, axis)
    earlier = _interrupted(results, key)
    if earlier and restart:
        (earlier[0].folder / _UNFINISHED).unlink()
        earlier = None
    folder = earlier[0].folder if earlier else create_run(results)
    with Engine() as engine, Journal(folder) as journal:
        prober = Prober(axis, engine, journal, show)
        if earlier:
            _resume(prober, *earlier)
        with writing(folder):
            replace_file(folder / _UNFINISHED, " ".join([key, *_boot()]).encode())
        for point in axis.points:
            prober.recall(point)
        yield prober
        (folder / _UNFINISHED).unlink()


def _resume(prober: Prober, run: Run, boot: list[str]) -> None:
    host, now = _boot()
    rebooted = boot[:1] == [host] and boot[1:] != [now]
    reason = WENT_DOWN if rebooted else STOPPED
    abandoned = {name: [replace(r, reason=reason) for r in left] for name, left in run.abandoned.items()}
    prober.journal.take_over(abandoned)
    cut = [result for left in abandoned.values() for result in left]
    prober.went_down = {result.case for result in (*run.results, *cut) if result.reason == WENT_DOWN}
    finished = [result for result in run.results if result.outcome is not Outcome.INCOMPLETE]
    for result in finished:
        prober.earlier.setdefault(result.case, []).append(result)
    prober.show(f"resuming after {len(finished)} runs; --restart starts over")
