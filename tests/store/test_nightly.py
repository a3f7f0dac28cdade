import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from stored_runs import result
from support import make_case

from repro.model.evidence import Evidence, KernelLog
from repro.session import Session
from repro.store.journal import Journal, create_run
from repro.store.runs import list_runs, read_run

CRASH = "import ctypes; ctypes.string_at(8)"
NOTE_RUN = "import os; open('ran', 'a').write(os.path.basename(__file__) + '\\n')\n"
EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.fixture(autouse=True)
def without_devices(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_DEVICE_ROOT", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))


@pytest.fixture
def nightly(cli, tmp_path):
    def run(*args, status):
        done = cli("nightly", "suite", "--reports", "out", *args)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads((tmp_path / "out/comparison.json").read_text())["headline"]

    return run


def start_nightly(folder):
    command = [sys.executable, "-m", "repro", "nightly", "suite", "--retries", "0"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def test_a_regression_stays_red_until_it_is_accepted(cli, nightly, script, tmp_path):
    script("raise ValueError('known')", "suite/a.py")
    script("pass", "suite/b.py")
    assert nightly(status=1) == "no baseline yet; 1 new failure, 1 new case"
    assert cli("accept").returncode == 0
    assert nightly(status=0) == "no change to the machine; 1 still failing"
    script("print('no device'); raise SystemExit(77)", "suite/b.py")
    for _ in range(2):
        assert nightly(status=1) == "no change to the machine; 1 lost coverage, 1 still failing"
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        "report.html",
        "summary.md",
        "junit.xml",
        "comparison.json",
    }
    cli("accept")
    nightly(status=0)


def test_a_forbidden_skip_is_red_in_every_report_and_in_a_new_container(cli, nightly, script, tmp_path):
    script("pass", "suite/a.py")
    script("print('no device'); raise SystemExit(77)", "suite/b.py")
    nightly(status=0)
    cli("accept", "--baseline", "lab.json")
    shutil.rmtree(tmp_path / "results")
    headline = nightly("--baseline", "lab.json", "--if-changed", "--require", "b", status=1)
    assert headline == "no change to the machine; 1 required but skipped"
    reports = {file.name: file.read_text() for file in (tmp_path / "out").iterdir()}
    assert reports["summary.md"].startswith("## Regression")
    assert "<h1>Regression" in reports["report.html"]
    assert 'failures="1"' in reports["junit.xml"]
    assert json.loads(reports["comparison.json"])["regressed"]


def test_a_failure_deleted_from_the_baseline_is_red_again_though_nothing_changed(
    cli, nightly, script, tmp_path
):
    script("raise ValueError", "suite/a.py")
    nightly("--retries", "0", status=1)
    cli("accept", "--baseline", "lab.json")
    shutil.rmtree(tmp_path / "results")
    baseline = tmp_path / "lab.json"
    baseline.write_text(json.dumps(json.loads(baseline.read_text()) | {"cases": {}}))
    nightly("--baseline", "lab.json", "--if-changed", "--retries", "0", status=1)


def test_a_night_that_ends_early_leaves_no_report_of_the_night_before(cli, nightly, script, tmp_path):
    script("pass", "suite/a.py")
    script("mine", "out/notes.txt")
    nightly(status=0)
    assert cli("nightly", "suite", "--reports", "out", "--baseline", "gone.json").returncode == 2
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["notes.txt"]


def test_two_suites_on_one_machine_each_resume_and_accept_their_own_night(cli, script, tmp_path):
    for suite in "ab":
        script(NOTE_RUN, f"{suite}/{suite}.py")
        cli("nightly", suite)
        cli("accept", "--baseline", f"{suite}.json")
    cli("nightly", "a", "--baseline", "a.json")
    night = list_runs(tmp_path / "results")[-1]
    (journal,) = night.glob("journal-*")
    journal.write_bytes(journal.read_bytes()[:-3])
    cli("nightly", "b", "--baseline", "b.json")
    assert "resuming it" in cli("nightly", "a", "--baseline", "a.json").stdout
    assert f"Accepted {night.name}" in cli("accept", "--baseline", "a.json").stdout


def test_retries_come_on_top_of_repeats(cli, script):
    script("raise ValueError", "suite/a.py")
    assert len(cli("nightly", "suite", "--json", "--repeat", "2", "--retries", "1").stdout.splitlines()) == 3


def test_accept_does_not_write_to_the_path_that_a_container_had(cli, nightly, script, tmp_path):
    script("pass", "suite/a.py")
    nightly(status=0)
    cli("accept", "--baseline", "job/lab.json")
    nightly("--baseline", "job/lab.json", status=0)
    shutil.rmtree(tmp_path / "job")
    done = cli("accept")
    assert (done.returncode, "give --baseline" in done.stderr, (tmp_path / "job").exists()) == (
        2,
        True,
        False,
    )


def test_a_retry_gives_the_rate_and_never_hides_the_crash(cli, script):
    script(f"import os\nif not os.path.exists('once'):\n    open('once', 'w').close(); {CRASH}", "suite/a.py")
    done = cli("nightly", "suite", "--json")
    assert [json.loads(line)["outcome"] for line in done.stdout.splitlines()] == ["segfault", "pass", "pass"]
    assert done.returncode == 1
    assert "Flaky (regression)\n  suite/a.py: segfault in 1 of 3 runs" in done.stderr


def test_a_throw_away_container_needs_only_the_committed_baseline(
    cli, nightly, script, tmp_path, monkeypatch
):
    script(NOTE_RUN, "suite/a.py")
    options = ("--machine", "lab", "--baseline", "lab.json")
    done = cli("nightly", "suite", *options)
    assert (done.returncode, "lab.json does not exist" in done.stderr) == (2, True)
    assert not (tmp_path / "ran").exists()

    def new_job(number):
        shutil.rmtree(tmp_path / "results", ignore_errors=True)
        monkeypatch.setenv("SLURM_JOB_ID", number)
        monkeypatch.setenv("SYCL_CACHE_DIR", f"{tmp_path}/job-{number}/sycl")

    new_job("7001")
    nightly("--machine", "lab", status=0)
    cli("accept", *options)
    new_job("7002")
    assert (
        cli("nightly", "suite", "--if-changed", *options).stdout
        == "Nothing has changed since the baseline.\n"
    )
    assert nightly(*options, status=0) == "no change to the machine; no change in outcome"
    script("raise ValueError", "suite/a.py")
    nightly(*options, "--retries", "0", status=1)
    cli("accept")
    assert '"error"' in (tmp_path / "lab.json").read_text()


def test_a_really_new_host_name_is_no_change(cli, nightly, script, tmp_path):
    if subprocess.run(["unshare", "-u", "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a UTS namespace")
    script("raise ValueError", "suite/a.py")
    nightly("--retries", "0", status=1)
    cli("accept")
    renamed = "import socket; socket.sethostname('job-2'); from repro.cli.main import main; main()"
    command = ["unshare", "-u", sys.executable, "-c", renamed, "nightly", "suite"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "no change to the machine; 1 still failing" in done.stdout) == (0, True)
    assert read_run(list_runs(tmp_path / "results")[-1]).info.identity.host == "job-2"


def test_if_changed_runs_after_a_change_to_a_case_its_modules_or_the_machine(
    nightly, script, tmp_path, monkeypatch
):
    script(NOTE_RUN + "raise ValueError", "suite/a.py")

    def runs_so_far():
        nightly("--if-changed", "--retries", "0", status=1)
        return len((tmp_path / "ran").read_text().split())

    assert [runs_so_far(), runs_so_far()] == [1, 1]
    script(NOTE_RUN + "raise KeyError", "suite/a.py")
    assert runs_so_far() == 2
    script("", "suite/_helper.py")
    assert runs_so_far() == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert runs_so_far() == 4


def test_the_next_run_records_the_case_that_went_down_and_resumes_after_it(cli, script, tmp_path):
    for name, rest in {"a": "", "b": "import time; time.sleep(60)", "c": ""}.items():
        script(NOTE_RUN + rest, f"suite/{name}.py")
    ran = tmp_path / "ran"
    ran.touch()
    with start_nightly(tmp_path) as harness:
        while "b.py" not in ran.read_text() and harness.poll() is None:
            time.sleep(0.01)
        harness.kill()
    done = cli("nightly", "suite")
    assert done.returncode == 1
    assert "went down in suite/b.py, which is incomplete; resuming it" in done.stdout
    assert ran.read_text().split() == ["a.py", "b.py", "c.py"]
    (folder,) = list_runs(tmp_path / "results")
    assert [each.outcome for each in read_run(folder).results] == ["pass", "incomplete", "pass"]
    assert read_run(folder).finished


def test_a_report_that_cannot_be_written_does_not_make_the_next_night_stale(cli, nightly, script, tmp_path):
    script(NOTE_RUN, "suite/a.py")
    done = cli("nightly", "suite", "--reports", "suite/a.py/out")
    assert (done.returncode, "cannot write the report" in done.stderr) == (2, True)
    nightly(status=0)
    assert (tmp_path / "ran").read_text().split() == ["a.py", "a.py"]


def test_results_from_before_a_change_of_the_machine_are_not_resumed(nightly, script, tmp_path, monkeypatch):
    script(NOTE_RUN, "suite/a.py")
    nightly(status=0)
    (journal,) = (tmp_path / "results").glob("*/journal-*")
    journal.write_bytes(journal.read_bytes()[:-3])
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    nightly(status=0)
    assert (tmp_path / "ran").read_text().split() == ["a.py", "a.py"]


def test_kill_9_at_20_random_points_loses_no_finished_result_and_each_run_resumes(script, tmp_path):
    names = [f"suite/{index:03}.py" for index in range(130)]
    for name in names:
        script(NOTE_RUN + "import time; time.sleep(0 if os.path.exists('hurry') else 0.04)", name)
    rng, finished = random.Random(9), {}
    for attempt in range(21):
        if attempt == 20:
            (tmp_path / "hurry").touch()
        with start_nightly(tmp_path) as harness:
            if attempt < 20:
                # Some kills come at the start or in the take-over, the others in or between cases.
                shown = [harness.stdout.readline() for _ in range(rng.randrange(4))]
                time.sleep(rng.uniform(0, 0.08 if shown else 0.4))
                harness.kill()
            said = "".join(shown if attempt < 20 else []) + harness.stdout.read()
        assert harness.returncode == (-9 if attempt < 20 else 1), said
        stored = {
            each.case: each for run in list_runs(tmp_path / "results") for each in read_run(run).results
        }
        assert all(stored[case] == each for case, each in finished.items())
        assert all(
            stored[line.split("] ")[1].split()[0]].outcome == "pass"
            for line in said.splitlines()
            if line.startswith("[")
        )
        finished = stored
    (folder,) = list_runs(tmp_path / "results")
    run = read_run(folder)
    assert sorted(each.case for each in run.results if each.case in names) == names
    assert {each.outcome.value for each in run.results if each.case in names} == {"pass", "incomplete"}
    assert run.finished
    started = (tmp_path / "ran").read_text().split()
    assert len(started) == len(set(started))


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        ({"unkillable": [1]}, "could not be killed"),
        ({"evidence": Evidence(kernel_log=KernelLog(gpu_wedged=True))}, "wedged"),
    ],
)
def test_failures_after_lasting_harm_are_suspect_in_every_worker(script, tmp_path, harm, said):
    folder = create_run(tmp_path)
    fails, passes = (
        make_case(name=name, script=str(script(source, name)))
        for name, source in {"f.py": "1/0", "p.py": ""}.items()
    )
    with Session() as first, Session() as second:
        first.store_in(Journal(folder))
        second.store_in(Journal(folder))
        assert not second.run(fails).suspect
        assert not first.run(fails, review=lambda _: result("culprit", "hang", **harm)).suspect
        assert not first.run(passes).suspect
        for runner in (first, second):
            suspect = runner.run(fails).suspect
            assert "culprit" in suspect
            assert said in suspect


def test_the_workflow_example_passes_actionlint():
    actionlint = os.environ.get("REPRO_TEST_ACTIONLINT") or shutil.which("actionlint")
    if not actionlint:
        pytest.skip("actionlint is neither on PATH nor in REPRO_TEST_ACTIONLINT")
    done = subprocess.run([actionlint, EXAMPLES / "nightly.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
