import os
import signal
import subprocess
import sys
import threading

import pytest
from programs import DEADLOCKS, ENDINGS, HEALTHY_WAITS
from support import find_python, make_case, run, wait_until

from repro.engine.controller.request import may_trace
from repro.workflows.discovery import command_case

CRASH = "import ctypes; ctypes.string_at(0)"


@pytest.mark.parametrize("how", ["fresh", "fork", "untraced"])
@pytest.mark.parametrize("name", ENDINGS)
def test_each_ending_gets_its_outcome(engine, script, name, how):
    outcome, source = ENDINGS[name]
    env = {"REPRO_PTRACE": "0"} if how == "untraced" else {}
    result = run(engine, script, source, fork=how == "fork", env=env)
    assert (result.outcome, result.other_run) == (outcome, None), result.reason
    assert result.mode == ("fork" if how == "fork" and not result.outcome.failed else "fresh")
    assert (result.signature is not None) == result.outcome.failed


@pytest.mark.parametrize("version", ["3.7", "3.13"])
@pytest.mark.parametrize(
    "name", ["finishes", "raises", "library_exits_with_zero", "reads_null", "fails_because_of_its_child"]
)
def test_the_oldest_and_a_new_python_are_targets(engine, script, version, name):
    outcome, source = ENDINGS[name]
    result = run(engine, script, source, find_python(version), fork=True)
    assert (result.outcome, result.other_run) == (outcome, None)
    assert result.versions["python"].startswith(version)
    assert (result.line is not None) == result.outcome.failed


@pytest.mark.parametrize("name", DEADLOCKS)
def test_a_deadlock_is_proven_long_before_the_limit(engine, script, name):
    result = run(engine, script, DEADLOCKS[name], timeout=40)
    assert (result.outcome, result.proven) == ("hang", True), result.reason


@pytest.mark.parametrize("name", HEALTHY_WAITS)
def test_a_wait_that_will_end_is_not_a_deadlock(engine, script, name):
    assert run(engine, script, HEALTHY_WAITS[name]).outcome == "pass"


@pytest.mark.parametrize("channel", ["fifo", "socket", "flock"])
def test_a_wait_that_an_outsider_can_end_is_not_a_deadlock(engine, script, tmp_path, channel):
    path = str(tmp_path / "c")
    outside, inside = {
        "fifo": ("os.mkfifo(p); f = open(p, 'w'); time.sleep(2)", "open(p).read()"),
        "socket": (
            "s = socket.socket(1); s.bind(p + '0'); s.listen(); os.rename(p + '0', p)\n"
            "c = s.accept(); time.sleep(2)",
            "s = socket.socket(1); s.connect(p); s.recv(1)",
        ),
        "flock": (
            "f = open(p + '0', 'w'); fcntl.flock(f, 2); os.rename(p + '0', p); time.sleep(3)",
            "f = open(p); fcntl.flock(f, 2)",
        ),
    }[channel]
    start = f"import fcntl, os, socket, time; p = {path!r}; "
    with subprocess.Popen([sys.executable, "-c", start + outside]):
        wait_until(lambda: os.path.exists(path))
        assert run(engine, script, start + inside).outcome == "pass"


def test_a_pool_that_hangs_after_its_worker_crashed_is_that_crash(engine, script):
    result = run(engine, script, "multiprocessing.get_context('fork').Pool(1).apply(crash)", timeout=6)
    assert result.outcome == "segfault"


@pytest.mark.parametrize("traced", ["1", "0"])
@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ("while True:\n    time.sleep(0.05)\n    print('.', end='')", "timeout"),
        ("\n".join(["time.sleep(0.15)"] * 200), "timeout"),
        ("print('start')\ntime.sleep(600)", "hang"),
        ("import re\nre.match('(a+)+b', 'a' * 80)", "hang"),
    ],
    ids=["prints", "moves_silently", "sleeps", "spins"],
)
def test_at_the_limit_progress_tells_a_timeout_from_a_hang(engine, script, source, outcome, traced):
    result = run(engine, script, source, timeout=3, env={"REPRO_PTRACE": traced})
    assert (result.outcome, result.proven) == (outcome, False)
    assert result.seconds >= 3
    assert result.line is not None


def test_a_stall_limit_spares_a_case_that_keeps_moving(engine, script):
    moving = "for step in range(15):\n    time.sleep(0.2)\n    print(step)"
    assert run(engine, script, moving, stall=2).outcome == "pass"
    assert run(engine, script, "time.sleep(600)", stall=1).outcome == "hang"


