"""The driver case against no driver, broken ones and a working one."""

import os
import re
import signal
import subprocess
import sys
from importlib.metadata import files
from importlib.util import find_spec

import pytest

import repro
from repro.machine.driver_files import read_driver_files
from repro.workflows.discovery import bundled_cases

pytestmark = pytest.mark.skipif(find_spec("pyopencl") is None, reason="pyopencl is not installed")

# The least that the loader accepts as a driver. Its one platform answers a device query with DEVICE_QUERY.
DRIVER = r"""
#include <stdlib.h>
#include <string.h>

static int platform_info(void *platform, unsigned key, size_t room, void *value, size_t *size) {
    const char *text = key == 0x0904 ? "cl_khr_icd" : key == 0x0901 ? "OpenCL 1.2 test" : "test";
    if (size) *size = strlen(text) + 1;
    if (value) strncpy(value, text, room);
    return 0;
}
static int device_ids(void *platform, long type, unsigned room, void **devices, unsigned *count) {
    if (count) *count = 0;
    DEVICE_QUERY;
}
static void *dispatch[256] = {0, platform_info, device_ids};
static void *platform = dispatch;
static int platform_ids(unsigned room, void **platforms, unsigned *count) {
    if (count) *count = 1;
    if (platforms) *platforms = &platform;
    return 0;
}
void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return platform_ids;
    return strcmp(name, "clGetPlatformInfo") ? NULL : platform_info;
}
"""


def run_case(**variables):
    command = [sys.executable, bundled_cases() / "opencl_driver.py"]
    env = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def run_on_driver(folder, device_query):
    library = folder / "driver.so"
    compiler = ["gcc", "-shared", "-fPIC", f"-DDEVICE_QUERY={device_query}", "-xc", "-", "-o", library]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    (folder / "driver.icd").write_text(f"{library}\n")
    return run_case(OCL_ICD_VENDORS=folder, TMPDIR=folder)


@pytest.fixture(scope="module")
def on_pocl(tmp_path_factory):
    """A run on this machine's PoCL, and the folder that was its home and held its temporary files."""
    folder = tmp_path_factory.mktemp("home")
    done = run_case(HOME=folder, TMPDIR=folder)
    if "Portable Computing Language" not in done.stdout:
        pytest.skip("PoCL is not installed")
    if "unknown target CPU" in done.stderr:
        pytest.skip("this PoCL is older than the CPU")
    return done, folder


def test_no_driver_is_a_skip_with_the_reason_last(tmp_path):
    done = run_case(OCL_ICD_VENDORS=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (77, "the OpenCL loader finds no driver")


def test_a_driver_without_a_device_is_a_skip(tmp_path):
    done = run_on_driver(tmp_path, "return -1")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (77, "no OpenCL driver offers a device")


def test_a_device_query_that_fails_is_an_error(tmp_path):
    done = run_on_driver(tmp_path, "return -5")
    assert done.returncode == 1
    assert "OUT_OF_RESOURCES" in done.stderr


def test_a_device_query_that_crashes_is_a_crash(tmp_path):
    assert run_on_driver(tmp_path, "abort()").returncode == -signal.SIGABRT


def test_a_working_driver_passes_and_keeps_no_files(on_pocl):
    done, folder = on_pocl
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-4:] == ["build", "copy", "run", "check"]
    assert list(folder.iterdir()) == []


def test_a_miscompiled_kernel_is_an_error(on_pocl):
    done = run_case(POCL_EXTRA_BUILD_FLAGS="-Dget_global_id=get_local_id")
    assert done.returncode == 1
    assert "of 100003 values wrong" in done.stderr


def test_a_driver_that_does_not_load_fails_with_the_loaders_error(tmp_path):
    (tmp_path / "libbroken.so").write_text("not a library")
    (tmp_path / "broken.icd").write_text(f"{tmp_path}/libbroken.so\n")
    done = run_case(OCL_ICD_VENDORS=tmp_path)
    assert (done.returncode, "libbroken.so: file too short" in done.stderr) == (1, True)


def test_each_device_has_its_own_result_and_a_broken_driver_hides_none(on_pocl, tmp_path, monkeypatch):
    (pocl,) = [file.path for file in read_driver_files() if file.name == "libpocl"]
    (tmp_path / "a.icd").write_text("/nowhere/libgone.so\n")
    (tmp_path / "b.icd").write_text(pocl)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("POCL_DEVICES", "basic pthread")
    gone, *working = repro.run_all(bundled_cases() / "opencl_driver.py", results=tmp_path).results
    assert (gone.outcome, gone.device, "libgone.so: cannot open" in gone.reason) == ("error", "libgone", True)
    assert [(result.outcome, result.case[-2:]) for result in working] == [("pass", "@1"), ("pass", "@2")]
    for result in working:
        opened = re.findall(
            r"^open (.*) \(Portable", repro.load(results=tmp_path).output(result), re.MULTILINE
        )
        assert [f"{name} (PoCL)" for name in opened] == [result.device]
    assert working[0].device != working[1].device


def test_a_driver_is_listed_once_and_one_for_32_bit_programs_is_passed_over(on_pocl, tmp_path, monkeypatch):
    (pocl,) = [file.path for file in read_driver_files() if file.name == "libpocl"]
    (tmp_path / "libold.so").write_bytes(b"\x7fELF\x01\x01\x01".ljust(1024, b"\0"))
    (tmp_path / "a.icd").write_text(f"{tmp_path}/libold.so")
    (tmp_path / "b.icd").write_text(pocl)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    batch = repro.run_all(bundled_cases() / "opencl_driver.py", results=tmp_path)
    assert (batch.failed, len(batch.results)) == (False, 1)
    assert repro.load(results=tmp_path).output(batch.results[0]).count("open ") == 1


def test_nvidias_loader_sees_the_one_driver_that_a_variant_is_given(on_pocl, script, tmp_path):
    (loader,) = [file.locate() for file in files("nvidia-cuda-opencl") if file.name == "libOpenCL.so.1"]
    source = f"""
        # /// script
        # [[tool.repro.variants]]
        # name = "v"
        # device = "opencl"
        # ///
        import ctypes
        count = ctypes.c_uint()
        ctypes.CDLL("{loader}").clGetPlatformIDs(0, None, ctypes.byref(count))
        assert count.value == 1
        """
    assert repro.run(script(source), results=tmp_path).outcome == "pass"
