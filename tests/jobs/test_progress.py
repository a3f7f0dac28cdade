"""What counts as progress, and the notice for a case that makes none."""

import subprocess
import sys

import pytest
from support import make_case, run

import repro
from repro.engine import channel
from repro.model import Outcome

BEAT = "def beat():\n    while True:\n        print('alive')\n        time.sleep(0.1)\n"
START = "threading.Thread(target=beat, daemon=True).start()\n"
STUCK = "lock = threading.Lock(); lock.acquire(); lock.acquire()"
STEPS = "    for step in range(30):\n        print(step)\n        time.sleep(0.1)\n"
DAEMON = "threading.Thread(target=work, daemon=True).start()\n"
MONITOR = """
import logging
log = logging.getLogger()
class Monitor(threading.Thread):
    running = True
    def report(self):
        log.warning("memory: %s", os.times())
    def run(self):
        while self.running:
            self.report()
            time.sleep(0.1)
Monitor(daemon=True).start()
"""
HEARTBEATS = {
    "thread": BEAT + START,
    "until_told": "stop = threading.Event()\n" + BEAT.replace("True", "not stop.is_set()") + START,
    "counted": f"def beat():\n{STEPS.replace('30', '10**6')}{START}",
    "logger": MONITOR,
    "runs_a_program": BEAT.replace("print('alive')", "subprocess.run(['echo', 'alive'])") + START,
    "timers": "def beat():\n    print('alive')\n    threading.Timer(0.1, beat).start()\nbeat()\n",
    "process": BEAT + "multiprocessing.get_context('fork').Process(target=beat).start()\n",
}
WORK = f"def work():\n{STEPS}"
ENDLESS = "def work():\n    while True:\n        time.sleep(0.1)\n        "
POOL = "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor().submit(work).result()"
WORKERS = {
    "future": WORK + POOL,
    "joined": WORK + "t = threading.Thread(target=work, daemon=True); t.start(); t.join()",
    "left_to_finish": WORK + "threading.Thread(target=work).start()",
    "sets_an_event": f"done = threading.Event()\n{WORK}    done.set()\n{DAEMON}done.wait()",
    "holds_a_lock": "lock = threading.Lock()\n"
    f"def work():\n  with lock:\n{STEPS}{DAEMON}time.sleep(0.2); lock.acquire()",
    "endless_consumer": "import queue\nq = queue.Queue(); [q.put(n) for n in range(30)]\n"
    f"{ENDLESS}print(q.get()); q.task_done()\n{DAEMON}q.join()",
    "polled": f"seen = []\n{ENDLESS}print(seen.append(1))\n{DAEMON}while len(seen) < 30: time.sleep(0.05)",
    "calls_back": "done, left = threading.Event(), list(range(30))\n"
    f"step = lambda: left.pop() if left else done.set()\n{ENDLESS}print(step())\n{DAEMON}done.wait()",
    "timer_chain": "done = threading.Event()\ndef step(n):\n    print(n)\n"
    "    threading.Timer(0.1, step, [n - 1]).start() if n else done.set()\nstep(30)\ndone.wait()",
    "timed_by_the_main_thread": "stop = threading.Event()\n"
    f"{ENDLESS.replace('True', 'not stop.is_set()')}print()\n{DAEMON}time.sleep(3)",
    "beside_a_server": "server, n = subprocess.Popen(['sleep', '4']), 0\n"
    "while n < 30 and server.poll() is None: n += 1; print(n); time.sleep(0.1)",
    "consumer": "import queue\nq = queue.Queue(1)\n"
    "t = threading.Thread(target=lambda: [*map(q.put, range(30))])\n"
    "t.start()\nwhile t.is_alive(): print(q.get()); time.sleep(0.1)",
    "main_thread_prints": WORK + "work()",
    "short_programs": "for step in range(30): subprocess.run(['echo', 'x']); time.sleep(0.1)",
    "long_program": "subprocess.run('for i in $(seq 30); do echo x; sleep 0.1; done', shell=True)",
    "writes_a_file": "file = open(sys.argv[0] + '.out', 'wb', 0)\n"
    "for step in range(30): file.write(b'x'); time.sleep(0.1)",
}


@pytest.mark.parametrize("name", HEARTBEATS)
def test_a_heartbeat_is_not_progress(engine, script, name):
    result = run(engine, script, HEARTBEATS[name] + STUCK, stall=1.5, timeout=20)
    assert (result.outcome, result.line_text) == (Outcome.HANG, STUCK)
    assert result.seconds < 8


def test_a_heartbeat_is_known_without_ptrace(engine, script):
    result = run(engine, script, BEAT + START + STUCK, stall=1.5, timeout=20, env={"REPRO_PTRACE": "0"})
    assert (result.outcome, result.line_text, result.seconds < 8) == (Outcome.HANG, STUCK, True)