def test_a_fault_that_the_main_thread_outruns_is_not_lost(engine, script, tmp_path):
    """With the supervisor stopped, the faulting thread waits for it while the main thread exits."""
    source = """
def late():
    open("ready", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.01)
    crash()
threading.Thread(target=late, daemon=True).start()
while not os.path.exists("go"):
    time.sleep(0.01)
time.sleep(0.5)
open("ending", "w").close()
os._exit(0)
"""
    supervisor = engine.connection().process

    def hold_the_supervisor():
        wait_until((tmp_path / "ready").exists)
        threading.Event().wait(0.5)
        supervisor.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        wait_until((tmp_path / "ending").exists)
        threading.Event().wait(0.2)
        supervisor.send_signal(signal.SIGCONT)

    threading.Thread(target=hold_the_supervisor).start()
    assert run(engine, script, source, cwd=str(tmp_path)).outcome == "segfault"


@pytest.mark.parametrize("traced", ["1", "0"])
@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("true", "pass"),
        ("exit 3", "error"),
        ("echo no device; exit 77", "skip"),
        (f"{sys.executable} -c '{CRASH}'", "segfault"),
        (f"{sys.executable} -c '{CRASH}' && echo done", "segfault"),
        (f"timeout 60 {sys.executable} -c '{CRASH}'", "segfault"),
        ("yes | head -1", "pass"),
    ],
)
def test_a_command_is_judged_by_its_processes(engine, monkeypatch, line, outcome, traced):
    monkeypatch.setenv("REPRO_PTRACE", traced)
    assert engine.run(command_case(line)).outcome == outcome


@pytest.mark.parametrize("wrapper", ["", "timeout 60"])
@pytest.mark.parametrize(
    ("code", "outcome"), [(CRASH, "segfault"), ("import os; os.kill(os.getpid(), 9)", "killed")]
)
def test_a_pipe_to_tee_does_not_hide_a_death(engine, wrapper, code, outcome):
    result = engine.run(command_case(f"{wrapper} {sys.executable} -c '{code}' --schedule rr | tee /dev/null"))
    assert result.outcome == outcome
    assert result.reason.startswith("child process python")


def test_a_debugger_may_be_the_tracer(engine):
    assert may_trace({}, "python train.py --mode sudo now")
    assert not may_trace({}, "cd x && A=1 /usr/bin/gdb -batch python")
    assert not may_trace({"LD_PRELOAD": "/lib/libasan.so"})


def test_a_missing_or_unfit_dependency_is_a_skip(engine, script):
    assert (
        run(engine, script, "crash()", dependencies=("No_Such.Thing",)).reason
        == "No_Such.Thing is not installed"
    )
    assert run(engine, script, "crash()", dependencies=("pytest<1",)).outcome == "skip"
    assert run(engine, script, "crash()", requires_python="<3").outcome == "skip"
    assert (
        run(engine, script, "", dependencies=("PyTest>1", "absent; python_version < '3'")).outcome == "pass"
    )


def test_the_supervisors_death_is_never_a_pass(engine, script):
    result = run(engine, script, "os.kill(os.getppid(), 9)\ntime.sleep(60)")
    assert result.outcome == "incomplete"
    assert engine.run(make_case(name="next", command="true")).outcome == "pass"


def test_a_wait_that_an_alarm_could_end_is_a_hang_only_at_the_limit(engine, script):
    result = run(engine, script, "signal.signal(signal.SIGALRM, print)\nthreading.Event().wait()", stall=3)
    assert (result.outcome, result.proven) == ("hang", False)


STUCK = "import threading; threading.Event().wait()"


@pytest.mark.parametrize(
    "command",
    [
        "python job.py",
        "python launcher.py",
        f"python -c 'import signal; signal.alarm(4//2); {STUCK}'; true",
        f"perl -e 'alarm 2; exec @ARGV' python -c '{STUCK}' || true",
    ],
)
def test_a_job_that_outlives_a_childs_watchdog_is_not_ended(cli, script, command):
    script("import signal\ndef limit(seconds):\n    signal.alarm(seconds)", "tools/deep/guard.py")
    script(
        "import os\nfrom tools.deep import (\n    guard,\n)\n"
        f"if not os.fork():\n    guard.limit(2)\n    {STUCK}\nos.wait()",
        "job.py",
    )
    script(
        "import subprocess\nfrom signal import alarm as watchdog\n"
        f"subprocess.run(['python', '-c', '{STUCK}'], preexec_fn=lambda: watchdog(2))",
        "launcher.py",
    )
    done = cli("run", "--python", sys.executable, "--timeout", "60", "--command", command)
    assert done.returncode == 0, done.stdout
    assert "looks deadlocked" in done.stderr


def test_a_deadlock_is_proven_under_a_shell_with_an_exit_trap(engine, script):
    line = f"bash -c 'trap true EXIT; {sys.executable} {script(STUCK, 'alarm.py')}; true'"
    assert engine.run(make_case(name="trap", command=line, timeout=60)).proven
