"""What the shell hides, and what really ran."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from programs import PRELUDE
from support import make_case, wait_until

from repro.engine.verdict.fate import Fate, place_of

PROGRAMS = {
    "ok": "print('fine')",
    "crash": "crash()",
    "raises": "raise KeyError('label')",
    "leaves": "libc.exit(0)",
    "skips": "print('no device')\nsys.exit(77)",
    "floods": "while True:\n    print('line')",
    "serves": "signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))\nopen('up', 'w')\ntime.sleep(60)",
    "pool": "from concurrent.futures import ProcessPoolExecutor as Pool\n"
    "Pool(1, multiprocessing.get_context('fork')).submit(crash).result()",
    "launches": (
        "env = dict(os.environ, RANK='1')\nsubprocess.run([sys.executable, sys.argv[1]], env=env, check=True)"
    ),
    "filters": "subprocess.run('python raises.py 2>&1 | grep label', shell=True, check=True)",
    "flaky": "assert os.path.exists('tried') or not open('tried', 'w')",
    "killed": "os.kill(os.getpid(), 9)",
    "obeys": "signal.signal(signal.SIGTERM, lambda *_: os._exit(0))\nopen('up', 'w')\ntime.sleep(60)",
    "pipes": "subprocess.run('python crash.py | cat', shell=True, check=True)",
}


@pytest.fixture
def judge(engine, script, tmp_path):
    for name, source in PROGRAMS.items():
        script(PRELUDE + source, f"{name}.py")
    script('attempt() { "$@" || true; }\ntrain() { python raises.py; }\n', "lib.sh")
    script("import os\nos._exit(0)", "lib/site-packages/hurried.py")

    def run(line, **env):
        env["PATH"] = f"{os.path.dirname(sys.executable)}:{os.defpath}"
        return engine.run(make_case(name="line", command=line, cwd=str(tmp_path), env=env, timeout=60))

    return run


@pytest.mark.parametrize(
    ("line", "outcome", "words"),
    [
        ("python pool.py 2>&1 | tee log", "segfault", "BrokenProcessPool"),
        ("echo start; python pool.py 2>&1 | sort", "segfault", "SIGSEGV"),
        ("python raises.py | tee log", "error", "KeyError: 'label'"),
        ("python raises.py > log 2>&1", "error", "KeyError: 'label'"),
        ("python launches.py raises.py 2>&1 | tee log", "error", "KeyError: 'label'"),
        ("no-such-program | tee log", "error", "not found"),
        ("cat no-such-file | wc -l", "error", "No such file"),
        ("python skips.py | tee log", "skip", "no device"),
        ("python leaves.py", "early_exit", "before its end"),
        ("python launches.py leaves.py", "early_exit", "rank 1"),
        ("python pipes.py", "segfault", "SIGSEGV"),
        ("python - <<END | tee log\nimport os; os.abort()\nEND", "abort", "SIGABRT"),
        ("python crash.py; python raises.py", "segfault", "then: exited with status 1"),
        ("if ! python crash.py; then exit 1; fi", "segfault", "SIGSEGV"),
        ("python crash.py || true; exit 3", "error", "status 3"),
        ("if python crash.py; then :; fi; python raises.py", "error", "KeyError"),
        ("python crash.py | tee log && echo ok; echo done", "segfault", ""),
        ("python crash.py | tee log || echo failed", "segfault", ""),
        ('python crash.py; echo "status $?"', "segfault", ""),
        ("python raises.py > log 2>&1; s=$?; echo $s", "error", "KeyError"),
        ("python crash.py && python ok.py; echo done", "segfault", ""),
        ("python < raises.py; echo done", "error", "KeyError"),
        ("python crash.py && gpu=1; echo done", "pass", ""),
        ("die() { exit 1; }; python crash.py || die", "segfault", ""),
        ("a=ok.py b=crash.py; python $a || true; python $b | tee log", "segfault", ""),
        ("sleep 9 & python killed.py | tee log; kill $!", "killed", ""),
        (". ./lib.sh; train; echo done", "error", "KeyError"),
        ("pyhton ok.py | tee log; echo done", "error", "not found"),
        ("(python crash.py &); sleep 2", "segfault", ""),
        (". ./lib.sh; attempt python raises.py; echo done", "pass", ""),
        ("python filters.py", "pass", ""),
        ("yes / | xargs ls -ld | head -1", "pass", ""),
        ("echo ok.py | xargs grep -l absent | wc -l", "pass", ""),
        ("python raises.py || gpu=false; python ok.py", "pass", ""),
        ("set -e; ls *.pt | xargs -r rm; python ok.py", "pass", ""),
        (
            'retry() { for i in 1 2; do "$@"; s=$?; [ $s = 0 ] && return 0; done; return $s; }; '
            "retry python flaky.py; echo done",
            "pass",
            "",
        ),
        ("python obeys.py & until [ -e up ]; do sleep 0.1; done; kill $!; wait $!", "pass", ""),
        ("python obeys.py & until [ -e up ]; do sleep 0.1; done; kill -USR1 $!; wait", "pass", ""),
        ("v=$(python crash.py) || v=default", "pass", ""),
        ("python crash.py; s=$?; [ $s = 139 ] && exit 0; exit $s", "pass", ""),
        ("for try in crash ok; do python $try.py && break; done", "pass", ""),
        ("yes | head -1", "pass", ""),
        ("python floods.py | head -1", "pass", ""),
        ("python ok.py | grep warning | wc -l", "pass", ""),
        ("rm no-such-file; python -c 'import absent'; python ok.py", "pass", ""),
        ("python serves.py & until [ -e up ]; do sleep 0.1; done; kill $!; wait; echo done", "pass", ""),
        ("python serves.py & until [ -e up ]; do sleep 0.1; done; kill -9 $!; wait; echo done", "pass", ""),
        ("PYTHONPATH=lib/site-packages python -m hurried", "pass", ""),
    ],
)
def test_a_line_is_judged_as_a_careful_shell_would(judge, line, outcome, words):
    result = judge(line)
    assert (result.outcome, words in result.reason) == (outcome, True), result.reason


def test_a_guard_that_fails_leaves_a_warning(judge):
    result = judge("python raises.py && python ok.py; echo done")
    assert (result.outcome, "exited with status 1" in result.warnings[0]) == ("pass", True)


def test_a_crash_that_the_line_deals_with_leaves_a_warning_also_at_night(cli, script):
    script(PRELUDE + "crash()", "crash.py")
    done = cli("nightly", "--command", f"{sys.executable} crash.py || true")
    assert (done.returncode, "died of SIGSEGV" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("python crash.py | tee log", "segfault"),
        ("python raises.py | tee log", "error"),
        ("python pool.py | tee log", "segfault"),
        ("python crash.py | tee log || true", "pass"),
    ],
)
def test_without_ptrace_a_pipe_does_not_hide_a_pythons_failure(judge, line, outcome):
    assert judge(line, REPRO_PTRACE="0").outcome == outcome


@pytest.mark.parametrize(
    ("text", "fate"),
    [
        ("cd x && job 2>&1 | tee log", Fate.DECIDES),
        ("set -e\njob | tee log\nother", Fate.DECIDES),
        ("job || { echo failed; exit 2; }\nother", Fate.DECIDES),
        ("other 1\njob\nother || true", Fate.PASSED_OVER),
        ('run() { "$@"; }\nrun /bin/job\nrun a || true', Fate.PASSED_OVER),
        ('echo "$(job)"', Fate.QUERIED),
        ("if a; then b; elif job; then c; fi", Fate.EXAMINED),
        ("until job; do sleep 1; done", Fate.EXAMINED),
        ("job &\nwait $! || echo failed", Fate.EXCUSED),
        ("job || exit 0", Fate.EXCUSED),
    ],
)
def test_the_text_says_what_becomes_of_a_failure(text, fate):
    assert place_of(text, ("/bin/job",)).fate is fate


@pytest.mark.parametrize("traced", ["1", "0"])
@pytest.mark.parametrize("handler", ["lambda *_: sys.exit(0)", "signal.SIG_DFL"])
def test_a_job_that_is_preempted_before_the_harness_is_incomplete(script, tmp_path, handler, traced):
    case = script(f"{PRELUDE}signal.signal(signal.SIGTERM, {handler})\nopen('up', 'w')\ntime.sleep(60)")
    command, env = (
        [sys.executable, "-m", "repro", "run", "--json", case],
        os.environ | {"REPRO_PTRACE": traced},
    )
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as harness:
        wait_until((tmp_path / "up").exists)
        psutil.Process(harness.pid).children(recursive=True)[-1].terminate()
        time.sleep(0.3)
        harness.terminate()
        assert json.loads(harness.stdout.read())["outcome"] == "incomplete"
    assert harness.returncode == 128 + signal.SIGTERM


@pytest.fixture
def other(script, tmp_path):
    """Another environment, with a program of its own."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    site = next(tmp_path.glob("other/lib/*/site-packages"))
    (site / "numpy-0.1.dist-info").mkdir()
    script(f"#!{tmp_path}/other/bin/python\n", "tools/job").chmod(0o755)
    return site


def test_the_versions_of_a_command_are_those_that_ran(cli, other):
    assert json.loads(cli("run", "--json", "--command", "tools/job").stdout)["versions"]["numpy"] == "0.1"
    assert json.loads(cli("run", "--json", "--command", "true").stdout)["versions"] == {}


def test_a_command_that_leaves_the_chosen_environment_is_refused(cli, other):
    done = cli("run", "--python", sys.executable, "--command", "tools/job")
    assert (done.returncode, "other/bin/python, and not the Python that you asked for" in done.stderr) == (
        2,
        True,
    )


def test_a_helper_from_elsewhere_is_not_and_a_crash_has_its_own_versions(cli, script, other):
    crash, busy = script(PRELUDE + "crash()"), "other/bin/python -c 'sum(range(9999999))'"
    done = cli("run", "--json", "--python", sys.executable, "--command", f"{busy}; python {crash}")
    assert json.loads(done.stdout)["outcome"] == "segfault"
    done = cli("run", "--json", "--command", f"{sys.executable} -m this; other/bin/python {crash}")
    assert json.loads(done.stdout)["versions"]["numpy"] == "0.1"


def test_a_change_to_a_commands_own_environment_is_a_change(cli, other):
    night = ["nightly", "--if-changed", "--command", "tools/job"]
    cli(*night), cli("accept")
    assert "Nothing has changed" in cli(*night).stdout
    (other / "numpy-0.1.dist-info").rename(other / "numpy-0.2.dist-info")
    assert "numpy 0.1 to 0.2" in cli(*night).stdout


def test_a_python_that_cannot_start_is_untestable_in_a_command(cli, script):
    line = f"PYTHONHOME={{}} {sys.executable} {script('pass')}"
    done = cli("bisect", "--command", line, "--values", f"{sys.base_prefix},nowhere")
    assert (done.returncode, "cannot test nowhere" in done.stderr) == (2, True)
