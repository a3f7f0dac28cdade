"""What a run may take of the machine, and leave on it."""

import os
import resource
import signal
import subprocess
import sys
import tempfile

import pytest
from support import run, wait_until

from repro.scratch import remove_abandoned, scratch_folder

GROWS = """
import ctypes, time
time.sleep(0.3)
batches = []
todo = [1, 2, 3, 4]
while todo:
    batches.append(b"x" * 10_000_000)
    todo.pop()
ctypes.memset(len(batches[3]), 0, 1)
"""


def test_a_candidate_may_take_little_more_memory_than_the_original(cli, script, tmp_path):
    # Should the cap fail, this limit keeps the machine safe.
    def safely():
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))

    peak = (
        "import resource, subprocess, sys\nsubprocess.run(sys.argv[1:])\n"
        "print(resource.getrusage(-1).ru_maxrss)"
    )
    command = [sys.executable, "-c", peak, sys.executable, "-m", "repro", "reduce", script(GROWS), "--fresh"]
    said = subprocess.check_output([*command, "--budget", "10"], cwd=tmp_path, preexec_fn=safely, text=True)
    assert (tmp_path / "case_reduced.py").exists()
    assert 40 << 10 < int(said.split()[-1]) < 1 << 20


def test_the_memory_limit_is_for_all_processes_together(engine, script):
    source = "os.fork(), os.fork()\nheld = b'x' * 60_000_000\ntime.sleep(30)"
    result = run(engine, script, source, memory=150_000_000)
    assert (result.outcome, result.cause.kind) == ("killed", "memory_limit")
    assert 80e6 < run(engine, script, "held = b'x' * 80_000_000\ndel held").peak_memory < 150e6


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_scratch_folder_goes_with_the_next_run_at_the_latest(cli, script, tmp_path, monkeypatch, number):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    command = [sys.executable, "-m", "repro", "reduce", script("import time\ntime.sleep(60)")]
    default = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=default) as process:
        wait_until(lambda: os.listdir(temporary))
        cli("run", "--command", "true")
        assert os.listdir(temporary), "it is in use"
        process.send_signal(number)
    assert bool(os.listdir(temporary)) == (number == signal.SIGKILL)
    cli("run", "--command", "true")
    assert os.listdir(temporary) == []


def test_kernel_caches_stay_within_the_budget(cli, script, index, tmp_path):
    index.add("lib", "1.0")
    case = script(
        "import os, lib\n"
        "open(os.environ['TRITON_CACHE_DIR'] + '/' + str(os.getpid()), 'w').write('x' * 3000000)"
    )
    kept = []
    for _ in range(3):
        assert cli("run", case, "--with", "lib", "--cache-budget", "5MB").returncode == 0
        kept.append(len(list(tmp_path.glob("cache/*/kernels/*/triton/*"))))
    assert kept == [1, 0, 1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("repro run case.py >&-", "standard output is closed"),
        ("mkdir gone; cd gone; rmdir ../gone; repro run --command true", "working folder has been deleted"),
        ("repro sweep case.py --settings wide.toml", "wide.toml is not UTF-8"),
        ("REPRO_KNOWN_ISSUES=wide.toml repro run case.py >/dev/null", "wide.toml is not UTF-8"),
        ("UV_CONFIG_FILE=wide.toml repro run case.py --with lib", "wide.toml is not UTF-8"),
        ("PIP_CONFIG_FILE=wide.toml repro run case.py --with lib", "wide.toml is not UTF-8"),
        ("repro nightly case.py --baseline wide.toml", "wide.toml is not UTF-8"),
    ],
)
def test_a_broken_setting_gets_one_line(script, tmp_path, no_settings, line, words):
    script("import os\nos.abort()")
    (tmp_path / "wide.toml").write_text("# empty\n", "utf-16")
    line = line.replace("repro ", f"{sys.executable} -m repro ")
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (2, 1, True), done.stderr


def test_closed_input_and_error_streams_do_no_harm(script, tmp_path):
    line = (
        f"{sys.executable} -m repro run "
        f"{script('import sys; print(sys.stdin.read(), file=sys.stderr)')} <&- 2>&-"
    )
    assert subprocess.run(["bash", "-c", line], cwd=tmp_path).returncode == 0


def test_a_new_scratch_folder_survives_the_clean_up_of_another_run(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    make, removed = os.mkdir, []

    def make_and_lose_the_race(*args):
        try:
            make(*args)
        except FileExistsError:
            remove_abandoned()
            removed.append(not os.path.exists(args[0]))
            raise

    monkeypatch.setattr(os, "mkdir", make_and_lose_the_race)
    with scratch_folder() as folder:
        remove_abandoned()
        assert removed == [True] and folder.is_dir()
