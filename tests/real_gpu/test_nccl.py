"""Three ranks on one card, which NCCL takes for three hosts. The late one comes, so every kernel ends."""

import json
import subprocess
import sys
import time

import psutil
import pytest

import repro
from repro.engine import channel

pytestmark = pytest.mark.real_gpu
LATE_RANK = """
import datetime, os, sys, time
import torch, torch.distributed as dist
os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=60))
x = torch.ones(1000, device="cuda")
for step in range(5):
    if step == 3 and dist.get_rank() == 1:
        time.sleep(float(sys.argv[1]))
    dist.all_reduce(x)
    print("step", step, x[0].item(), flush=True)
dist.destroy_process_group()
"""
TORCHRUN = f"{sys.executable} -m torch.distributed.run --nproc-per-node 3 --master-addr 127.0.0.1 case.py"


def test_the_rank_that_nccl_waits_for_is_named_with_the_collective(cli, script):
    script(LATE_RANK)
    result = json.loads(cli("run", "--json", "--stall", 20, "--command", f"{TORCHRUN} 40").stdout)
    print(result["reason"], result["signature"], result["ranks"], result["warnings"])
    assert (result["outcome"], result["odd_ranks"], result["line"]) == ("hang", [1], 8)
    assert "ranks 0 and 2 wait in all_reduce at case.py:10" in result["reason"]
    assert (result["ranks"][1]["sequence"], result["ranks"][1]["tensors"]) == (4, "Float[1000]")


def test_a_slow_rank_is_waited_for(cli, script):
    script(LATE_RANK)
    assert cli("run", "--stall", 20, "--command", f"{TORCHRUN} 8").returncode == 0


def test_a_job_that_is_inspected_in_its_wait_goes_on(script, tmp_path):
    script(LATE_RANK)
    with subprocess.Popen(f"exec {TORCHRUN} 20", shell=True, cwd=tmp_path, stdout=subprocess.PIPE) as job:
        try:
            next(line for line in job.stdout if b"step 2" in line)
            time.sleep(1)
            result = repro.inspect(job.pid, stall=3)
            print(result.reason, result.warnings)
            assert job.wait(60) == 0
        finally:
            for process in psutil.Process(job.pid).children() if job.poll() is None else ():
                process.kill()
    assert (result.odd_ranks, result.ranks[1].ranks) == ([1], [0, 2])


def test_a_deadlock_beside_cuda_gets_a_notice(script, tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "PATIENCE", 10)
    source = "import threading, torch\ntorch.ones(8).cuda().sum().item()\nthreading.Event().wait()"
    notices, observer = [], repro.Observer()
    observer.stalled = notices.append
    result = repro.run(script(source), stall=15, observer=observer, results=tmp_path)
    assert (result.outcome, result.proven, notices[-1].line) == ("hang", False, 3)
