"""Random command lines, each built to have a known verdict.

A job is an ending inside layers. Each layer says what a careful reader makes of the job inside it.
"""

import random
import re
import shlex
import sys
from typing import NamedTuple

from programs import PRELUDE

ENDINGS = [
    ("pass", "print('fine')"),
    ("pass", "sys.exit(0)"),
    ("pass", "import atexit\natexit._clear()"),
    ("pass", "print('Segmentation fault\\nTraceback (most recent call last):', file=sys.stderr)"),
    ("pass", "assert crash_a_child() == -11"),
    ("pass", "subprocess.run('no-such-tool 2>/dev/null | head -1', shell=True)"),
    ("error", "{}['missing']"),
    ("error", "sys.exit(3)"),
    ("error", "crash_a_child()\n{}['unrelated']"),
    ("early_exit", "libc.exit(0)"),
    ("early_exit", "os._exit(0)"),
    ("segfault", "crash()"),
    ("segfault", "libc['__cxa_atexit'](libc.strlen, None, None)"),
    ("segfault", "assert crash_a_child() == 0"),
    (
        "segfault",
        "from concurrent.futures import ProcessPoolExecutor as Pool\n"
        "Pool(1, multiprocessing.get_context('fork')).submit(crash).result()",
    ),
    ("abort", "os.abort()"),
    ("bus_error", "os.kill(os.getpid(), signal.SIGBUS)\ntime.sleep(9)"),
    ("killed", "os.kill(os.getpid(), signal.SIGKILL)"),
]
STUCK = ["threading.Event().wait()", "lock = threading.Lock()\nlock.acquire()\nlock.acquire()"]
# Each lasts longer than a proof of deadlock takes.
WAITS = [
    "time.sleep(1.2)",
    "done = threading.Event()\nthreading.Timer(1.2, done.set).start()\ndone.wait()",
    "subprocess.run(['sleep', '1.2'])",
    "done = threading.Event()\nsignal.signal(signal.SIGALRM, lambda *_: done.set())\n"
    "signal.setitimer(0, 1.2)\ndone.wait()",
]
KEEPS = [
    "@ | cat",
    "@ 2>&1 | tee log",
    "@ 2>&1 | tee log | grep -v unheard-of | cat",
    "@ > log 2>&1",
    "cd . && @ 2>&1 | tee -a log",
    "echo start; @",
    "@ && echo done",
    "(@)",
    "@ || exit 1",
    "@; exit $?",
    "yes | head -1; @",
    "false; @",
    "echo x | grep y | wc -l; @",
    "if true; then @; fi",
    "job_#() { @; }; job_#",
    "v=$(@)",
    "@ | tee log; exit ${PIPESTATUS:-$?}",
]
# A shell goes on after these. That hides a failure, and does not deal with it.
GOES_ON = [
    "@; echo done",
    '@; echo "status $?"',
    "@ 2>&1 | tee log; echo done",
    "@ & wait",
    "for step in 1; do @; echo done; done",
]
HANDLES = [
    "@ || true",
    "@ | tee log || true",
    "v=$(@) || v=default",
    "if @; then echo yes; else echo no; fi",
    "@ && fine=yes; echo done",
    "@; true",
    "@; [ $? = 0 ] || echo failed",
    "try_#() { @; }; try_# || true",
]
WRAPPERS = ["env A=1", "nice", "timeout 100", "nohup"]


class Job(NamedTuple):
    line: str
    outcome: str


def build(seed, folder):
    chance = random.Random(seed)

    def save(text, ending):
        (path := folder / f"job{len(list(folder.iterdir()))}{ending}").write_text(text)
        return path.name

    def program():
        outcome, source = chance.choice(ENDINGS)
        wait = chance.choice(WAITS) if chance.random() < 0.04 else ""
        return Job(f"{sys.executable} {save(f'{PRELUDE}{wait}{chr(10)}{source}', '.py')}", outcome)

    if stuck := chance.random() < 0.03:
        job = Job(f"{sys.executable} {save(PRELUDE + chance.choice(STUCK), '.py')}", "hang")
    else:
        job = program()
    simple, substituted = True, False
    for depth in range(chance.randint(0, 4)):
        kind = chance.choice(["keeps"] * 4 + ["goes on", "handles", "shell", "shell", "wrapper", "then"])
        inner = job.line if simple else f"{{ {job.line}; }}"
        # A substitution is wanted for its output, so only a crash in it counts once the line goes on.
        if substituted and kind in ("goes on", "then"):
            continue
        if kind == "wrapper" and simple and not stuck:
            job = Job(f"{chance.choice(WRAPPERS)} {job.line}", job.outcome)
        elif kind == "shell":
            shell, text = chance.choice(["sh", "bash"]), job.line
            start = (
                f"-c {shlex.quote(text)}" if chance.random() < 0.5 else save(f"# a wrapper\n{text}\n", ".sh")
            )
            job, simple, substituted = Job(f"{shell} {start}", job.outcome), True, False
        elif kind == "then" and not stuck:
            second = program()
            outcome = second.outcome if job.outcome == "pass" else job.outcome
            # Of an error and a later crash, either is a true verdict.
            if job.outcome != "error" or second.outcome in ("pass", "error"):
                job, simple = Job(f"{inner}; {second.line}", outcome), False
        elif kind in ("keeps", "goes on", "handles"):
            form = chance.choice({"keeps": KEEPS, "goes on": GOES_ON, "handles": HANDLES}[kind])
            if form in HANDLES and not re.search("true|if", form) and " | " in job.line:
                # It would see the status of the pipeline's last command, and so deal with nothing.
                continue
            if "exit" in form or (stuck and "wait" in form):
                # It ends its shell, so it gets one of its own.
                form = "@" if stuck else f"({form})"
            if "$(@" in form and "2>&1" in job.line and job.outcome == "error":
                # With its traceback swallowed, an error just after a handled crash is put down to that crash.
                continue
            substituted |= "$(@" in form
            outcome = "pass" if kind == "handles" and not stuck else job.outcome
            job, simple = Job(form.replace("#", str(depth)).replace("@", inner), outcome), False
    return job