@pytest.mark.parametrize(
    "line",
    [
        "{} & while kill -0 $!; do echo waiting; sleep 0.5; done",
        "{} 2>&1 | tee log",
        "{} > log",
        "(while :; do echo alive; sleep 0.1; done) & {}",
    ],
)
def test_a_heartbeat_is_not_progress_in_a_command(engine, script, tmp_path, line):
    job = f"{sys.executable} {script('import threading, time' + chr(10) + BEAT + START + STUCK)}"
    result = engine.run(make_case("c", command=line.format(job), cwd=str(tmp_path), stall=1.5, timeout=20))
    assert (result.outcome, result.line_text, result.seconds < 8) == (Outcome.HANG, STUCK, True)


POLLING_LAUNCHER = """
child = multiprocessing.get_context("fork").Process(target=lambda: time.sleep(99))
child.start()
while True:
    alive = child.is_alive()
    if not alive:
        break
    print("waiting")
    time.sleep(0.1)
"""


def test_a_launcher_that_polls_is_neither_progress_nor_blamed(engine, script):
    result = run(engine, script, POLLING_LAUNCHER, stall=1.5, timeout=20)
    assert (result.outcome, "sleep(99)" in result.line_text) == (Outcome.HANG, True)


def test_a_heartbeat_may_count_while_the_main_thread_waits_on_a_socket(engine, script):
    source = MONITOR.replace("self.report()", "self.beats = print()") + "os.read(os.pipe()[0], 1)"
    assert run(engine, script, source, stall=1.5, timeout=20).seconds < 8


def test_code_too_deep_to_analyse_does_no_harm(engine, script):
    branches = "".join(f"    elif n == {n}: pass\n" for n in range(900))
    source = f"{BEAT}{START}n = 0\nwhile n < 5:\n    n += 1; time.sleep(0.2)\n    if n < 0: pass\n{branches}"
    assert run(engine, script, source, stall=4).outcome is Outcome.PASS


def test_a_timeout_does_not_claim_a_heartbeat_as_progress(engine, script):
    assert run(engine, script, BEAT + START + STUCK, timeout=3).outcome is Outcome.HANG


def test_a_timeout_in_a_pause_does_not_claim_progress(engine, script):
    result = run(engine, script, "for step in range(9): print(step); time.sleep(4)", timeout=6.8)
    assert (result.outcome, result.cause.kind) == (Outcome.TIMEOUT, "time_limit_in_pause")


@pytest.mark.parametrize("name", WORKERS)
def test_work_is_progress_beside_a_heartbeat(engine, script, name):
    assert run(engine, script, BEAT + START + WORKERS[name], stall=1.5).outcome is Outcome.PASS


@pytest.mark.parametrize("line", ["{0} & {0} & wait", "{0} & sleep 3"])
def test_work_in_a_shells_background_is_progress(engine, line):
    steps = "(for i in $(seq 15); do echo step; sleep 0.2; done)"
    assert engine.run(make_case("c", command=line.format(steps), stall=1.5)).outcome is Outcome.PASS


def test_a_process_that_its_parent_times_is_no_heartbeat(engine, script):
    source = (
        BEAT + "multiprocessing.get_context('fork').Process(target=beat, daemon=True).start(); time.sleep(3)"
    )
    assert run(engine, script, source, stall=1.5).outcome is Outcome.PASS


def test_a_stuck_worker_thread_is_blamed_and_not_its_waiter(engine, script):
    source = f"def work():\n    time.sleep(99)\n{POOL}"
    assert run(engine, script, source, stall=1).line_text == "time.sleep(99)"


def test_notices_come_at_growing_intervals_and_the_case_goes_on(script, tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "PATIENCE", 1)
    notices, observer = [], repro.Observer()
    observer.stalled = notices.append
    result = repro.run(
        script("import time\ntime.sleep(5.5)\nprint('done')"), observer=observer, results=tmp_path
    )
    assert (result.outcome, result.output) == (Outcome.PASS, "done\n")
    assert [(int(each.evidence.silent_seconds), each.line) for each in notices] == [(1, 2), (2, 2), (4, 2)]


def test_the_command_and_the_plugin_print_the_notice(script, tmp_path):
    script("# /// script\n# [tool.repro]\n# ///\nimport time\ntime.sleep(2)")
    hasty = "import sys, repro.engine.channel as c; c.PATIENCE = 1; "
    for start in (
        "from repro.cli.main import main; sys.argv[1:1] = ['run']; main()",
        "import pytest; sys.exit(pytest.main())",
    ):
        done = subprocess.run(
            [sys.executable, "-c", hasty + start, "case.py"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0
        assert "no progress for 1 s in case.py; still waiting" in done.stderr
        assert "is sleeping\n  at line 5: time.sleep(2)" in done.stderr
