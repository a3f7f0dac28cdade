"""`repro inspect` on jobs that are already stuck, against `py-spy dump --native` on each process."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks.bench import AS_FOR_USERS, Bench, Command, report

RANKS = """\
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
print("ready", flush=True)
if dist.get_rank() != 1:
    dist.all_reduce(torch.ones(4))
dist.barrier()
"""
FORKS = """\
import os, sys, threading
for _ in range(int(sys.argv[1]) - 1):
    if not os.fork():
        break
else:
    print("ready", flush=True)
threading.Event().wait()
"""


@contextmanager
def _stuck(command: Command) -> Iterator[psutil.Process]:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=AS_FOR_USERS
    ) as job:
        root = psutil.Process(job.pid)
        try:
            next(line for line in job.stdout or () if b"ready" in line)
            time.sleep(2)
            yield root
        finally:
            for process in (*root.children(recursive=True), root):
                os.kill(process.pid, signal.SIGKILL)


def inspection(bench: Bench) -> None:
    repro, python = bench.program("repro", "repro"), bench.program("repro", "python")
    spy, ranks, forks = (
        bench.program("py-spy", "py-spy"),
        bench.write("ranks.py", RANKS),
        bench.write("forks.py", FORKS),
    )
    torchrun: Command = [python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node"]
    jobs: dict[str, Command] = {f"{count} torch ranks": [*torchrun, count, ranks] for count in ("2", "8")}
    jobs |= {f"{count} stuck processes": [python, forks, count] for count in ("1", "200")}
    for work, command in jobs.items():
        with _stuck(command) as root:
            pids = [str(each.pid) for each in (*root.children(), *[root] * ("stuck" in work))]
            dumps: Command = [
                "sh",
                "-c",
                'for p; do "$0" dump --native --pid $p || exit 2; done; exit 1',
                spy,
                *pids,
            ]
            ours, theirs = bench.race([[repro, "inspect", str(root.pid)], dumps], rounds=3, status=1)
            report(f"inspect {work}", ours, "py-spy", theirs)
    report(
        "run 200 processes to their proven deadlock",
        bench.race([[repro, "run", forks, "--", "200"]], 3, 1)[0],
    )
