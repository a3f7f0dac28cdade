"""What an earlier release stored opens whole, and what it accepted stays accepted."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace
from programs import DEADLOCKS, ENDINGS, PRELUDE

import repro
from repro.model import SIGNATURE_RULES, Case, Command, Description, Limits, Script
from repro.store import format_1
from repro.store.baseline import read_baseline, write_baseline
from repro.store.records import Record
from repro.store.snapshot import snapshot_of
from repro.workflows.nightly.comparison import Kind, compare

FORMAT_1 = Path(__file__).parent / "formats/1"
# `repro accept` of 0.1.0 wrote it, for every failing program of the table.
ACCEPTED = read_baseline(FORMAT_1 / "endings.json")


@pytest.fixture(scope="module")
def tonight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    (folder / "endings").mkdir()
    sources = DEADLOCKS | {name: source for name, (_, source) in ENDINGS.items()}
    for case in ACCEPTED.cases:
        (folder / case).write_text(f"{PRELUDE}{sources[Path(case).stem]}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return repro.load(repro.run_all("endings", results="results").folder)


def described_better(run):
    """As a later release might: every signature is new, and so is a symptom of each failure."""
    results = [
        replace(each, signature=f"better {number}", symptoms=(*each.symptoms, "newly seen"))
        for number, each in enumerate(run.results)
    ]
    return replace(run, results=results, info=replace(run.info, signature_rules=SIGNATURE_RULES + 1))


def kinds(comparison):
    return {each.case: each.kind for each in comparison.differences}


@pytest.mark.parametrize("written_by", ["0.1.0", "this release"])
def test_an_accepted_failure_stays_green_when_it_is_described_better(tonight, tmp_path, written_by):
    write_baseline(tonight, tmp_path / "baseline.json")
    accepted = ACCEPTED if written_by == "0.1.0" else read_baseline(tmp_path / "baseline.json")
    comparison = compare(accepted, snapshot_of(described_better(tonight)))
    assert kinds(comparison) == dict.fromkeys(ACCEPTED.cases, Kind.STILL_FAILING)
    assert not comparison.regressed


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("reads_null", "aborts_and_says_segfault"),
        ("aborts_and_says_segfault", "frees_a_bad_pointer"),
        ("raises", "fails_unrelated_to_a_childs_crash"),
        ("raises", "reads_null"),
        ("exits_with_a_message", "exits_with_a_segfaults_status"),
        ("takes_a_lock_twice", "gets_sigterm"),
    ],
)
def test_another_failure_is_red_also_under_other_rules(tonight, was, now):
    old = replace(ACCEPTED, cases={f"endings/{now}.py": ACCEPTED.cases[f"endings/{was}.py"]})
    assert kinds(compare(old, snapshot_of(described_better(tonight))))[f"endings/{now}.py"] is (
        Kind.DIFFERENT_FAILURE
    )


def test_under_the_same_rules_only_the_signature_counts(tonight):
    elsewhere = replace(described_better(tonight), info=tonight.info)
    assert set(kinds(compare(snapshot_of(tonight), snapshot_of(elsewhere))).values()) == {
        Kind.DIFFERENT_FAILURE
    }


@pytest.mark.parametrize(
    ("signature", "symptoms"),
    [
        ("segfault in mkl_lapack_sgehrd (libtorch_cpu.so)", ["SIGSEGV", "in libtorch_cpu.so"]),
        ("stack overflow at exit in Node::~Node (libtorch_cpu.so)", ["SIGSEGV", "in libtorch_cpu.so"]),
        ("abort at import in libpocl.so under clBuildProgram", ["SIGABRT", "in libpocl.so"]),
        ("segfault at exit in strlen (libc.so)", ["SIGSEGV"]),
        ("segfault at `load(x) in y (libz.so)`", ["SIGSEGV"]),
        ("bus_error in save (torch/serialization.py)", ["SIGBUS"]),
        ("hang in libgomp.so under at::TensorIteratorBase::for_each", ["stopped"]),
        ("AssertionError at `assert x`", ["raised AssertionError"]),
        ("exited with status -N", ["status -N"]),
        ("incomplete", []),
    ],
)
def test_an_old_signature_shows_its_symptoms(signature, symptoms):
    assert format_1.symptoms(signature) == symptoms


def test_every_field_of_an_old_case_is_kept():
    flat = {
        "name": "a.py[gpu] --steps 3",
        "script": "a.py",
        "args": ["--ipex", "--steps", "3"],
        "env": {"A": "1", "B": None},
        "cwd": "/srv",
        "dependencies": ["torch"],
        "requires_python": ">=3.8",
        "timeout": 5.0,
        "stall": 2.0,
        "limits": {"stack": -1},
        "writable": ["/srv/out"],
        "variant": "gpu",
        "device": "xpu",
        "needs_gpu": True,
        "marks": ["ipex"],
        "report": "TICKET-1",
        "reported_outcome": "hang",
        "reported_versions": {"torch": "1.11.0"},
        "control": "a.py[cpu]",
        "reduced": True,
    }

    def migrated(spec):
        line = json.dumps({"type": "began", "case": spec["name"], "spec": spec}).encode()
        return format_1.record(line, msgspec.json.Decoder(Record)).spec

    assert migrated({"name": "true", "command": "true"}) == Case("true", Command("true"))
    assert migrated(flat) == Case(
        flat["name"],
        Script(
            "a.py",
            args=("--ipex", "--steps", "3"),
            env={"A": "1", "B": None},
            cwd="/srv",
            dependencies=("torch",),
            requires_python=">=3.8",
        ),
        Limits(timeout=5, stall=2, resources={"stack": -1}, writable=("/srv/out",)),
        Description(
            variant="gpu",
            given_args=("--steps", "3"),
            device="xpu",
            needs_gpu=True,
            marks=("ipex",),
            report="TICKET-1",
            reported_outcome=repro.Outcome.HANG,
            reported_versions={"torch": "1.11.0"},
            control="a.py[cpu]",
            reduced=True,
        ),
    )


def test_every_value_of_an_old_result_is_kept():
    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[key]) for key, value in old.items() if key != "spec")
        return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new

    lines = [
        line for file in sorted(FORMAT_1.glob("run/journal-*")) for line in file.read_text().splitlines()
    ]
    stored = [
        result
        for record in map(json.loads, lines)
        for result in ([record["result"]] if "result" in record else record.get("incomplete", []))
    ]
    assert len(stored) == 6
    assert within(stored, json.loads(msgspec.json.encode(repro.load(FORMAT_1 / "run").results)))


@pytest.mark.parametrize("command", ["show --all", "report --upstream --case crashes", "report -o -"])
def test_the_commands_open_an_old_run(cli, command):
    done = cli(*command.split(), "--run", FORMAT_1 / "run")
    assert done.returncode == 0, done.stderr
    assert "ctypes.string_at(8)" in done.stdout
