"""Jobs that look stuck or slow, and are neither."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support import find_python, make_case, run, wait_until

PROOF_SECONDS = 1.6
"""Longer than a proof of deadlock takes."""
READY = "open('pid.new', 'w').write(str(os.getpid()))\nos.rename('pid.new', 'pid')\n"
STEADY = READY + "for step in range(15):\n    print(step)\n    time.sleep(0.1)"


@pytest.fixture
def while_it_runs(engine, script, tmp_path):
    """Calls `act` with the case's id, once it has written that."""

    def both(source, act, python=sys.executable, **fields):
        def outside():
            wait_until((tmp_path / "pid").exists)
            act(int((tmp_path / "pid").read_text()))

        with ThreadPoolExecutor() as pool:
            acting = pool.submit(outside)
            result = run(engine, script, source, python, cwd=str(tmp_path), **fields)
            assert result.outcome == "pass", result.reason
            acting.result()
        return result

    return both


def later(number):
    return lambda pid: (time.sleep(PROOF_SECONDS), os.kill(pid, number))


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("SIGUSR1", None),
        ("SIGIO", None),
        ("SIGTERM", None),
        ("SIGWINCH", None),
        ("SIGCHLD", None),
        ("SIGINT", "3.7"),
        ("SIGINT", "3.13"),
    ],
)
def test_a_signal_with_a_handler_can_end_a_wait(while_it_runs, name, version):
    source = (
        f"done = threading.Event()\nsignal.signal(signal.{name}, lambda *_: done.set())\n{READY}done.wait()"
    )
    while_it_runs(source, later(signal.Signals[name]), find_python(version) if version else sys.executable)


def test_so_can_one_that_asyncio_handles(while_it_runs):
    source = (
        "import asyncio\nloop = asyncio.new_event_loop()\nloop.add_signal_handler(signal.SIGHUP, loop.stop)\n"
    )
    while_it_runs(f"{source}{READY}loop.run_forever()", later(signal.SIGHUP))


@pytest.mark.parametrize("caught", ["KeyboardInterrupt", ""])
def test_so_can_a_ctrl_c_that_the_script_catches(while_it_runs, caught):
    source = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    source += f"{READY}try:\n    threading.Event().wait()\nexcept {caught}:\n    pass"
    while_it_runs(source, later(signal.SIGINT))


@pytest.mark.parametrize("version", ["3.7", "3.13"])
def test_the_handlers_that_every_python_has_do_not_stop_a_proof(engine, script, version):
    source = "import faulthandler\nfaulthandler.enable()\nsignal.signal(2, signal.default_int_handler)\n"
    source += "signal.signal(17, print)\nthreading.Event().wait()"
    assert run(engine, script, source, find_python(version)).proven


def test_a_semaphore_in_a_file_can_be_posted_from_outside(while_it_runs):
    (folder := Path(f"/dev/shm/repro-test-{os.getpid()}")).mkdir()
    (file := folder / "semaphore").write_bytes(bytes(4096))
    source = (
        f"import ctypes, mmap\nfile = open('{file}', 'r+b')\nmemory = mmap.mmap(file.fileno(), 0)\n"
        "semaphore = ctypes.byref(ctypes.c_char.from_buffer(memory))\n"
    )
    post = [sys.executable, "-c", f"{source}ctypes.CDLL(None).sem_post(semaphore)"]
    try:
        while_it_runs(
            f"{source}libc.sem_init(semaphore, 1, 0)\n{READY}libc.sem_wait(semaphore)",
            lambda _: (time.sleep(PROOF_SECONDS), subprocess.run(post, check=True)),
        )
    finally:
        file.unlink()
        folder.rmdir()


