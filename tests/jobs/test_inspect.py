"""`repro inspect`, on jobs that it did not start."""

import gzip
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from rank_programs import SKIPS
from support import deny_ptrace, wait_until

import repro
from repro.evidence import process, sampler
from repro.evidence.waits import wait_of

START = "import ctypes, os, signal, sys, threading, time\nprint('up', flush=True)\n"
BEAT = (
    "def beat():\n    while True:\n        print('alive', flush=True); time.sleep(0.2)\n"
    "threading.Thread(target=beat, daemon=True).start()\n"
)


@pytest.fixture
def job(script, background):
    return lambda source, **options: background(f"{sys.executable} {script(START + source)}", **options)


def is_free(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return all(
        "TracerPid:\t0" in text and "stop" not in text for text in ((t / "status").read_text() for t in tasks)
    )


def test_a_deadlock_is_proven_and_left_running(job, cli, tmp_path):
    stuck = job("threading.Event().wait()")
    done = cli("inspect", stuck.pid)
    assert (done.returncode, "hang: proven deadlock" in done.stdout) == (1, True)
    assert "at line 3 of case.py: threading.Event().wait()" in done.stdout
    assert "[libc.so]" in done.stdout
    assert (stuck.poll(), is_free(stuck.pid), (tmp_path / "results").exists()) == (None, True, False)


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        (BEAT + "threading.Event().wait()", "hang"),
        ("time.sleep(1000)", "hang"),
        ("while True: print(flush=True); time.sleep(2)", "running"),
        ("time.sleep(2.5)\ntime.sleep(1000)", "running"),
        ("e = threading.Event(); threading.Timer(2.5, e.set).start(); e.wait()\ntime.sleep(1000)", "running"),
        ("def f(n):\n    return n if n < 2 else f(n - 1) + f(n - 2)\nf(99)", "running"),
        ("import concurrent.futures as f\nf.ThreadPoolExecutor().submit(time.sleep, 3).result()", "running"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "running"),
    ],
)
def test_a_job_is_called_stuck_only_if_it_will_not_move_soon(job, result_of, source, outcome):
    result = result_of("inspect", job(source).pid)
    assert (result["outcome"], "spec" in result, result["signature"] is None) == (
        outcome,
        False,
        outcome != "hang",
    )


def test_a_second_inspection_sees_the_same_wait(job):
    pid = job("threading.Event().wait(1000)").pid
    waits = [repro.inspect(pid).evidence.processes[0].threads[0].waits_on for _ in range(2)]
    assert waits == ["blocked on a lock, with a time limit"] * 2


def test_ranks_are_summed_up(background, launch, result_of, tmp_path):
    launcher = background(launch("skips"))
    wait_until(lambda: len(list(tmp_path.glob("met-*-3-*"))) == 4)
    time.sleep(0.3)
    result = result_of("inspect", launcher.pid, "--stall", 2)
    assert (result["reason"].startswith(SKIPS), result["odd_ranks"]) == (True, [2])


def test_a_call_that_a_stop_would_break_goes_on(job):
    stuck = job(
        "libc = ctypes.CDLL(None)\n"
        "libc.epoll_wait(libc.epoll_create(1), ctypes.create_string_buffer(99), 1, -1)"
    )
    frames = repro.inspect(stuck.pid, stall=0.3).evidence.processes[0].threads[0].frames
    time.sleep(0.3)
    assert ("epoll_wait" in frames[0].function, stuck.poll()) == (True, None)


@pytest.mark.parametrize(
    "wait",
    ["import asyncio; asyncio.run(asyncio.sleep(3))", "c.epoll_wait(c.epoll_create(1), b' ' * 99, 1, 3000)"],
)
def test_a_timer_of_the_job_is_not_put_off(job, wait):
    timed = job(f"c, at = ctypes.CDLL(None), time.monotonic()\n{wait}\nprint(time.monotonic() - at)")
    time.sleep(1.5)
    repro.inspect(timed.pid, stall=0.1)
    assert 3 <= float(timed.stdout.readline()) < 4.4


def test_what_others_write_to_the_jobs_log_is_not_its_progress(job, cli, tmp_path):
    stuck = job("os.dup2(os.open('log', os.O_CREAT | os.O_WRONLY), 1); time.sleep(999)")
    with open(tmp_path / "log", "a") as log:
        assert cli("inspect", stuck.pid, "--stall", 4, stderr=log, capture_output=False).returncode == 1


def test_a_write_is_not_cut_short(job):
    writer = job("sys.exit(os.write(1, bytes(1 << 20)) != 1 << 20)")
    wait_until(lambda: wait_of(writer.pid, writer.pid).fragile)
    result = repro.inspect(writer.pid, stall=0.3)
    writer.stdout.read()
    assert (result.line, "no native frames" in result.warnings[0], writer.wait()) == (3, True, 0)


