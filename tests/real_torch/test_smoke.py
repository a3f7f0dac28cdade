"""`run`, `sweep` and `reduce` on failures that torch 2.8 really has."""

import json
import resource
import subprocess
import sys

import pytest

pytestmark = pytest.mark.real_torch

SAVES_OVER_ITS_SOURCE = """
import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU())
model(torch.rand(2, 64)).sum().backward()
torch.save(model.state_dict(), "weights.pt")
weights = torch.load("weights.pt", mmap=True)
print("loaded", len(weights))
torch.save(weights, "weights.pt")
"""
STARVES_ITS_CHILD = """
import multiprocessing
import torch

def total():
    return torch.ones(1000, 1000).add(1).sum()

total()
child = multiprocessing.get_context("fork").Process(target=total)
child.start()
child.join()
"""
FREES_A_LONG_GRAPH = """
import torch

history = torch.zeros(1)
for _ in range(20_000):
    history[0] = torch.ones((), requires_grad=True)
del history
"""


def answer(done, status):
    assert done.returncode == status, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_run_tells_a_pass_a_crash_and_a_deadlock_apart(script, cli, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    fine = script("import torch\nassert torch.ones(3).sum() == 3", "fine.py")
    cases = (fine, script(SAVES_OVER_ITS_SOURCE, "saves.py"), script(STARVES_ITS_CHILD, "starves.py"))
    passed, crashed, stuck = answer(cli("run", *cases, "--timeout", "120", "--json"), 1)
    assert (passed["outcome"], passed["mode"]) == ("pass", "fork")
    assert (crashed["outcome"], crashed["line"]) == ("bus_error", 8)
    assert "libtorch_cpu.so" in crashed["signature"]
    assert (stuck["outcome"], stuck["proven"], stuck["line"]) == ("hang", True, 5)
    assert "libgomp" in stuck["signature"]


def test_sweep_finds_the_stack_limit_and_its_command_works(script, cli, tmp_path):
    def small_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, resource.getrlimit(resource.RLIMIT_STACK)[1]))

    (found,) = answer(cli("sweep", script(FREES_A_LONG_GRAPH), "--json", preexec_fn=small_stack), 0)
    assert found["signature"].startswith("stack overflow")
    (cure,) = (setting for setting in found["settings"] if setting["effect"] == "avoids")
    assert cure["name"] == "a stack limit of 256 MB"
    assert subprocess.run(cure["command"], shell=True, cwd=tmp_path, preexec_fn=small_stack).returncode == 0


def test_reduce_keeps_the_bus_error(script, cli, tmp_path):
    (found,) = answer(cli("reduce", script(SAVES_OVER_ITS_SOURCE), "--unconfined", "--json"), 0)
    assert (found["confirmed"], found["signature"].split()[0]) == (True, "bus_error")
    assert found["lines"] < found["original_lines"]
    assert "backward" not in (tmp_path / found["output"]).read_text()
    assert subprocess.run([sys.executable, found["output"]], cwd=tmp_path).returncode == -7
