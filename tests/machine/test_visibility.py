import pytest
from gpu_trees import intel_gpu, nvidia_gpu
from stored_runs import result
from support import make_case

from repro.machine.checks import expected_devices, untested_gpus
from repro.machine.fingerprint import take_fingerprint
from repro.machine.visibility import gpu_of, on_each_gpu
from repro.store.facts import changes, facts_of

CUDA = make_case(name="a.py[cuda]", device="cuda", control="a.py[cpu]")
CPU = make_case(name="a.py[cpu]", device="cpu")
XPU = make_case(name="a.py[xpu]", device="xpu")


def test_one_gpu_changes_no_case(root):
    nvidia_gpu(root)
    assert on_each_gpu([CUDA, CPU, XPU]) == [CUDA, CPU, XPU]


def test_a_device_variant_is_repeated_for_each_gpu_of_its_kind(root):
    for minor in range(3):
        nvidia_gpu(root, minor)
    machine = take_fingerprint()
    *copies, cpu, xpu = on_each_gpu([CUDA, CPU, XPU])
    assert (cpu, xpu) == (CPU, XPU)
    assert [copy.name for copy in copies] == ["a.py[cuda]", "a.py[cuda]@1", "a.py[cuda]@2"]
    assert [copy.workload.env["CUDA_VISIBLE_DEVICES"] for copy in copies] == ["0", "1", "2"]
    assert tuple(gpu_of(copy, machine) for copy in copies) == machine.gpus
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


def test_a_control_on_the_same_device_follows_to_each_intel_tile(root):
    intel_gpu(root, "0000:00:02.0", minor=128)
    intel_gpu(root, "0000:29:00.0", minor=129, tiles=2)
    machine = take_fingerprint()
    copies = on_each_gpu([make_case(name="a.py[ipex]", device="xpu", control=XPU.name), XPU])[:3]
    assert [copy.description.control for copy in copies] == ["a.py[xpu]", "a.py[xpu]@1", "a.py[xpu]@2"]
    assert [gpu_of(copy, machine).integrated for copy in copies] == [False, False, True]


def test_a_skip_and_an_opencl_pass_test_no_gpu(root):
    nvidia_gpu(root)
    machine = take_fingerprint()
    others = [
        result("a", "skip", spec=CUDA),
        result("b", spec=CPU),
        result("c", spec=make_case(name="c", device="opencl")),
    ]
    assert untested_gpus(machine, others) == list(machine.gpus)
    assert untested_gpus(machine, [result("a", "segfault", spec=CUDA)]) == []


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
