"""Which rank is stuck, under each launcher and on two nodes."""

import json
import os
import random
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rank_programs import SKIPS

from repro.engine.verdict.rank_words import named, sentence
from repro.engine.verdict.ranks import groups_of, merged, odd_ranks, signature_of
from repro.evidence.ranks import ranks_in
from repro.model import Frame, Process, Rank, RankGroup, Thread


@pytest.mark.parametrize("style", ["torchrun", "mpirun", "srun"])
def test_the_odd_rank_is_named(result_of, launch, style):
    result = result_of("run", "--stall", 3, "--command", launch("skips", style=style) + " 2>&1 | tee log")
    assert result["reason"].startswith(SKIPS)
    assert (result["outcome"], result["odd_ranks"], result["line"]) == ("hang", [2], 28)
    assert result["signature"] == "hang in all_reduce against barrier"
    assert [group["ranks"] for group in result["ranks"]] == [[2], [0, 1, 3]]


def test_spawned_ranks_are_known_by_their_index(cli, launch):
    text = cli("run", "--stall", 3, "job.py", "--", "skips").stdout
    answer = text[text.index("job.py skips: hang") :].partition("\n\n")[0]
    assert SKIPS in answer
    assert len(answer.splitlines()) <= 15
    assert re.search(r"rank 0 \(pid \d+\), and ranks 1 and 3 alike", text)


def test_the_odd_rank_is_followed_into_its_busy_worker(result_of, launch):
    result = result_of("run", "--stall", 3, "--command", launch("loader"))
    followed = (
        "rank 2 is waiting for a DataLoader worker at job.py:17, which is blocked on a lock at job.py:12;"
    )
    assert result["reason"].startswith(followed)
    assert (result["line"], result["evidence"]["processes"][0]["label"][-9:]) == (12, "of rank 2")


def test_a_rank_that_has_left_is_the_odd_one(result_of, launch):
    result = result_of("run", "--stall", 3, "--command", launch("leaves"))
    assert result["reason"].startswith("rank 2 is gone; ranks 0, 1 and 3 wait in all_reduce")


def test_a_slow_rank_keeps_the_job_alive(result_of, launch):
    assert result_of("run", "--stall", 3, "--command", launch("slow"))["outcome"] == "pass"


def test_no_rank_is_blamed_at_a_timeout(result_of, launch):
    result = result_of("run", "--timeout", 4, "--command", launch("slow"))
    assert (result["outcome"], result["odd_ranks"], len(result["ranks"])) == ("timeout", [], 2)


@pytest.fixture
def two_nodes(result_of, launch):
    def run(fault, stalls=(3, 3)):
        def node(ranks, stall):
            return result_of("run", "--stall", stall, "--command", launch(fault, ranks))

        with ThreadPoolExecutor() as pool:
            return list(pool.map(node, ["01", "23"], stalls))

    return run


def test_two_nodes_give_one_answer_and_stop_together(two_nodes, cli, tmp_path):
    parts = two_nodes("skips", stalls=(3, 100))
    assert [(part["outcome"], part["odd_ranks"]) for part in parts] == [("hang", []), ("hang", [])]
    for run in ("last", "previous"):
        whole = json.loads(cli("show", "--json", "--run", run).stdout)
        assert (whole["reason"].startswith(SKIPS), whole["odd_ranks"], whole["line"]) == (True, [2], 28)
    assert not (tmp_path / "results/.jobs").exists()


def test_progress_on_one_node_keeps_the_other_alive(two_nodes):
    assert [part["outcome"] for part in two_nodes("slow")] == ["pass", "pass"]


def test_a_crash_on_one_node_is_the_answer_for_the_job(two_nodes, result_of):
    assert [part["outcome"] for part in two_nodes("crashes")] == ["hang", "segfault"]
    for run in ("last", "previous"):
        whole = result_of("show", "--run", run)
        assert (whole["outcome"], whole["line"]) == ("segfault", 23)


def test_a_deadlocked_task_does_not_end_a_healthy_one(result_of, script):
    source = "import os, socket, threading, time\nserver = socket.create_server(('127.0.0.1', 0))\n"
    source += "link = socket.create_connection(server.getsockname())\n"
    source += "for step in range(40):\n    print(step); time.sleep(0.1)\n"
    script(source + "    if step == 15 and os.environ['SLURM_PROCID'] == '0': threading.Event().wait()")

    def task(number):
        told = {"SLURM_PROCID": number, "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7"}
        return result_of("run", "case.py", env=os.environ | told)["outcome"]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(task, "01")) == ["hang", "pass"]


