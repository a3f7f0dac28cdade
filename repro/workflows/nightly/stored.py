"""Opens, compares and accepts runs that are already stored."""

import os
from pathlib import Path

from msgspec import Struct

from repro.disk import Place
from repro.errors import ReproError
from repro.machine.fingerprint import identify
from repro.observer import Observer
from repro.store.baseline import default_path, read_baseline, run_to_accept, write_baseline
from repro.store.journal import results_folder
from repro.store.runs import Run, find_run, read_run
from repro.store.snapshot import Snapshot, snapshot_of
from repro.workflows.nightly import comparison


class Acceptance(Struct):
    baseline: Path
    comparison: comparison.Comparison
    """With the baseline that it replaced."""


def load(run: Place | None = None, *, results: Place | None = None) -> Run:
    """By its folder, a unique part of its name, `previous`, or by default the last."""
    return read_run(find_run(results_folder(results), os.fspath(run or "last")))


def compare(
    old: Place, new: Place = "last", *, results: Place | None = None, observer: Observer | None = None
) -> comparison.Comparison:
    """Each is a run, as for `load`, or a baseline file."""

    def snapshot(name: Place) -> tuple[Snapshot, Run | None]:
        if os.path.isfile(name):
            return read_baseline(Path(name)), None
        run = load(name, results=results)
        if observer and not run.finished:
            observer.note(f"the run {run.folder.name} did not finish")
        return snapshot_of(run), run

    before, (after, run) = snapshot(old)[0], snapshot(new)
    return comparison.compare(before, after, run=run)


def accept(
    run: Place | None = None,
    *,
    machine: str | None = None,
    baseline: Place | None = None,
    results: Place | None = None,
) -> Acceptance:
    """Makes a run the baseline; by default this machine's last nightly run."""
    results, named = results_folder(results), Path(baseline) if baseline else None
    chosen = load(run or run_to_accept(results, identify(machine), named), results=results)
    machine, plan = identify(machine).name, chosen.info.plan
    if named is None and plan and plan.baseline:
        named = Path(plan.baseline)
        if not os.path.exists(named):
            raise ReproError(
                f"{chosen.folder.name} was compared with {named}, which is not here; give --baseline FILE"
            )
    path = named or default_path(results, machine or chosen.info.identity.machine)
    # This also keeps a slip of the hand from overwriting a file of another kind.
    old = read_baseline(path) if os.path.isfile(path) and path.stat().st_size else None
    write_baseline(chosen, path, machine)
    return Acceptance(path, comparison.compare(old, snapshot_of(chosen), run=chosen))