@pytest.mark.parametrize("own_copy", ["kept", "closed"])
@pytest.mark.parametrize("holder", ["in flight", "received"])
def test_a_pipe_end_that_was_sent_away_can_be_written_to(engine, script, tmp_path, holder, own_copy):
    take = "end = socket.recv_fds(connection, 1, 1)[1][0]\n"
    wait = f"time.sleep({PROOF_SECONDS + 0.5})\n"
    outsider = (
        "import os, socket, time\nserver = socket.socket(socket.AF_UNIX)\n"
        "server.bind('door')\nserver.listen()\n"
        f"print(flush=True)\nconnection = server.accept()[0]\n"
        f"{wait + take if holder == 'in flight' else take + wait}"
        "os.write(end, b'x')"
    )
    source = (
        "import socket\nreader, writer = os.pipe()\nwith socket.socket(socket.AF_UNIX) as door:\n"
        "    door.connect('door')\n    socket.send_fds(door, [b'x'], [writer])\n"
        f"{'os.close(writer)' * (own_copy == 'closed')}\nos.read(reader, 1)"
    )
    with subprocess.Popen([sys.executable, "-c", outsider], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert run(engine, script, source, cwd=str(tmp_path)).outcome == "pass"


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to give up its rights")
def test_a_process_that_cannot_be_read_may_hold_a_pipe_end(cli, script, tmp_path):
    def without_the_right_to_read_others():
        import ctypes

        drop_from_bounding_set, trace_any_process = 24, 19
        assert ctypes.CDLL(None).prctl(drop_from_bounding_set, trace_any_process, 0, 0, 0) == 0

    case = script(f"import os\nreader, writer = os.pipe()\nos.dup2(writer, 50)\n{READY}os.read(reader, 1)")
    outsider = (
        "import os, time\nwhile not os.path.exists('pid'):\n    time.sleep(0.01)\n"
        f"end = open(f'/proc/{{open(\"pid\").read()}}/fd/50', 'w')\n"
        f"time.sleep({PROOF_SECONDS + 0.5})\nend.write('x')\nend.close()"
    )
    with subprocess.Popen([sys.executable, "-c", outsider], cwd=tmp_path):
        done = cli("run", case, preexec_fn=without_the_right_to_read_others)
    assert done.returncode == 0
    assert "cannot see into" in done.stderr


def test_a_spawned_child_is_unbuffered(engine, script):
    source = (
        "def train():\n    for step in range(12):\n        print(step), time.sleep(0.3)\n    crash()\n"
        "if __name__ == '__main__':\n    multiprocessing.get_context('spawn').Process(target=train).start()"
    )
    result = run(engine, script, source, stall=2.5)
    assert (result.outcome, result.output.split()[-1]) == ("pass", "11")


@pytest.mark.parametrize("line", ["@ | grep nothing", f"{sys.executable} captures.py"])
def test_output_that_does_not_reach_us_is_progress(engine, script, tmp_path, line):
    steady = f"{sys.executable} steady.py"
    script("import time\nfor step in range(15):\n    print(step), time.sleep(0.2)", "steady.py")
    script(f"import subprocess\nsubprocess.check_output({steady.split()})", "captures.py")
    case = make_case(name="c", command=line.replace("@", steady) + "; true", cwd=str(tmp_path), stall=2)
    assert engine.run(case).outcome == "pass"


@pytest.mark.parametrize("traced", ["1", "0"])
@pytest.mark.parametrize("who", ["case", "supervisor too"])
def test_time_that_a_job_is_suspended_is_not_its_own(while_it_runs, who, traced):
    def suspend(pid):
        processes = [psutil.Process(pid), *[psutil.Process(pid).parent()] * (who != "case")]
        for process in processes:
            process.suspend()
        time.sleep(3.5)
        for process in processes:
            process.resume()

    while_it_runs(STEADY, suspend, stall=2, timeout=3.4, env={"REPRO_PTRACE": traced})


def test_a_job_that_stops_itself_still_meets_its_limit(engine, script):
    assert run(engine, script, "os.kill(os.getpid(), signal.SIGSTOP)", timeout=1).outcome == "hang"


def test_so_does_one_that_was_suspended_with_its_signals_blocked(engine, script, tmp_path):
    def suspend():
        wait_until((tmp_path / "pid").exists)
        process = psutil.Process(int((tmp_path / "pid").read_text()))
        process.suspend(), time.sleep(0.5), process.resume()

    with ThreadPoolExecutor() as pool:
        pool.submit(suspend)
        source = f"signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])\n{READY}time.sleep(20)"
        assert run(engine, script, source, cwd=str(tmp_path), timeout=2).outcome == "hang"


def test_the_cost_of_tracing_is_not_the_jobs(engine, script):
    source = "signal.signal(signal.SIGSEGV, lambda *_: None)\nstart = time.monotonic()\n"
    source += "while time.monotonic() - start < 3:\n    os.kill(os.getpid(), signal.SIGSEGV)"
    assert run(engine, script, source, timeout=2).outcome == "pass"


@pytest.mark.parametrize(
    "line",
    [
        "repro run reads.py --repeat 2 -- <(echo hi)",
        "repro run reads.py --repeat 2 --fork -- /dev/fd/7 7<data",
        "repro run reads.py --repeat 2 -- /dev/stdin <data",
        "(sleep 2; echo hi) | repro run reads.py -- /dev/stdin",
        "repro run --command 'python reads.py /dev/fd/7' 7<data",
    ],
)
def test_a_case_inherits_the_shells_descriptors(script, tmp_path, line):
    script("import sys\nassert open(sys.argv[1]).read() == 'hi\\n'", "reads.py")
    script("hi\n", "data")
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    assert subprocess.run(["bash", "-c", line], cwd=tmp_path, env=env).returncode == 0


def test_a_stream_that_one_run_has_used_up_is_refused_for_the_next(script, tmp_path):
    script("import sys\nassert open(sys.argv[1]).read() == 'hi\\n'", "reads.py")
    line = f"{sys.executable} -m repro run reads.py --repeat 2 -- <(sleep 4; echo hi)"
    done = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "save it to a file" in done.stderr) == (2, True)


def test_an_input_that_is_only_held_open_reads_as_empty(cli, script):
    reader, writer = os.pipe()
    done = cli(
        "run", "--json", "--timeout", "20", script("import sys\nassert not sys.stdin.read()"), stdin=reader
    )
    os.close(reader), os.close(writer)
    assert json.loads(done.stdout)["outcome"] == "pass"


def test_a_users_pytest_options_reach_a_command(engine, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-x")
    assert (
        engine.run(make_case(name="c", command="echo $PYTEST_ADDOPTS$PYTEST_CURRENT_TEST")).output == "-x\n"
    )
