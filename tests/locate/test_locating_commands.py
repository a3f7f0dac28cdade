"""Who locates unasked, who does not, and what each command does with a located failure."""

import json
import shlex
import subprocess
import sys

from heap_scripts import LIBC, late_abort

import repro
from repro.model import Outcome

HEADER = "# /// script\n# [tool.repro]\n# ///\n"
COUNT = "open('runs', 'a').write('x')\n"


def test_a_users_job_runs_once_and_the_printed_command_finds_the_cause(cli, script, tmp_path):
    script(late_abort().replace("print(", COUNT.strip() + "; print("))
    first = cli("run", "case.py", "--", "two words").stdout
    assert (tmp_path / "runs").read_text() == "x"
    assert "at line 5" in first
    assert "only where it surfaced" in first
    command = shlex.split(first.partition("to find the cause: ")[2].splitlines()[0])
    assert command == ["repro", "run", "--locate", "case.py", "--", "two words"]
    second = cli(*command[1:])
    assert second.returncode == 1
    assert "at line 3: c.memset" in second.stdout
    assert "this is the guilty line" in second.stdout


def test_a_failure_that_goes_away_keeps_its_verdict(script, tmp_path):
    path = script(LIBC + "'LD_PRELOAD' in os.environ or libc.abort()")
    result = repro.run(path, locate=True, results=tmp_path, env={"LD_PRELOAD": None})
    assert (result.outcome, result.located, result.other_run.outcome) == (Outcome.ABORT, False, Outcome.PASS)
    assert any("went away" in warning for warning in result.warnings)


def test_a_failure_that_only_the_aids_bring_is_not_the_verdict(script, tmp_path):
    path = script(LIBC + "'LD_PRELOAD' in os.environ and libc.abort()")
    result = repro.run(path, locate=True, results=tmp_path, env={"LD_PRELOAD": None})
    assert (result.outcome, result.other_run.outcome) == (Outcome.PASS, Outcome.ABORT)
    assert any("ended in `abort" in warning for warning in result.warnings)


def test_the_first_run_gives_the_verdict_of_a_job_that_changes_its_folder(cli, script):
    script("import os\nos.mkdir('out')")
    assert cli("run", "--locate", "case.py").returncode == 0


def test_a_command_that_preloads_its_own_library_is_told_that_it_had_no_guards(cli):
    assert (
        "without the guards"
        in cli("run", "--locate", "--command", f"LD_PRELOAD= {sys.executable} -c 1").stdout
    )


def test_an_accepted_misuse_hides_no_new_crash_behind_it(cli, script):
    stale = LIBC + "block = libc.malloc(4000); libc.free(block); c.string_at(block + 100, 1)\n"
    script(stale + "c.string_at(0)")
    cli("nightly", "case.py", "--retries", 0), cli("accept")
    script(stale + "os.abort()")
    assert "1 different failure" in cli("nightly", "case.py", "--retries", 0).stdout


def test_without_a_compiler_it_says_so(cli, script, monkeypatch, tmp_path):
    script(late_abort())
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    done = cli("run", "--locate", "case.py")
    assert done.returncode == 1
    assert "it needs a C compiler" in done.stdout
    assert "guilty" not in done.stdout
    search = cli("reduce", "--locate", "case.py")
    assert (search.returncode, "it needs a C compiler" in search.stderr) == (2, True)


def test_pytest_locates_a_case_unless_told_not_to(script, tmp_path):
    script(HEADER + late_abort())
    for options, line in (([], 6), (["--repro-no-locate"], 8)):
        command = [sys.executable, "-m", "pytest", "case.py", "--junitxml=out.xml", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1
        assert f'name="repro.line" value="{line}"' in (tmp_path / "out.xml").read_text()


def test_nightly_keeps_an_accepted_failure_and_tells_two_heap_bugs_apart(cli, script):
    script(late_abort())
    assert cli("nightly", "case.py", "--no-locate", "--retries", 0).returncode == 1
    cli("accept")
    assert cli("nightly", "case.py").returncode == 0
    assert json.loads(cli("show", "case.py", "--json").stdout)["line"] == 3
    cli("accept")
    script(late_abort("libc.memfrob(c.c_void_p(first), 200_064)"))
    done = cli("nightly", "case.py", "--retries", 0)
    assert (done.returncode, "1 different failure" in done.stdout) == (1, True)


def test_the_upstream_report_has_the_cause_and_the_way_to_it(cli, script):
    script(late_abort())
    cli("run", "--locate", "case.py")
    report = cli("report", "--upstream").stdout
    assert "repro run --locate case.py" in report
    assert "past a block of 200,000" in report


def test_reduce_keeps_the_write_and_drops_what_only_noticed_it(cli, script, tmp_path):
    script(late_abort().replace("; ", "\n"))
    done = cli("reduce", "--locate", "case.py", "--output", "small.py")
    small = (tmp_path / "small.py").read_text()
    assert done.returncode == 0, done.stderr
    assert ("memset" in small, "free" in small) == (True, False)
    assert "repro run --locate small.py" in done.stdout


def test_bisect_follows_an_overrun_that_never_crashes_by_itself(script, tmp_path):
    path = script(LIBC + "c.memset(libc.malloc(4096), 0, int(sys.argv[1]))")
    answer = repro.bisect(path, args=["{}"], values="4090,4096,4097,4100", locate=True, results=tmp_path)
    assert (answer.good.point.label, answer.bad.point.label) == ("4096", "4097")


def test_bisect_does_not_call_a_write_into_the_padding_good(script, tmp_path):
    path = script(LIBC + "c.memset(libc.malloc(4082), 0, int(sys.argv[1]))")
    answer = repro.bisect(path, args=["{}"], values="4082,4090,4100", locate=True, results=tmp_path)
    assert [point.verdict for point in answer.points] == ["good", "untestable", "bad"]
