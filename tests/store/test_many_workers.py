import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from itertools import combinations

import pytest
from gpu_trees import cuda_torch, nvidia_gpu

from repro.store.runs import list_runs, read_run

pytest.importorskip("xdist")

CRASH = "print('about to crash', flush=True); import ctypes; ctypes.string_at(8)"
SERVER = """
import socket
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("main_thread_only")
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
socketserver.startserver(server, loop=False)
"""


@pytest.fixture
def case(script, tmp_path, monkeypatch):
    script("[pytest]\n", "project/pytest.ini")
    monkeypatch.setenv("REPRO_DEVICE_ROOT", str(tmp_path / "machine"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def write(name, source, device="cpu"):
        header = (
            f'# /// script\n# [[tool.repro.variants]]\n# name = "{device}"\n# device = "{device}"\n# ///\n'
        )
        script(header + source, f"project/suite/{name}.py")

    return write


@pytest.fixture
def run_pytest(tmp_path):
    def run(*args):
        results = tmp_path / "project/results"
        shutil.rmtree(results, ignore_errors=True)
        command = [sys.executable, "-m", "pytest", "-o", "testpaths=suite", "-p", "no:cacheprovider", *args]
        done = subprocess.run(command, cwd=results.parent, capture_output=True, text=True, timeout=120)
        return done, [read_run(folder) for folder in list_runs(results)]

    return run


@contextmanager
def remote_workers(tmp_path, *environments):
    """execnet's socket servers, on loopback, each in a folder of its own."""
    with ExitStack() as servers:
        options = []
        for number, env in enumerate(environments):
            folder = tmp_path / f"remote{number}"
            shutil.copytree(tmp_path / "project", folder / "checkout")
            command = [sys.executable, "-c", SERVER]
            server = subprocess.Popen(
                command, cwd=folder, env=os.environ | env, stdout=subprocess.PIPE, text=True
            )
            servers.enter_context(server)
            servers.callback(server.kill)
            options += ["--tx", f"socket=127.0.0.1:{server.stdout.readline().strip()}//chdir=checkout"]
        yield options


def outcomes(run):
    return sorted((each.case, each.outcome.value, each.signature) for each in run.results)


def test_two_workers_give_one_run_with_the_same_outcomes(case, run_pytest):
    for name, source in {"a": "", "b": CRASH, "c": "1/0", "d": "raise SystemExit(77)"}.items():
        case(name, source)
    _, (alone,) = run_pytest()
    done, (shared,) = run_pytest("-n", "2")
    assert done.returncode == 1
    assert outcomes(shared) == outcomes(alone)
    assert (len(shared.results), len(list(shared.folder.glob("journal-*"))), shared.finished) == (4, 2, True)


def test_variants_run_on_each_gpu_and_never_two_at_once_on_one(case, run_pytest, tmp_path):
    nvidia_gpu(tmp_path / "machine", 0)
    nvidia_gpu(tmp_path / "machine", 1)
    for name in "abc":
        source = "import os, time; start = time.time(); time.sleep(0.4)\n"
        case(name, source + "print(os.environ['CUDA_VISIBLE_DEVICES'], start, time.time())", "cuda")
    done, (run,) = run_pytest("-n", "3")
    assert done.returncode == 0, done.stdout
    assert "GPU not tested" not in done.stdout
    spans = [tuple(map(float, run.output(each).split())) for each in run.results]
    assert sorted(gpu for gpu, _, _ in spans) == [0, 0, 0, 1, 1, 1]
    for (gpu, start, end), (other, other_start, other_end) in combinations(spans, 2):
        assert gpu != other or end <= other_start or other_end <= start


@pytest.mark.parametrize("workers", ["0", "2"])
def test_pytest_fails_when_torch_cannot_reach_a_gpu(case, run_pytest, tmp_path, monkeypatch, workers):
    nvidia_gpu(tmp_path / "machine")
    cuda_torch(tmp_path / "site", 0)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    case("a", "import torch")
    case("b", "print('no cuda'); raise SystemExit(77)", "cuda")
    done, _ = run_pytest("-n", workers)
    assert done.returncode == 1
    assert done.stdout.count("GPU not tested: NVIDIA H100") == 1
    assert "torch 2.8.0 reaches 0 of 1" in done.stdout


def test_dist_each_stores_one_run_for_each_machine_with_its_own_fingerprint(case, run_pytest, tmp_path):
    case("a", f"import os\nif os.environ['OMP_NUM_THREADS'] == '5': {CRASH}")
    case("b", "")
    nvidia_gpu(tmp_path / "other")
    near = {"REPRO_MACHINE": "near", "OMP_NUM_THREADS": "3"}
    far = {"REPRO_MACHINE": "far", "OMP_NUM_THREADS": "5", "REPRO_DEVICE_ROOT": str(tmp_path / "other")}
    with remote_workers(tmp_path, near, far) as options:
        done, runs = run_pytest("--dist", "each", *options)
    assert done.returncode == 1, done.stdout + done.stderr
    far, near = sorted(runs, key=lambda run: run.info.identity.machine)
    assert [run.info.fingerprint.variables["OMP_NUM_THREADS"] for run in (near, far)] == ["3", "5"]
    assert [len(run.info.fingerprint.gpus) for run in (near, far)] == [0, 1]
    assert [each[:2] for each in outcomes(near)] == [("suite/a.py[cpu]", "pass"), ("suite/b.py[cpu]", "pass")]
    assert [each[:2] for each in outcomes(far)] == [
        ("suite/a.py[cpu]", "segfault"),
        ("suite/b.py[cpu]", "pass"),
    ]
    assert "about to crash" in far.output(far.results[0])
    assert near.finished
    assert far.finished
    assert "repro on far" in done.stdout
    assert done.stdout.count("GPU not tested") == 1


def test_dist_each_fails_when_nothing_ran_on_one_of_the_machines(case, run_pytest):
    case("a", "import os\nif os.environ['REPRO_MACHINE'] == 'dead': print('no device'); raise SystemExit(77)")
    workers = [f"--tx=popen//env:REPRO_MACHINE={name}" for name in ("dead", "well")]
    done, runs = run_pytest("--dist", "each", *workers)
    assert sorted(each.outcome for run in runs for each in run.results) == ["pass", "skip"]
    assert (done.returncode, "nothing ran" in done.stdout) == (1, True)


def test_a_remote_machine_that_goes_down_leaves_its_case_incomplete(case, run_pytest, tmp_path):
    case("a", "")
    case("b", "import os, time; os.kill(int(os.environ['SERVER_PID']), 9); time.sleep(30)")
    (tmp_path / "project/conftest.py").write_text("import os\nos.environ['SERVER_PID'] = str(os.getpid())\n")
    with remote_workers(tmp_path, {}) as options:
        done, (run,) = run_pytest("--dist", "each", "--max-worker-restart", "0", *options)
    assert done.returncode == 1
    assert [each.outcome for each in run.results] == ["pass", "incomplete"]
