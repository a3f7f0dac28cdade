import pytest
from gpu_trees import nvidia_gpu
from stored_runs import result
from support import make_case

from repro.machine.checks import expected_devices
from repro.machine.coverage import untested_gpus
from repro.machine.fingerprint import take_fingerprint
from repro.machine.placement import Placer
from repro.machine.visibility import SELECTOR, selected
from repro.store.facts import changes, facts_of

CUDA = make_case(name="a.py[cuda]", device="cuda", control="a.py[cpu]")
CPU = make_case(name="a.py[cpu]", device="cpu")
XPU = make_case(name="a.py[xpu]", device="xpu")


def on_each_gpu(cases):
    return Placer(lambda query: pytest.fail("NVIDIA's GPUs need no query"), None).place(cases)


def test_one_gpu_is_named_and_changes_no_variable(root):
    nvidia_gpu(root)
    cuda, *others = on_each_gpu([CUDA, CPU, XPU])
    assert (cuda.name, cuda.workload, others) == (CUDA.name, CUDA.workload, [CPU, XPU])
    assert cuda.description.device_name == "NVIDIA H100 at 0000:41:00.0"


def test_a_device_variant_is_repeated_for_each_gpu_of_its_kind(root):
    for minor in range(3):
        nvidia_gpu(root, minor)
    machine = take_fingerprint()
    *copies, cpu, xpu = on_each_gpu([CUDA, CPU, XPU])
    assert (cpu, xpu) == (CPU, XPU)
    assert [copy.name for copy in copies] == ["a.py[cuda]", "a.py[cuda]@1", "a.py[cuda]@2"]
    assert [copy.workload.env["CUDA_VISIBLE_DEVICES"] for copy in copies] == ["0", "1", "2"]
    assert [copy.description.gpu for copy in copies] == [gpu.address for gpu in machine.gpus]
    assert {copy.description.control for copy in copies} == {CPU.name}


def test_only_the_gpus_that_a_scheduler_gave_are_used(root, monkeypatch):
    for minor in range(4):
        nvidia_gpu(root, minor)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-3a, 1")
    machine = take_fingerprint()
    copies = on_each_gpu([CUDA])
    assert [copy.workload.env for copy in copies] == [
        {"CUDA_VISIBLE_DEVICES": entry} for entry in ("GPU-3a", "1")
    ]
    ran = [result(copy.name, spec=copy) for copy in copies]
    assert untested_gpus(machine, ran) == [machine.gpus[0], machine.gpus[2]]


def test_a_control_on_the_same_device_follows_to_each_gpu(root):
    nvidia_gpu(root, 0), nvidia_gpu(root, 1)
    copies = on_each_gpu([make_case(name="a.py[other]", device="cuda", control=CUDA.name), CUDA])[:2]
    assert [copy.description.control for copy in copies] == ["a.py[cuda]", "a.py[cuda]@1"]


def test_a_case_that_chooses_its_gpu_is_not_repeated(root):
    nvidia_gpu(root, 0), nvidia_gpu(root, 1)
    own = [make_case(name="a", device="cuda:1"), CUDA.with_env({"CUDA_VISIBLE_DEVICES": "1"})]
    placed = on_each_gpu(own)
    assert [case.workload for case in placed] == [case.workload for case in own]
    assert [case.description.gpu for case in placed] == ["0000:42:00.0"] * 2


def test_a_gpu_is_tested_by_what_ran_on_it_and_not_by_a_skip(root):
    nvidia_gpu(root)
    machine, (cuda,) = take_fingerprint(), on_each_gpu([CUDA])
    assert untested_gpus(machine, [result("a", "skip", spec=cuda), result("b", spec=CPU)]) == list(
        machine.gpus
    )
    assert untested_gpus(machine, [result("a", "segfault", spec=cuda)]) == []
    assert untested_gpus(machine, [result("a", gpus=("0000:41:00.0",))]) == []


@pytest.mark.parametrize(
    ("selector", "left"),
    [
        ("", [0, 1, 2]),
        ("LEVEL_ZERO:2,0", [0, 2]),
        ("opencl:cpu;*:gpu", [0, 1, 2]),
        ("opencl:*", []),
        ("*:cpu", []),
        ("level_zero:1.*", [1]),
        ("level_zero:*;!level_zero:1", [0, 2]),
        ("!*:0;!opencl:*", [1, 2]),
    ],
)
def test_what_sycls_selector_leaves(selector, left):
    assert list(selected({SELECTOR: selector}, 3)) == left


@pytest.mark.parametrize(("mask", "expected"), [(None, 2), ("1", 1), ("", 0), ("-1", 0), ("0,1,2,3", 2)])
def test_torch_must_reach_the_gpus_that_are_neither_hidden_nor_withheld(root, monkeypatch, mask, expected):
    nvidia_gpu(root, 0)
    nvidia_gpu(root, 1)
    nvidia_gpu(root, 2).unlink()
    if mask is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    assert expected_devices(take_fingerprint(), "nvidia") == expected


def test_being_given_another_of_the_nodes_gpus_is_no_change(root, monkeypatch):
    facts = []
    for given in (0, 1):
        nodes = [nvidia_gpu(root / str(given), minor) for minor in (0, 1)]
        nodes[1 - given].unlink()
        monkeypatch.setenv("REPRO_DEVICE_ROOT", str(root / str(given)))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"GPU-{given}abc")
        facts.append(facts_of(take_fingerprint(), [], {}))
    assert facts[0]["machine"]["GPU"] == "NVIDIA H100"
    assert changes(*facts) == []
