"""Real faults on a real NVIDIA GPU. Every kernel ends by itself."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.real_gpu
START = (
    "import torch; x = torch.zeros(32, device='cuda'); bad = torch.tensor([1, 99]).cuda(); good = bad % 2\n"
)
# It takes lines 2 to 5.
WILD = (
    "import triton, triton.language as tl\n@triton.jit\ndef wild(out, offset):\n"
    "    tl.store(out + tl.load(offset) + tl.arange(0, 32), 1.0)\n"
)
# name: (source, outcome, the guilty line, a part of the kernel's name)
FAULTS = {
    "assert": ("x[good].sum().item()\ny = x.index_select(0, bad)\ny.sum().item()", "gpu_fault", 3, "index"),
    "never_read": ("x.index_select(0, bad)\nprint('finished')", "gpu_fault", 2, "index"),
    "wild_write": (WILD + "wild[(1,)](x, bad[1:] << 34)\ny = x + 1\ny.sum().item()", "gpu_fault", 6, "wild"),
    "long_kernel": (
        "(x + 1).sum().item(); print('go')\ntorch.cuda._sleep(30_000_000_000)\ny = x + 1\ny.sum().item()",
        "hang",
        3,
        "spin_kernel",
    ),
    "graph": (
        WILD + "at = good[:1] * 0; wild[(1,)](x, at); x += 1; graph = torch.cuda.CUDAGraph()\n"
        "with torch.cuda.graph(graph):\n    x += 1\n    wild[(1,)](x, at)\n    x += 1\n"
        "graph.replay(); at += 2**40\ngraph.replay()\nx.sum().item()",
        "gpu_fault",
        12,
        "wild",
    ),
    "backward": (
        "loss = x.requires_grad_().gather(0, good).sum()\ngood.data.copy_(bad)\nloss.backward()\n"
        "x.grad.sum().item()",
        "gpu_fault",
        4,
        "scatter_gather",
    ),
}


def verdict(cli, path, *options):
    return json.loads(cli("run", "--json", "--stall", 8, *options, path).stdout)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_seen_at_first_and_then_located(cli, script, name):
    source, outcome, line, kernel = FAULTS[name]
    path = script(START + source)
    first, located = verdict(cli, path), verdict(cli, path, "--locate")
    assert (first["outcome"], first["surfaced"], first["located"]) == (outcome, True, False)
    assert (located["outcome"], located["located"], located["line"]) == (outcome, True, line)
    assert kernel in located["kernel"].lower()


@pytest.mark.parametrize("name", ["assert", "wild_write"])
def test_the_error_is_the_one_that_plain_python_gets(cli, script, name):
    path = script(START + FAULTS[name][0])
    plain = subprocess.run([sys.executable, path], capture_output=True, text=True).stderr
    message = verdict(cli, path)["evidence"]["raised"]["message"].splitlines()[0]
    assert "CUDA error" in message
    assert message in plain


def test_another_programs_fault_is_not_ours_and_the_gpu_counts_as_tested(cli, script, tmp_path):
    wait = "import os, time\nwhile not os.path.exists('{}'):\n    time.sleep(0.1)\n"
    other = script(START + wait.format("ready") + FAULTS["assert"][0], "other.py")
    ours = script(START + "open('ready', 'w')\n" + wait.format("done") + "(x + 1).sum().item()")
    with subprocess.Popen(f"{sys.executable} {other}; touch done", shell=True, cwd=tmp_path):
        done = cli("run", ours)
    assert done.returncode == 0
    assert "not tested" not in done.stdout + done.stderr
