import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from support import deny_ptrace, is_alive, run, wait_until

from repro.store.runs import find_run, read_run

SCATTERS = """
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
orphan = subprocess.check_output("setsid sleep 600 >/dev/null & echo $!", shell=True, text=True)
open("pids.tmp", "w").write(f"{os.getpid()} {os.getppid()} {orphan}")
os.rename("pids.tmp", "pids")
time.sleep(600)
"""


@contextmanager
def harness(tmp_path, *args, **options):
    with (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", *map(str, args)]
        process = subprocess.Popen(
            command, cwd=tmp_path, stdout=log, stderr=log, start_new_session=True, **options
        )
    try:
        wait_until((tmp_path / "pids").exists)
        yield process, list(map(int, (tmp_path / "pids").read_text().split()))
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("traced", ["1", "0"])
@pytest.mark.parametrize("fork", [False, True])
def test_a_detached_process_does_not_outlive_its_case(engine, script, fork, traced):
    source = "os.system('setsid sleep 600 & echo $!')"
    result = run(engine, script, source, fork=fork, env={"REPRO_PTRACE": traced})
    assert result.outcome == "pass"
    assert not is_alive(int(result.output))
    assert "left 1 process" in result.warnings[0]


@pytest.mark.parametrize("preexec", [None, deny_ptrace], ids=["traced", "denied"])
@pytest.mark.parametrize("mode", ["--fork", "--fresh"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_harness(script, tmp_path, number, mode, preexec):
    with harness(tmp_path, "repro", "run", mode, script(SCATTERS), preexec_fn=preexec) as (process, pids):
        os.killpg(process.pid, number)
        assert process.wait(60) == (-9 if number == signal.SIGKILL else 128 + number)
        wait_until(lambda: not any(map(is_alive, pids)))
    (result,) = read_run(find_run(tmp_path / "results")).results
    assert result.outcome == "incomplete"
    assert (result.line is None) == (number == signal.SIGKILL), "the backtraces are saved first"


def test_nothing_outlives_the_supervisor_either(script, tmp_path):
    with harness(tmp_path, "repro", "run", script(SCATTERS)) as (process, pids):
        os.kill(pids[1], signal.SIGKILL)
        assert process.wait(60) == 1
        wait_until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("kind", ["case", "forked test"])
def test_nothing_outlives_pytest(script, tmp_path, kind, number):
    source = "# /// script\n# [tool.repro]\n# ///" + SCATTERS
    if kind == "forked test":
        source = "def test_it():" + SCATTERS.replace("\n", "\n    ")
    with harness(tmp_path, "pytest", "--repro", "--forked", script(source)) as (process, pids):
        process.send_signal(number)
        assert process.wait(60) != 0
        wait_until(lambda: not any(map(is_alive, pids)))


def test_sigusr1_prints_backtraces_and_kills_nothing(script, tmp_path):
    source = """
    import os, time
    open("pids", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.5)
    """
    with harness(tmp_path, "repro", "run", script(source)) as (process, _):
        process.send_signal(signal.SIGUSR1)
        wait_until(lambda: "case.py:" in (tmp_path / "log").read_text())
        (tmp_path / "go").touch()
        assert process.wait(60) == 0


def test_a_flood_keeps_its_head_and_tail_in_bounded_memory(script, tmp_path):
    source = """
    import os, time
    print("the head")
    for _ in range(2000):
        os.write(1, b"\\xff" * 1_000_000)
    print("the tail")
    open("pids", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
    """
    with harness(tmp_path, "repro", "run", "--repeat", "2", script(source)) as (process, _):
        ours = (process.pid, psutil.Process(process.pid).children()[0].pid)
        peaks = [Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0] for pid in ours]
        (tmp_path / "go").touch()
        assert process.wait(120) == 0
    assert sum(map(int, peaks)) < 150 << 10
    stored = read_run(find_run(tmp_path / "results"))
    output = stored.output(stored.results[0])
    assert output.startswith("the head") and output.endswith("the tail\n") and "bytes left out" in output


def test_a_crash_leaves_no_core_file(cli, script, tmp_path):
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    path = script("import os\nos.abort()")
    done = cli(
        "run", "--json", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (hard, hard))
    )
    assert json.loads(done.stdout)["outcome"] == "abort"
    assert sorted(os.listdir(tmp_path)) == ["case.py", "results"]


@pytest.fixture
def cgroup():
    """Makes a version 1 control group, and removes it."""
    made = []

    def make(controller):
        own = Path("/proc/self/cgroup").read_text().partition(f":{controller}:")[2].partition("\n")[0]
        folder = Path(f"/sys/fs/cgroup/{controller}{own}/repro-test-{os.getpid()}")
        try:
            folder.mkdir()
        except OSError:
            pytest.skip(f"cannot make a {controller} control group here")
        made.append(folder)
        return folder

    yield make
    for folder in made:
        if (folder / "freezer.state").exists():
            (folder / "freezer.state").write_text("THAWED")
        wait_until(lambda folder=folder: not (folder / "tasks").read_text())
        folder.rmdir()


def test_an_unkillable_child_is_reported_and_the_run_goes_on(engine, script, cgroup):
    group = cgroup("freezer")
    source = f"""
child = subprocess.Popen(["sleep", "600"])
print(child.pid)
with open("{group}/tasks", "w") as tasks, open("{group}/freezer.state", "w") as state:
    print(child.pid, file=tasks, flush=True)
    print("FROZEN", file=state)
time.sleep(0.3)
"""
    result = run(engine, script, source)
    assert (result.outcome, result.unkillable) == ("pass", [int(result.output)])
    assert run(engine, script, "crash()").outcome == "segfault"


def test_the_out_of_memory_killer_is_named(engine, script, cgroup):
    group = cgroup("memory")
    (group / "memory.limit_in_bytes").write_text(str(50 << 20))
    result = run(engine, script, f"open('{group}/tasks', 'w').write('0')\nhog = b'x' * (400 << 20)")
    assert (result.outcome, result.reason) == ("killed", "killed by the out-of-memory killer")
    log = result.evidence.kernel_log
    assert any("Killed process" in line for line in log.lines) == log.available
