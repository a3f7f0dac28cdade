import json
import os
import resource
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from stored_runs import result, store, writing_to

from repro.errors import ReproError
from repro.store.baseline import read_baseline
from repro.store.journal import Journal, create_run
from repro.store.records import FORMAT_VERSION
from repro.store.runs import find_run, list_runs, read_run
from repro.store.snapshot import snapshot_of
from repro.workflows.nightly.comparison import compare

FORMATS = Path(__file__).parent / "formats"


def outcomes(folder):
    return [(each.case, each.outcome.value) for each in read_run(folder).results]


def test_a_journal_cut_at_any_byte_keeps_every_whole_result(tmp_path):
    folder = store(tmp_path, result("a.py"), result("é.py", "segfault"))
    (journal,) = folder.glob("journal-*")
    whole = journal.read_bytes()
    for length in range(len(whole)):
        journal.write_bytes(whole[:length])
        lines = whole[:length].split(b"\n")[:-1]
        began, ended = (sum(tag in line[:20] for line in lines) for tag in (b"began", b"ended"))
        expected = ["pass", "segfault"][:ended] + ["incomplete"] * (began - ended)
        run = read_run(folder)
        assert [each.outcome for each in run.results] == expected
        assert not run.finished


def test_a_line_zeroed_by_a_power_cut_costs_only_its_own_result(tmp_path):
    folder = store(tmp_path, result("a.py", "segfault"), result("b.py"))
    (journal,) = folder.glob("journal-*")
    journal.write_bytes(journal.read_bytes().replace(b"segfault", b"\0" * 8))
    assert sorted(outcomes(folder)) == [("a.py", "incomplete"), ("b.py", "pass")]
    assert read_run(folder).damaged_lines == 1


def test_a_retry_does_not_stand_in_for_a_crash_whose_line_is_damaged(tmp_path):
    folder = store(tmp_path, result("a.py", "segfault"), result("b.py"), result("a.py"), result("a.py"))
    (journal,) = folder.glob("journal-*")
    journal.write_bytes(journal.read_bytes().replace(b"segfault", b"\0" * 8))
    assert [outcome for case, outcome in outcomes(folder) if case == "a.py"] == ["incomplete", "pass", "pass"]


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_write_that_fails_halfway_spoils_neither_earlier_nor_later_results(tmp_path):
    with writing_to(create_run(tmp_path)) as journal:
        journal.end(result("a.py"))
        with pytest.raises(ReproError, match="cannot write results"), files_limited_to(5000):
            journal.end(result("b.py", reason="x" * 9000))
        with pytest.raises(ReproError, match="cannot write results"), files_limited_to(5000):
            journal.end(result("c.py", "abort", output="x" * 9000))
        journal.end(result("d.py"))
    assert outcomes(journal.folder) == [("a.py", "pass"), ("c.py", "abort"), ("d.py", "pass")]


def test_a_full_disk_is_named_and_leaves_earlier_results_readable(tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64k", "none", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("this user may not mount a small disk")
    try:
        stored = 0
        with pytest.raises(ReproError, match="No space left"), writing_to(create_run(tmp_path)) as journal:
            while True:
                journal.end(result(f"{stored}.py"))
                stored += 1
        with pytest.raises(ReproError, match="No space left"):
            create_run(tmp_path)
        (folder,) = list_runs(tmp_path)
        assert len(outcomes(folder)) == stored > 10
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_a_case_that_is_still_running_is_not_incomplete(tmp_path):
    journal = Journal(create_run(tmp_path))
    journal.begin(result("a.py").spec)
    assert (read_run(journal.folder).live, outcomes(journal.folder)) == (True, [])
    journal.close(finished=False)
    assert (read_run(journal.folder).live, outcomes(journal.folder)) == (False, [("a.py", "incomplete")])


def test_a_run_is_finished_only_when_all_its_writers_are(tmp_path):
    folder = store(tmp_path, result("a.py"))
    assert read_run(folder).finished
    Journal(folder).close(finished=False)
    assert not read_run(folder).finished


def test_a_newer_format_is_refused_by_name(tmp_path):
    folder = store(tmp_path, result("a.py"))
    (folder / "run.json").write_text(json.dumps({"format": FORMAT_VERSION + 1, "started": 5}))
    with pytest.raises(ReproError, match=f"{folder.name} is in format {FORMAT_VERSION + 1}"):
        read_run(folder)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_run_and_a_baseline_of_each_format_version_are_read(version):
    run = read_run(FORMATS / str(version) / "run")
    assert (run.info.format, run.finished, run.damaged_lines) == (version, True, 0)
    assert {each.outcome.value for each in run.results} == {"pass", "segfault", "skip", "incomplete"}
    crash = next(each for each in run.results if each.outcome.crashed)
    assert crash.evidence.processes[0].threads[0].frames
    assert "about to crash" in run.output(crash)
    baseline = read_baseline(FORMATS / str(version) / "baseline.json")
    comparison = compare(baseline, snapshot_of(run))
    assert (comparison.regressed, comparison.changes) == (False, [])


def test_text_that_is_not_utf8_is_stored(tmp_path, monkeypatch):
    name = os.fsdecode(b"caf\xe9.py")
    monkeypatch.setattr("sys.argv", [name, "https://me:s3cr3t@index.example/simple"])
    run = read_run(store(tmp_path, result(name, "error", output=name)))
    assert run.info.argv == ["caf?.py", "https://index.example/simple"]
    assert run.output(run.results[0]) == "caf?.py"


def test_a_run_from_elsewhere_cannot_show_this_machines_files(tmp_path):
    (tmp_path / "private").write_text("s3cr3t")
    names = ["../private", str(tmp_path / "private"), "output/link", "output/gone"]
    folder = store(tmp_path, *(result("a.py", output_file=name) for name in names))
    (folder / "output/link").symlink_to(tmp_path / "private")
    run = read_run(folder)
    assert [run.output(each) for each in run.results] == [""] * 4


def test_runs_are_found_by_path_name_part_and_place(tmp_path):
    with pytest.raises(ReproError, match="holds no runs"):
        find_run(tmp_path)
    first, second = store(tmp_path), store(tmp_path)
    assert find_run(tmp_path) == find_run(tmp_path, "last") == find_run(tmp_path, "20260102") == second
    assert find_run(tmp_path, "previous") == find_run(tmp_path / "other", str(first)) == first
    with pytest.raises(ReproError, match="fits 2 runs"):
        find_run(tmp_path, "202601")
    with pytest.raises(ReproError, match="holds no run 'nope'"):
        find_run(tmp_path, "nope")


def test_a_copy_keeps_the_order_of_runs_made_within_one_second(tmp_path):
    names = [create_run(tmp_path / "a").name for _ in range(5)]
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    assert [run.name for run in list_runs(tmp_path / "b")] == names
