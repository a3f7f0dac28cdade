"""Intel's real drivers on the simulated GPUs of `i915.c`. `.ci/intel` unpacks them."""

import os
import subprocess
from pathlib import Path

import pytest
from gpu_trees import intel_gpu, put

CARD, INTEGRATED = "0000:03:00.0", "0000:00:02.0"


@pytest.fixture(scope="session")
def unpacked():
    return Path(os.environ.get("REPRO_TEST_INTEL") or pytest.skip("REPRO_TEST_INTEL is not set"))


@pytest.fixture(scope="session")
def kernel_driver(unpacked, tmp_path_factory):
    built, source = tmp_path_factory.mktemp("i915") / "i915.so", Path(__file__).with_name("i915.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{unpacked}/usr/include/libdrm", source, "-o", built], check=True
    )
    return built


class Desktop:
    card, integrated = CARD, INTEGRATED

    def __init__(self, root, libraries, monkeypatch):
        self.root, self.libraries, self.set = root, libraries, monkeypatch.setenv

    def add(self, address, **more):
        pci_id = "0x46a6" if address == INTEGRATED else "0x56a0"
        intel_gpu(self.root, address, pci_id=pci_id, minor=128 + int(address[5:7], 16), **more)
        put(self.root / f"dev/dri/by-path/pci-{address}-render", pci_id)

    def add_opencl(self):
        put(self.root / "vendors/intel.icd", f"{self.libraries}/intel-opencl/libigdrcl.so\n")

    def fail(self, fault, at=6):
        """By default at the first copy of the bundled case's second step."""
        self.set("CARD_FAULT", fault)
        self.set("CARD_FAULT_AT", str(at))

    def worked(self):
        """The GPUs that were given work since the last call, in order, without repeats in a row."""
        log = self.root / "worked"
        addresses = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return [each for each, before in zip(addresses, [None, *addresses], strict=False) if each != before]


@pytest.fixture
def desktop(root, unpacked, kernel_driver, monkeypatch):
    """With no GPU yet."""
    libraries = unpacked / "usr/lib/x86_64-linux-gnu"
    monkeypatch.setenv("LD_PRELOAD", str(kernel_driver))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries))
    # Or the integrated GPU would copy with a kernel, and the simulation runs none.
    monkeypatch.setenv("NEOReadDebugKeys", "1")
    monkeypatch.setenv("EnableBlitterOperationsSupport", "1")
    (root / "dev/dri/by-path").mkdir(parents=True)
    return Desktop(root, libraries, monkeypatch)


@pytest.fixture
def arc(desktop):
    desktop.add(CARD)
    return desktop


@pytest.fixture
def both(arc):
    arc.add(INTEGRATED)
    return arc
