"""Real ranks on gloo, with the Flight Recorder."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.real_torch
JOB = """
import os, sys, threading, time
import torch, torch.distributed as dist
class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 3
    def __getitem__(self, index):
        if index == 2 and os.environ["RANK"] == "1" and sys.argv[1] == "loader":
            threading.Event().wait()
        return torch.ones(5)
def beat():
    while True:
        print("alive")
        time.sleep(0.5)
def work(rank):
    os.environ["RANK"] = str(rank)
    dist.init_process_group("gloo")
    threading.Thread(target=beat, daemon=True).start()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(5, 1))
    loader = torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context="fork")
    for step, batch in enumerate(loader):
        if step < 2 or rank != 1:
            model(batch).sum().backward()
    dist.barrier()
if __name__ == "__main__":
    work(int(os.environ["RANK"])) if "RANK" in os.environ else torch.multiprocessing.spawn(work, nprocs=3)
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_spawned_rank_is_followed_into_its_worker(cli, script, port):
    told = [f"--env={each}" for each in ("MASTER_ADDR=127.0.0.1", f"MASTER_PORT={port}", "WORLD_SIZE=3")]
    result = json.loads(cli("run", "--json", "--stall", 5, *told, script(JOB), "--", "loader").stdout)
    assert (result["odd_ranks"], result["line"]) == ([1], 8)
    assert result["signature"] == "hang at `threading.Event().wait()`, while ranks wait in all_reduce"


def test_two_torchrun_nodes_give_one_answer_with_numbers_and_sizes(cli, script, port):
    script(JOB)

    meeting = f"--master-addr 127.0.0.1 --master-port {port}"

    def node(number, ranks):
        line = f"{sys.executable} -m torch.distributed.run --nnodes 2 --node-rank {number} "
        cli(
            "run",
            "--stall",
            8,
            "--command",
            f"{line}--nproc-per-node {ranks} {meeting} case.py skips",
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(node, (0, 1), (2, 1)))
    whole = json.loads(cli("show", "--json").stdout)
    assert whole["reason"].startswith(
        "rank 1 is in barrier at case.py:23; ranks 0 and 2 wait in all_reduce at"
    )
    odd, others = whole["ranks"]
    assert (odd["sequence"], others["tensors"]) == (others["sequence"], "Float[6]")
