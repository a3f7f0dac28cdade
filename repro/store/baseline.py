"""The accepted baselines: one small JSON file for each machine."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from repro.disk import encode, replace_file, writing
from repro.errors import ReproError
from repro.model import Identity
from repro.secrets import scrubbed
from repro.store import format_1
from repro.store.facts import facts_of
from repro.store.records import RunInfo, read_versioned
from repro.store.runs import Run, find_run, readable_runs
from repro.store.snapshot import Snapshot, snapshot_of

_ACCEPTED = "accepted"
"""In a run's folder: the files that it was accepted into, one a line."""
LONGEST_NAME = 200


def default_path(results: Path, machine: str) -> Path:
    name = quote(machine, safe="", errors="replace")
    if len(name) > LONGEST_NAME:
        raise ReproError(f"the machine's name is longer than {LONGEST_NAME} characters")
    return results / "baselines" / f"{name}.json"


def read_baseline(path: Path) -> Snapshot:
    if not os.path.exists(path):
        raise ReproError(
            f"the baseline {path} does not exist; to make it, run `repro nightly` without --baseline, "
            "then `repro accept --baseline FILE`"
        )
    baseline = read_versioned(path, Snapshot, f"the baseline {path}")
    if baseline.format == 1:
        baseline.cases = {scrubbed(case): scrubbed(tally) for case, tally in baseline.cases.items()}
    for case, tally in baseline.cases.items():
        if not tally.consistent:
            raise ReproError(
                f"in the baseline {path}, the outcome of {case!r} does not fit its signatures, runs and "
                'failures; to expect a pass, write {"outcome":"pass"} and nothing more'
            )
        if baseline.format == 1:
            symptoms = tuple(tuple(format_1.symptoms(signature)) for signature in tally.signatures)
            baseline.cases[case] = replace(tally, symptoms=symptoms)
    return baseline


def baseline_for(results: Path, info: RunInfo, named: Path | None = None) -> Snapshot | None:
    """A machine that has no name and a new host name takes the last baseline of another such machine."""
    identity = info.identity
    if named is None and info.plan and info.plan.baseline:
        named = Path(info.plan.baseline)
    path = named or default_path(results, identity.machine)
    if named or os.path.lexists(path):
        return read_baseline(path)
    if identity.name:
        return None
    others = [other for file in path.parent.glob("*.json") if not (other := read_baseline(file)).machine]
    own = facts_of(info.fingerprint, (), {})["machine"]

    def alike(other: Snapshot) -> bool:
        return all(other.facts.get("machine", {}).get(part) == own.get(part) for part in ("CPU", "GPU"))

    nearest = max(others, key=lambda other: (alike(other), other.started), default=None)
    if nearest is None or alike(nearest):
        return nearest
    # On other hardware, nobody has seen this machine's failures.
    return replace(
        nearest, cases={case: tally for case, tally in nearest.cases.items() if not tally.failures}
    )


def run_to_accept(results: Path, identity: Identity, named: Path | None) -> Path:
    """This machine's last nightly run, or failing that its last run of any kind."""
    runs = list(readable_runs(results))
    if not runs:
        return find_run(results)
    runs = [each for each in runs if each[1].plan] or runs
    if named and os.path.exists(named):
        runs = [each for each in runs if not _of_another_suite(each[1], named)]
        if not runs:
            raise ReproError(
                f"the nights in {results} were compared with other files than {named}; name a run"
            )
    for folder, info in runs:
        if info.identity.machine == identity.name if identity.name else info.identity.host == identity.host:
            return folder
    # A container is gone by the time someone accepts its run.
    if not identity.name and len({info.identity.name for _, info in runs}) == 1:
        return runs[0][0]
    known = ", ".join(sorted({info.identity.machine for _, info in runs}))
    raise ReproError(f"{results} has no run of {identity.machine}; name a run, or a --machine among: {known}")


def _of_another_suite(info: RunInfo, named: Path) -> bool:
    if info.suite is None:
        return False
    places = (info.suite, os.path.join(info.cwd, info.suite))
    return os.path.realpath(named) not in map(os.path.realpath, places)


def write_baseline(run: Run, path: Path, machine: str | None = None) -> None:
    if not run.finished:
        advice = (
            "it is still running" if run.live else "it did not finish; `repro nightly` resumes its own runs"
        )
        raise ReproError(f"cannot accept {run.folder.name}: {advice}")
    if not run.results:
        raise ReproError(f"cannot accept {run.folder.name}: it has no results")
    snapshot = snapshot_of(run)
    with writing(path, "the baseline"):
        replace_file(path, _layout(replace(snapshot, machine=machine or snapshot.machine)))
    # The run may be on a read-only disk, where nothing can prune it either.
    with suppress(OSError), (run.folder / _ACCEPTED).open("ab") as marks:
        marks.write(os.fsencode(path.absolute()) + b"\n")


def _layout(snapshot: Snapshot) -> bytes:
    """A line for each fact and each case, so that a commit shows what was accepted."""
    head = msgspec.json.format(encode(replace(snapshot, cases={})), indent=2).removesuffix(b"{}\n}")
    lines = (b"    %s: %s" % (encode(case), encode(snapshot.cases[case])) for case in sorted(snapshot.cases))
    return head + b"{\n" + b",\n".join(lines) + b"\n  }\n}\n"


def baseline_runs(results: Path) -> set[str]:
    """The names of the runs that are, or may be, a baseline."""
    names = {read_baseline(file).run for file in (results / "baselines").glob("*.json")}
    # A run may have been accepted from a copy, into the file that later runs were compared with.
    for named in {info.plan.baseline for _, info in readable_runs(results) if info.plan}:
        if named and os.path.isfile(named):
            names.add(read_baseline(Path(named)).run)
    for marks in results.glob(f"*/{_ACCEPTED}"):
        for line in marks.read_bytes().splitlines():
            try:
                names.add(read_baseline(Path(os.fsdecode(line))).run)
            except ReproError:
                # The file has moved, or is on another machine.
                names.add(marks.parent.name)
    return names