def test_killing_the_inspection_at_any_moment_leaves_the_job_unharmed(job):
    """The job counts real-time signals, of which none may be lost, and ends if it is ever stopped."""
    stuck = job(
        "number = signal.SIGRTMIN; read, write = os.pipe(); os.set_blocking(write, False)\n"
        "signal.signal(number, lambda *_: None); signal.set_wakeup_fd(write)\n"
        "signal.signal(signal.SIGCONT, lambda *_: os._exit(9)); print(flush=True)\n"
        "[threading.Thread(target=time.sleep, args=[999], daemon=True).start() for _ in range(8)]\n"
        "sys.stdin.readline(); print(len(os.read(read, 1 << 16)))"
    )
    stuck.stdout.readline()
    rng, sent, held = random.Random(1), 0, 0
    for _ in range(12):
        command = [sys.executable, "-m", "repro", "inspect", str(stuck.pid), "--stall", "0.05"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as inspection:
            while is_free(stuck.pid) and inspection.poll() is None:
                pass
            held += not is_free(stuck.pid)
            os.kill(stuck.pid, signal.SIGRTMIN)
            sent += 1
            time.sleep(rng.choice([0, 0.001, 0.02]))
            readers = psutil.Process(inspection.pid).children() if inspection.poll() is None else []
            inspection.send_signal(number := rng.choice([signal.SIGKILL, signal.SIGINT, signal.SIGSTOP]))
            for reader in readers if number == signal.SIGKILL else ():
                psutil.wait_procs([reader], 0)
                os.kill(reader.pid, 9) if reader.is_running() else None
            wait_until(lambda: is_free(stuck.pid))
            inspection.kill()
    assert (stuck.communicate("\n")[0], stuck.returncode, held > 3) == (f"{sent}\n", 0, True)


def test_processes_that_stand_alike_are_unwound_once_and_read_once(job, monkeypatch):
    forks = (
        "for _ in range(20):\n    if not os.fork(): break\nelse: print(flush=True)\nthreading.Event().wait()"
    )
    stuck, unwound, read = job(forks), [], []
    stuck.stdout.readline()
    time.sleep(0.5)
    unwind, apply = process.with_native_frames, sampler.in_children
    monkeypatch.setattr(
        "repro.workflows.inspect.watching.with_native_frames",
        lambda python, reader: unwind(python, lambda pids: unwound.extend(pids) or reader(pids)),
    )
    monkeypatch.setattr(
        sampler, "in_children", lambda f, pids, *a, **k: read.extend(pids) or apply(f, pids, *a, **k)
    )
    processes = repro.inspect(stuck.pid).evidence.processes
    assert [(each.threads[0].tid, each.threads[0].frames[0].kind) for each in processes] == [
        (each.pid, "native") for each in processes
    ]
    assert (len(processes), len(unwound), len(read) <= 23) == (21, 1, True)


def test_a_secret_of_the_job_is_not_printed(job, cli):
    stuck = job(
        "time.sleep(999 if 'hunter2hunter2' else 0)", env=os.environ | {"API_TOKEN": "hunter2hunter2"}
    )
    assert "time.sleep(999 if 'REMOVED'" in cli("inspect", stuck.pid).stdout


def test_without_the_right_it_says_what_to_run(job, cli):
    def without_the_right():
        import ctypes

        # CAP_SYS_PTRACE, which root alone has.
        ctypes.CDLL(None).prctl(24, 19, 0, 0, 0)

    guarded = job("ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print(flush=True); time.sleep(999)")
    guarded.stdout.readline()
    done = cli("inspect", guarded.pid, preexec_fn=without_the_right)
    assert (done.returncode, "may not read pid" in done.stderr) == (2, True)
    assert "SYS_PTRACE" in done.stderr or "sudo" in done.stderr


def test_where_ptrace_is_filtered_a_warning_says_so(job, result_of):
    result = result_of("inspect", job("time.sleep(999)").pid, preexec_fn=deny_ptrace)
    assert "no native frames" in result["warnings"][0]


@pytest.fixture
def dump(script, tmp_path):
    if Path("/proc/sys/kernel/core_pattern").read_text().strip() != "core":
        pytest.skip("this machine puts core files elsewhere")

    def make(source, name="core", **variables):
        def allow():
            resource.setrlimit(resource.RLIMIT_CORE, (1 << 30, resource.getrlimit(resource.RLIMIT_CORE)[1]))

        (folder := tmp_path / f"for-{name}").mkdir()
        subprocess.run(
            [sys.executable, script(START + source, f"{name}.py")],
            cwd=folder,
            preexec_fn=allow,
            env=os.environ | variables,
        )
        return shutil.move(next(folder.iterdir()), tmp_path / name)

    return make


def test_a_core_file_gives_the_crash_of_the_right_thread(dump, result_of):
    core = dump("def work():\n    ctypes.string_at(8)\nthreading.Thread(target=work).start()\ntime.sleep(99)")
    result = result_of("inspect", core)
    assert (result["outcome"], result["line"], result["warnings"]) == ("segfault", 4, [])
    assert result["signature"] == "segfault at `ctypes.string_at()`"
    assert result["evidence"]["processes"][0]["fault_address"] == 8


def test_a_secret_among_a_core_files_arguments_is_not_printed(dump, cli):
    again = "os.execv(sys.executable, [sys.executable, __file__, '--api-key', 'hunter2hunter2'])"
    core = dump(f"sys.argv[1:] or {again}\nos.abort() or 'hunter2hunter2'")
    assert "os.abort() or 'REMOVED'" in cli("inspect", core).stdout


def test_core_files_of_ranks_are_summed_up(dump, result_of):
    quits = "os.kill(os.getpid(), signal.SIGQUIT)"
    sources = [quits, "\n" + quits, quits]
    cores = [dump(source, f"r{rank}", RANK=str(rank), WORLD_SIZE="3") for rank, source in enumerate(sources)]
    result = result_of("inspect", *cores)
    assert (result["outcome"], sorted(rank for group in result["ranks"] for rank in group["ranks"])) == (
        "running",
        [0, 1, 2],
    )


def test_what_is_not_a_whole_core_file_is_explained(dump, cli, tmp_path):
    data = Path(dump("os.abort()")).read_bytes()
    files = {
        "cut short": data[: len(data) // 2],
        "gzip -dc": gzip.compress(data[:999]),
        "not a core file": b"x",
    }
    for advice, content in (files | {"damaged": data[:70]}).items():
        (tmp_path / "file").write_bytes(content)
        done = cli("inspect", "file")
        assert (done.returncode, advice in done.stderr) == (2, True)
    assert "no running process" in cli("inspect", 2**22 + 1).stderr
