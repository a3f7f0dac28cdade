"""An integrated GPU beside a card. The simulation says which of them the driver really gave work."""

import json
import subprocess
import sys

import pytest

import repro
from repro.workflows.discovery import bundled_cases

CASE = bundled_cases() / "level_zero_copy.py"
HEADER = '# /// script\n# [[tool.repro.variants]]\n# name = "v"\n# device = "{}"\n# ///\n'
CHOICES = [
    ({}, 2),
    ({"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "0"}, 2),
    ({"ZE_AFFINITY_MASK": "0"}, 1),
    ({"ZE_AFFINITY_MASK": "1"}, 1),
    ({"ZE_AFFINITY_MASK": "1,0"}, 2),
    ({"ONEAPI_DEVICE_SELECTOR": "level_zero:0"}, 1),
    ({"ONEAPI_DEVICE_SELECTOR": "level_zero:1"}, 1),
    ({"ONEAPI_DEVICE_SELECTOR": "*:gpu"}, 2),
    ({"ONEAPI_DEVICE_SELECTOR": "!level_zero:0"}, 1),
    ({"ONEAPI_DEVICE_SELECTOR": "level_zero:0", "ZE_AFFINITY_MASK": "0"}, 1),
    ({"ONEAPI_DEVICE_SELECTOR": "level_zero:*.*"}, 2),
    ({"ONEAPI_DEVICE_SELECTOR": ""}, 2),
]


def gpus_of(results):
    results = [result for result in results if "copy" in result.case or "[v]" in result.case]
    assert all(result.gpus[0] in result.device for result in results)
    return [address for result in results for address in result.gpus]


@pytest.mark.parametrize(("variables", "count"), CHOICES, ids=str)
def test_each_result_belongs_to_the_gpu_that_did_its_work(both, tmp_path, variables, count):
    for pair in variables.items():
        both.set(*pair)
    results = repro.run_all(CASE, results=tmp_path).results
    assert [result.outcome for result in results] == ["pass"] * count
    assert gpus_of(results) == both.worked()
    assert len(set(gpus_of(results))) == count


@pytest.mark.parametrize(("variables", "count"), [CHOICES[index] for index in (0, 2, 6, 8, 9)], ids=str)
def test_sycl_lists_the_gpu_that_the_result_names(both, unpacked, script, tmp_path, variables, count):
    both.set("LD_LIBRARY_PATH", f"{unpacked}/loader/lib:{both.libraries}")
    for pair in variables.items():
        both.set(*pair)
    path = script(HEADER.format("xpu") + "import dpctl\nprint(*(each.name for each in dpctl.get_devices()))")
    batch = repro.run_all(path, python=unpacked / "sycl", results=tmp_path)
    listed = [repro.load(results=tmp_path).output(result).strip() for result in batch.results]
    assert [result.device.partition(" at ")[0] for result in batch.results] == listed
    assert len(set(listed)) == count


def test_pytest_nightly_and_doctor_take_the_card_first_and_then_the_other(both, cli, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pytest", CASE, "--repro-results=results"], cwd=tmp_path, check=True
    )
    assert (
        gpus_of(repro.load(results=tmp_path / "results").results)
        == both.worked()
        == [both.card, both.integrated]
    )
    for results in (lambda: repro.nightly(CASE, results=tmp_path).run.results, lambda: repro.doctor().checks):
        assert gpus_of(results()) == both.worked() == [both.card, both.integrated]


@pytest.mark.parametrize(
    ("name", "value"), [("ZE_AFFINITY_MASK", "0"), ("ONEAPI_DEVICE_SELECTOR", "level_zero:1")]
)
def test_the_gpu_that_is_left_out_is_named_with_its_variable(both, cli, name, value):
    both.set(name, value)
    said = cli("run", CASE).stdout
    assert both.worked() == [both.integrated]
    assert f"GPU not tested: Intel GPU 8086:56a0 at {both.card}: {name} hides it" in said
    remarks = {
        each["name"][-12:]: each["remark"] for each in json.loads(cli("doctor", "--json").stdout)["devices"]
    }
    assert (remarks[both.card], "hides" in remarks[both.integrated]) == (f"{name} hides it", False)


def test_a_selector_for_the_cpu_keeps_every_gpu_idle(both, tmp_path):
    both.add_opencl()
    both.set("ONEAPI_DEVICE_SELECTOR", "opencl:cpu")
    results = repro.run_all([CASE, CASE.with_name("opencl_driver.py")], results=tmp_path).results
    assert ([result.outcome for result in results], both.worked()) == (["skip"] * 2, [])


def test_a_gpu_whose_query_crashes_is_not_dropped(both, script, tmp_path):
    crash = "import os\nif os.environ.get('ZE_AFFINITY_MASK') == '1':\n    os.abort()"
    both.set("PYTHONPATH", str(script(crash, "site/sitecustomize.py").parent))
    results = repro.run_all(CASE, results=tmp_path).results
    assert [(result.outcome, *result.gpus) for result in results] == [
        ("abort", both.card),
        ("pass", both.integrated),
    ]


def test_nightly_misses_the_gpu_that_is_gone_and_not_the_one_that_took_its_place(both, tmp_path):
    repro.nightly(CASE, results=tmp_path), repro.accept(results=tmp_path)
    (both.root / f"dev/dri/by-path/pci-{both.card}-render").unlink()
    (lost,) = repro.nightly(CASE, results=tmp_path).differences
    assert (lost.kind, lost.case.endswith("on Intel(R) Graphics [0x56a0]")) == ("lost coverage", True)


def test_a_gpu_that_the_driver_does_not_open_shifts_no_other(both, cli, tmp_path):
    (both.root / f"dev/dri/by-path/pci-{both.integrated}-render").unlink()
    assert gpus_of(repro.run_all(CASE, results=tmp_path).results) == both.worked() == [both.card]
    assert "the driver does not list it" in cli("doctor").stdout


def test_an_opencl_variant_that_takes_the_first_device_gets_each_gpu(both, script, tmp_path):
    both.add_opencl()
    source = (
        "import pyopencl as cl\ncontext = cl.Context(cl.get_platforms()[0].get_devices()[:1])\n"
        "cl.enqueue_copy(cl.CommandQueue(context), cl.Buffer(context, 1, 1 << 24), bytes(1 << 24))"
    )
    results = repro.run_all(script(HEADER.format("opencl") + source), results=tmp_path).results
    assert gpus_of(results) == both.worked() == [both.card, both.integrated]
