"""XPU builds, on local indexes with the version names of Intel's and PyTorch's."""

import subprocess
import sys

import pytest
from uv import find_uv_bin
from wheel_index import Index

from repro.errors import Unavailable
from repro.model.packages import IPEX

ALL_THREE = "import torch, torchvision\nimport intel_extension_for_pytorch as ipex"
INTELS = [
    ("1.13.10+xpu", "1.13.0a0+gitb1dde16", "0.14.1a0+0504df5"),
    ("1.13.120+xpu", "1.13.0a0+git6c9b55e", "0.14.1a0+5e8e2f1"),
    ("2.0.110+xpu", "2.0.1a0+cxx11.abi", "0.15.2a0+cxx11.abi"),
    ("2.1.10+xpu", "2.1.0a0+cxx11.abi", "0.16.0a0+cxx11.abi"),
    ("2.1.20+xpu", "2.1.0.post0+cxx11.abi", "0.16.0.post0+cxx11.abi"),
    ("2.1.30+xpu", "2.1.0.post2+cxx11.abi", "0.16.0.post2+cxx11.abi"),
    ("2.1.40+xpu", "2.1.0.post3+cxx11.abi", "0.16.0.post3+cxx11.abi"),
    ("2.3.110+xpu", "2.3.1+cxx11.abi", "0.18.1+cxx11.abi"),
    ("2.5.10+xpu", "2.5.1+cxx11.abi", "0.20.1+cxx11.abi"),
]
LAST = ("2.8.10+xpu", "2.8.0+xpu", "0.23.0+xpu")


@pytest.fixture
def intel():
    with Index() as server:
        server.missing = 403
        for ipex, torch, vision in INTELS:
            server.add(IPEX, ipex)
            server.add("torch", torch)
            server.add("torchvision", vision, requires=["torch"])
            if torch >= "2.1":
                server.add("torchaudio", torch, requires=["torch"])
        server.add(IPEX, LAST[0])
        yield [server.url]


@pytest.fixture
def pytorch(index):
    """It has its own Triton, old copies of some of PyPI's packages, and none of the others."""
    with Index() as server:
        server.missing = 403
        for torch, vision in (
            ("2.5.1", "0.20.1"),
            ("2.8.0", "0.23.0"),
            ("2.9.0", "0.24.0"),
            ("2.9.1", "0.24.1"),
        ):
            server.add(
                "torch", f"{torch}+xpu", requires=["pytorch-triton-xpu==3.5.0", "intel-sycl-rt==2025.2.1"]
            )
            server.add("torchvision", f"{vision}+xpu", requires=[f"torch=={torch}", "numpy"])
        server.add("torchvision", "0.2.0", requires=["torch"])
        server.add("pytorch-triton-xpu", "3.5.0")
        server.add("numpy", "1.26.3")
        index.add("intel-sycl-rt", "2025.2.1")
        index.add("torch", "2.9.0")
        index.add("torchvision", "0.24.0", requires=["torch==2.9.0"])
        yield [server.url]


def family(lock):
    return tuple(lock.versions.get(name) for name in (IPEX, "torch", "torchvision"))


@pytest.mark.parametrize("builds", [*INTELS, LAST], ids=lambda builds: builds[0])
def test_an_xpu_ipex_gets_the_torch_that_it_was_built_for(plan, intel, pytorch, builds):
    made = plan(ALL_THREE, f"ipex {builds[0]}", index=intel + pytorch)
    assert (family(made), made.notes) == (builds, ())


def test_a_torch_that_uv_chooses_gets_its_torchvision_unless_a_report_has_another(plan, intel, script):
    header = '# /// script\n# dependencies = ["torch<2.4", "torchvision"]\n# ///\n'
    assert family(plan(header, "numpy", index=intel))[1:] == INTELS[7][1:]
    script(f"torch=={INTELS[7][1]}\ntorchvision=={INTELS[8][2]}\n", "report")
    assert family(plan(header, index=intel, with_report="report"))[1:] == (INTELS[7][1], INTELS[8][2])


