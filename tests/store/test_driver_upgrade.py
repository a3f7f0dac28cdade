"""A real driver upgrade. REPRO_TEST_POCL names a folder with conda-forge's PoCL in pocl3.1 and pocl5.0."""

import json
import os
from pathlib import Path

import pytest
from gpu_trees import shared_library

KERNEL = """
import sys
import pyopencl as cl

try:
    platform = cl.get_platforms()[0]
except cl.LogicError:
    print("no OpenCL driver")
    sys.exit(77)
context = cl.Context(platform.get_devices())
cl.Program(context, "kernel void clear(global int *out) { *out = 0; }").build("-cl-std=CL2.0")
"""
# PoCL 3.1 builds no kernel at all on a CPU that its LLVM 14 does not know, so name one that it does.
HOST_CPU = """
struct name { const char *text; unsigned long length; };
struct name _ZN4llvm3sys14getHostCPUNameEv(void) { return (struct name){"x86-64", 6}; }
"""


def test_pocl_is_upgraded_clashes_goes_missing_and_comes_back(cli, script, tmp_path, monkeypatch):
    pytest.importorskip("pyopencl")
    if not os.environ.get("REPRO_TEST_POCL"):
        pytest.skip("REPRO_TEST_POCL does not name a folder with pocl3.1 and pocl5.0")
    vendors = tmp_path / "vendors"
    vendors.mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    shared_library(tmp_path / "host_cpu.so", HOST_CPU)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "host_cpu.so"))
    script(KERNEL, "kernel.py")

    def night(*versions, status):
        for registered in vendors.iterdir():
            registered.unlink()
        for version in versions:
            icd = Path(os.environ["REPRO_TEST_POCL"], f"pocl{version}/etc/OpenCL/vendors/pocl.icd")
            (vendors / f"pocl-{version}.icd").write_text(icd.read_text())
        done = cli("nightly", "kernel.py", "--retries", "0", "--reports", "out")
        assert done.returncode == status, done.stdout + done.stderr
        comparison = json.loads((tmp_path / "out/comparison.json").read_text())
        assert comparison["headline"] in done.stdout.splitlines()
        return comparison["headline"], {each["case"]: each for each in comparison["differences"]}

    night("3.1", status=0)
    assert cli("accept").returncode == 0

    headline, cases = night("5.0", status=1)
    assert headline == "PoCL 3.1 to 5.0; 1 new failure"
    assert cases["kernel.py"]["new"]["outcome"] == "error"

    headline, cases = night("3.1", "5.0", status=1)
    assert cases["check: OpenCL driver"]["new"]["outcome"] in ("segfault", "abort")
    assert headline.startswith("OpenCL driver crashing, libpocl 2.10.0 to 2.10.0, 2.12.0")

    headline, cases = night(status=1)
    assert headline == "PoCL 3.1 gone; 2 lost coverage, nothing ran"
    assert cases["kernel.py"]["kind"] == "lost coverage"

    assert night("3.1", status=0)[0] == "no change to the machine; no change in outcome"