def test_without_native_frames_a_majority_in_native_code_is_not_blamed():
    def rank(number, file, function):
        thread = Thread(
            tid=number, wait="lock", frames=[Frame("python", function, f"/site-packages/torch/{file}")]
        )
        return Process(pid=number, label="", rank=Rank(number, 3, "job", "torchrun"), threads=[thread])

    ranks = [rank(n, "autograd/graph.py", "_engine_run_backward") for n in (0, 2)]
    assert odd_ranks(groups_of([*ranks, rank(1, "distributed/distributed_c10d.py", "barrier")], [], "")) == [
        1
    ]


def test_a_node_without_a_result_is_not_a_pass(result_of, tmp_path):
    told = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "a", "MASTER_PORT": "1"}
    (tmp_path / "fine.py").write_text("")
    assert result_of("run", "fine.py", env=os.environ | told)["outcome"] == "pass"
    assert result_of("show", "--all")["outcome"] == "pass"
    told["TORCHELASTIC_RUN_ID"] = "1"
    assert result_of("run", "fine.py", env=os.environ | told)["outcome"] == "pass"
    assert result_of("show")["reason"] == "rank 1 left no result"


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_real_mpi_ranks_are_grouped_by_their_calls(result_of, script):
    pytest.importorskip("mpi4py")
    script("from mpi4py.MPI import COMM_WORLD as c\nif c.rank == 1:\n    c.Barrier()\nc.Recv(bytearray(1))")
    line = f"mpirun --allow-run-as-root --oversubscribe -n 3 {sys.executable} case.py"
    result = result_of("run", "--stall", 5, "--command", line)
    assert result["reason"].startswith(
        "rank 1 is in MPI_Barrier at case.py:3; ranks 0 and 2 wait in MPI_Recv"
    )


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, {"RANK": "0", "WORLD_SIZE": "1"}, {"RANK": "high"}],
)
def test_a_batch_script_or_a_single_process_is_no_rank(variables):
    assert ranks_in(variables) == []


@pytest.mark.parametrize(("sequence", "odd"), [(None, []), (7, [1]), (8, [])])
def test_a_rank_is_odd_by_its_record_and_not_for_the_lack_of_one(sequence, odd):
    place = {"kind": "collective", "collective": "all_reduce", "calls": ("train.py:3",)}
    groups = [RankGroup(ranks=[0, 2], sequence=8, **place), RankGroup(ranks=[1], sequence=sequence, **place)]
    assert odd_ranks(merged(groups)) == odd


def test_groups_at_one_line_are_told_apart():
    first, second = (
        RankGroup(ranks=ranks, collective="all_reduce", calls=("sync.py:3", caller))
        for ranks, caller in (([0], "eval.py:8"), ([1, 2], "train.py:9"))
    )
    assert sentence([first, second], [0]) == (
        "rank 0 is in all_reduce at sync.py:3 from eval.py:8; "
        "ranks 1 and 2 wait in all_reduce at sync.py:3 from train.py:9"
    )


@pytest.mark.parametrize("seed", range(200))
def test_the_answer_does_not_depend_on_which_ranks_or_nodes_have_the_fault(seed):
    rng = random.Random(seed)
    size = rng.randint(3, 300)
    odd = sorted(rng.sample(range(size), rng.randint(1, (size - 1) // 2)))
    place = rng.choice(
        [{"kind": "collective", "collective": "barrier"}, {"state": "sleeping", "signature": " at `save()`"}]
    )
    singles = [
        RankGroup(ranks=[r], **(place if r in odd else {"kind": "collective", "collective": "all_reduce"}))
        for r in range(size)
    ]
    rng.shuffle(singles)
    cut = rng.randrange(size)
    groups = merged([*merged(singles[:cut]), *merged(singles[cut:])])
    assert (odd_ranks(groups), groups[0].ranks, len(groups)) == (odd, odd, 2)
    assert not re.search(r"\d", signature_of(groups))
    spans = re.findall(r"(\d+)(?: to (\d+)| (more))?", named(odd))
    assert sum(int(a) if more else int(b or a) - int(a) + 1 for a, b, more in spans) == len(odd)
