"""The torch cases on released wheels: they pass where all is well, and each of their checks can fail."""

import shutil
from contextlib import closing

import pytest
from support import make_case

from repro.engine.controller.engine import Engine
from repro.environments.choice import EnvironmentChoice
from repro.machine.cpu import read_cpu
from repro.model.outcome import Outcome
from repro.session import Session
from repro.workflows.discovery import bundled_cases, find_cases

pytestmark = pytest.mark.releases

IPEX = "intel-extension-for-pytorch"
# Runs a case after a fault is planted. The cases put a deep copy of their model on the device.
WITH_FAULT = """\
import copy, ctypes, runpy, sys
import torch
import torchvision

def spoil(change, deepcopy=copy.deepcopy):
    def spoiled(model):
        copy.deepcopy = deepcopy
        model = deepcopy(model)
        change(model)
        return model
    copy.deepcopy = spoiled

def scale_output(factor):
    spoil(lambda model: model.register_forward_hook(lambda _, inputs, output: output * factor))

def lose_gradient(model):
    model.bn1.weight.register_hook(torch.zeros_like)

def nan_loss(criterion):
    forward = criterion.forward
    criterion.forward = lambda *args: forward(*args) + float("nan")

{fault}
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def environment(*specs):
    @pytest.fixture(scope="module")
    def python(tmp_path_factory):
        cache = tmp_path_factory.getbasetemp() / "released-wheels"
        return Session(EnvironmentChoice(with_=specs, cache_dir=str(cache), cache_budget="12GB")).prepare(
            make_case("any")
        )[1]

    return python


torch_2_8 = environment("torch==2.8.0", "torchvision==0.23.0", f"{IPEX}==2.8.0")
ipex_1_11 = environment("torch==1.11.0", "torchvision==0.12.0", f"{IPEX}==1.11.0")
ipex_1_12 = environment("torch==1.12.0", f"{IPEX}==1.12.0")


@pytest.fixture(scope="module")
def engine():
    """One for the module, so that its fork servers are shared."""
    with closing(Engine()) as engine:
        yield engine


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    # OpenMP threads that spin make a busy machine many times slower.
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    monkeypatch.setattr("repro.workflows.discovery.can_run_full_size", lambda size: False)


@pytest.fixture(scope="module")
def run_with_fault(engine, torch_2_8, tmp_path_factory):
    script = tmp_path_factory.mktemp("fault") / "with_fault.py"

    def run(command, fault):
        name, *args = command.split()
        script.write_text(WITH_FAULT.format(fault=fault))
        args = (str(bundled_cases() / f"{name}.py"), *args)
        case = make_case(name=name, script=str(script), args=args, timeout=300)
        return engine.run(case, torch_2_8, fork=True, confirm=False)

    return run


def bundled(name):
    (case,) = find_cases([str(bundled_cases() / name)])
    return case


def test_every_cpu_variant_passes_and_leaves_no_file(engine, torch_2_8, tmp_path):
    env = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    for case in find_cases([]):
        if case.description.device == "cpu":
            result = engine.run(case.with_env(env).with_workload(cwd=str(tmp_path)), torch_2_8, fork=True)
            assert result.outcome is Outcome.PASS or "needs the CPU flags" in result.reason, result
    engine.close()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("command", "fault", "complaint"),
    [
        ("bf16_autocast_training", "torch.autocast = lambda **_: torch.enable_grad()", "in torch.float32"),
        ("bf16_autocast_training", "nan_loss(torch.nn.CrossEntropyLoss)", "a loss is not finite"),
        ("conv_backward", "nan_loss(torch.nn.MSELoss)", "a loss is not finite"),
        (
            "conv_backward",
            "torch.nn.Sequential.eval = lambda model: model[1].running_var.fill_(float('nan'))",
            "an evaluated output is not finite",
        ),
        ("xpu_optimize", "scale_output(1.005)", "differs from the CPU's"),
        ("xpu_optimize", "scale_output(float('nan'))", "relative error nan"),
        (
            "xpu_optimize",
            "spoil(lambda model: model.register_forward_pre_hook(lambda _, x: torch.rand_like(x[0])))",
            "differs from the CPU's",
        ),
        ("opencl_to_device --inference", "scale_output(1.005)", "the output differs"),
        ("opencl_to_device --resnet --inference", "scale_output(float('nan'))", "relative error nan"),
        (
            "opencl_to_device --trace",
            "torch.jit.trace = lambda model, data: lambda _: model(data)",
            "the traced output differs",
        ),
        ("opencl_to_device --isnan", "torch.isnan = torch.isinf", "it found 0"),
        ("opencl_to_device", "spoil(lambda model: model[1].bias.zero_())", "came back changed"),
        ("f32_training_loop", "scale_output(1.05)", "the first output differs"),
        ("f32_training_loop", "spoil(lose_gradient)", "untrained weights"),
        (
            "f32_training_loop",
            "spoil(lambda model: model.bn1.weight.register_hook(lambda grad: grad.flip(0)))",
            "the first gradient differs",
        ),
        ("f32_training_loop", "nan_loss(torch.nn.CrossEntropyLoss)", "a loss is not finite"),
        (
            "f32_training_loop",
            "spoil(lambda model: model.bn1.running_mean.fill_(float('inf')))",
            "checkpoint is not finite",
        ),
    ],
)
def test_a_wrong_result_is_an_error(run_with_fault, command, fault, complaint):
    result = run_with_fault(command, fault)
    assert result.outcome is Outcome.ERROR
    assert complaint in result.reason


@pytest.mark.parametrize("script", ["xpu_optimize", "opencl_to_device", "f32_training_loop"])
@pytest.mark.parametrize(
    ("query", "outcome", "reason"),
    [
        ("False", Outcome.SKIP, "finds no xpu device"),
        ("1 / 0", Outcome.ERROR, "ZeroDivisionError"),
        ("ctypes.string_at(8)", Outcome.SEGFAULT, ""),
    ],
)
def test_only_a_device_query_that_says_no_is_a_skip(run_with_fault, script, query, outcome, reason):
    result = run_with_fault(f"{script} --device xpu", f"torch.xpu.is_available = lambda: {query}")
    assert result.outcome is outcome
    assert reason in result.reason


@pytest.mark.parametrize(
    ("command", "removal", "outcome", "line"),
    [
        ("opencl_to_device --trace", "del torch.jit.trace", Outcome.SKIP, "no longer has torch.jit.trace"),
        ("opencl_to_device --trace --isnan", "del torch.jit.trace", Outcome.PASS, "that step is left out"),
        ("bf16_autocast_training --amp", "del torch.cpu.amp", Outcome.SKIP, "no longer has torch.cpu.amp"),
    ],
)
def test_a_call_that_torch_has_removed_is_not_a_finding(run_with_fault, command, removal, outcome, line):
    result = run_with_fault(command, removal)
    assert result.outcome is outcome
    assert line in result.output


def test_without_avx512_prepacking_is_skipped_and_unpacked_training_passes(engine, torch_2_8):
    def on_avx2(variant):
        case = bundled(f"bf16_autocast_training.py[{variant}]")
        return engine.run(case.with_env({"ONEDNN_MAX_CPU_ISA": "AVX2"}), torch_2_8, fork=True)

    skipped = on_avx2("ipex-autocast")
    assert skipped.outcome is Outcome.SKIP
    assert "avx512bw, avx512vl and avx512dq" in skipped.reason
    assert on_avx2("ipex-unpacked-autocast").outcome is Outcome.PASS


def test_ipex_1_11_trains_in_float32_under_one_spelling_and_says_so_last(engine, ipex_1_11):
    case = bundled("bf16_autocast_training.py[ipex-unpacked-autocast]")
    result = engine.run(case, ipex_1_11)
    assert "autocast computed in torch.float32" in result.reason
    assert "step 2: backward" in result.output


@pytest.mark.skipif("avx512_bf16" not in read_cpu().flags, reason="the crash is known only with avx512_bf16")
def test_ipex_1_11_crashes_as_reported_and_its_control_passes(engine, ipex_1_11):
    assert engine.run(bundled("bf16_autocast_training.py[ipex-autocast]"), ipex_1_11).outcome.crashed
    assert engine.run(bundled("bf16_autocast_training.py[ipex-amp]"), ipex_1_11).outcome is Outcome.PASS


def test_ipex_1_12_dies_of_an_illegal_instruction_on_avx2(engine, ipex_1_12, tmp_path):
    python = ipex_1_12
    if "avx512f" in read_cpu().flags:
        if not shutil.which("qemu-x86_64"):
            pytest.skip("needs a CPU without AVX-512, or qemu-x86_64")
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\nexec qemu-x86_64 -cpu Haswell {ipex_1_12} "$@"\n')
        python.chmod(0o755)
    result = engine.run(bundled("conv_backward.py[ipex-optimize]"), str(python))
    assert result.outcome is Outcome.ILLEGAL_INSTRUCTION