def test_a_torch_built_from_source_will_do_where_intels_is_missing(plan, index, intel):
    index.add(IPEX, "2.1.10+xpu")
    index.add("torch", "2.1.0a0+git7bcf7da")
    for indexes, torch in (([], "2.1.0a0+git7bcf7da"), (intel, INTELS[3][1])):
        made = plan("import torch", "ipex 2.1.10+xpu", index=indexes)
        assert (made.versions["torch"], made.notes) == (torch, ())


def test_intels_torch_gets_its_own_torchaudio(plan, intel):
    assert plan("import torchaudio", "ipex 2.1.20+xpu", index=intel).versions["torchaudio"] == INTELS[4][1]


@pytest.mark.parametrize(
    ("specs", "builds"),
    [
        (["torch==2.1.0.post2"], INTELS[5]),
        (["ipex 2.1.10+xpu", "torch 2.1"], INTELS[3]),
        (["ipex 2.8.10+xpu", "torch==2.8.0"], LAST),
        (["torch==2.8.0+xpu"], LAST),
    ],
)
def test_either_of_the_two_decides_the_other_also_when_no_gpu_is_needed(plan, intel, pytorch, specs, builds):
    assert family(plan(ALL_THREE, *specs, index=intel + pytorch, cpu=True)) == builds


@pytest.mark.parametrize(
    ("builds", "spec", "torch"),
    [(INTELS[3], "torch==2.1.0.post3", INTELS[6][1]), (LAST, "torch===2.8.0", "2.8.0")],
)
def test_another_build_of_torch_that_is_named_wins_with_a_note(plan, intel, builds, spec, torch):
    made = plan(ALL_THREE, f"ipex {builds[0]}", spec, index=intel)
    assert made.versions["torch"] == torch
    assert made.notes[0].endswith(f"may not load; it needs torch {builds[1]}")


@pytest.mark.parametrize(("specs", "report"), [([], None), (["torch==2.8.0"], None), ([], "report")])
def test_an_xpu_ipex_never_gets_a_cuda_torch(plan, intel, script, specs, report):
    script("torch==2.8.0+xpu\n", "report")
    with pytest.raises(Unavailable, match=r"needs torch 2.8.0\+xpu, .* --index \S+/whl/xpu$"):
        plan(ALL_THREE, "ipex 2.8.10+xpu", *specs, index=intel, with_report=report)


def test_the_cuda_torch_of_a_base_is_swapped(plan, intel, pytorch):
    for args in (
        ["venv", "--python", sys.executable],
        ["pip", "install", "--python", ".venv", "torch==2.8.0"],
    ):
        subprocess.run([find_uv_bin(), *args, "--no-cache", "--quiet"], check=True)
    made = plan("import torch", "ipex 2.8.10+xpu", index=intel + pytorch, base=".venv/bin/python")
    assert family(made)[:2] == LAST[:2]


def test_an_xpu_torch_never_gets_a_cpu_ipex_nor_a_cpu_ipex_an_xpu_torch(plan, pytorch):
    with pytest.raises(Unavailable, match=r"--index https://pytorch-extension.intel.com/\S+/xpu/us/"):
        plan(ALL_THREE, "torch==2.8.0+xpu", index=pytorch)
    assert family(plan(ALL_THREE, "ipex 2.8.0", index=pytorch)) == ("2.8.0", "2.8.0", "0.23.0")


@pytest.mark.parametrize(
    ("source", "specs"), [("import torchvision", ["2.9.0+xpu"]), ("", ["torch==2.9.0+xpu", "torchvision"])]
)
def test_upstreams_xpu_torch_gets_its_torchvision(plan, pytorch, source, specs):
    made = plan(source, *specs, index=pytorch)
    assert (family(made), made.notes) == ((None, "2.9.0+xpu", "0.24.0+xpu"), ())


def test_the_one_xpu_ipex_without_a_label_gets_intels_torch_too(plan, index, intel):
    index.add(IPEX, "2.1.30.post0")
    index.add("torch", "2.1.0")
    assert family(plan(ALL_THREE, "ipex==2.1.30.post0", index=intel))[1:] == INTELS[5][1:]
