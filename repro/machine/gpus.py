"""GPUs as the kernel shows them."""

import grp
import os
import re
from pathlib import Path

from repro.machine.files import fields, read, root
from repro.model import VENDOR_NAMES, Gpu, Vendor

# Other display devices are management controllers and virtual screens.
_VENDORS: dict[str, Vendor] = {"0x8086": "intel", "0x10de": "nvidia", "0x1002": "amd"}
_COMPUTE_DRIVERS = {"intel": ("i915", "xe"), "nvidia": ("nvidia",), "amd": ("amdgpu",)}
_MEMORY_REGION = {"intel": 2, "nvidia": 1, "amd": 0}
_INTEL_INTEGRATED = "0000:00:02.0"


def read_gpus() -> tuple[Gpu, ...]:
    """In the order of their PCI addresses."""
    gpus = [
        _pci_gpu(device, vendor)
        for device in sorted((root() / "sys/bus/pci/devices").glob("*"))
        if read(device / "class").startswith("0x03") and (vendor := _VENDORS.get(read(device / "vendor")))
    ]
    if not any(gpu.vendor == "nvidia" for gpu in gpus):
        gpus += map(_sandboxed_gpu, sorted((root() / "dev").glob("nvidia[0-9]*")))
    return tuple(gpus)


def nvidia_address(minor: str) -> str:
    """Of the GPU behind `/dev/nvidiaMINOR`."""
    for card in (root() / "proc/driver/nvidia/gpus").glob("*"):
        on_the_bus = (root() / "sys/bus/pci/devices" / card.name).exists()
        if on_the_bus and fields(read(card / "information")).get("Device Minor") == minor:
            return card.name
    return f"nvidia{minor}"


def _pci_gpu(device: Path, vendor: Vendor) -> Gpu:
    driver = (device / "driver").resolve().name if (device / "driver").is_symlink() else ""
    pci_id = ":".join(read(device / name).removeprefix("0x") for name in ("vendor", "device"))
    nvidia = fields(read(root() / "proc/driver/nvidia/gpus" / device.name / "information"))
    integrated = vendor == "intel" and device.name == _INTEL_INTEGRATED
    if driver in _COMPUTE_DRIVERS[vendor]:
        problem, withheld = _access(_nodes(device, vendor, nvidia))
    else:
        problem, withheld = _wrong_driver(driver, vendor), driver == "vfio-pci"
    # xe has a folder per tile. i915 has one per GT, which on a discrete card is a tile.
    tiles = [*device.glob("tile[0-9]"), *(() if integrated else device.glob("drm/card*/gt/gt[0-9]"))]
    return Gpu(
        address=device.name,
        vendor=vendor,
        name=nvidia.get("Model") or f"{VENDOR_NAMES[vendor]} GPU {pci_id}",
        pci_id=pci_id,
        uuid=nvidia.get("GPU UUID", ""),
        integrated=integrated,
        tiles=len(tiles) or 1,
        kernel_driver=driver,
        kernel_driver_version=_driver_version(driver),
        bar=_region_size(device, _MEMORY_REGION[vendor]),
        problem=problem,
        withheld=withheld,
    )


def _sandboxed_gpu(node: Path) -> Gpu:
    """gVisor passes the device nodes through and shows no PCI bus."""
    problem, withheld = _access([node])
    return Gpu(
        address=node.name,
        vendor="nvidia",
        name="NVIDIA GPU",
        kernel_driver="nvidia",
        kernel_driver_version=_driver_version("nvidia"),
        problem=problem,
        withheld=withheld,
    )


def _driver_version(driver: str) -> str:
    """Empty for a driver that is part of the kernel."""
    if driver == "nvidia":
        banner = read(root() / "proc/driver/nvidia/version").partition("\n")[0]
        if found := re.search(r"\s(\d+(?:\.\d+)+)(?:\s|$)", banner):
            return found[1]
    return read(root() / "sys/module" / driver / "version") if driver else ""


def _region_size(device: Path, region: int) -> int:
    regions = read(device / "resource").splitlines()
    if len(regions) <= region:
        return 0
    start, end, _ = (int(number, 16) for number in regions[region].split())
    return end - start + 1 if end else 0


def _wrong_driver(driver: str, vendor: Vendor) -> str:
    wanted = " or ".join(_COMPUTE_DRIVERS[vendor])
    return (
        f"it is bound to {driver}, not {wanted}" if driver else f"no kernel driver ({wanted}) is bound to it"
    )


def _nodes(device: Path, vendor: Vendor, nvidia: dict[str, str]) -> list[Path]:
    dev = root() / "dev"
    if vendor == "nvidia":
        if not (dev / "nvidiactl").exists() and (root() / "usr/bin/nvidia-modprobe").exists():
            # After a boot, the first program to use the driver makes the nodes.
            return []
        return [dev / f"nvidia{nvidia.get('Device Minor', 'N')}", dev / "nvidiactl"]
    render = next((node.name for node in device.glob("drm/renderD*")), "renderD")
    return [dev / "dri" / render, *([dev / "kfd"] if vendor == "amd" else [])]


def _access(nodes: list[Path]) -> tuple[str, bool]:
    """What keeps us from opening the nodes, and whether that looks deliberate."""
    for node in nodes:
        shown = Path("/", node.relative_to(root()))
        if not os.path.exists(node):
            return f"{shown} is missing; a container must be started with the device", True
        if os.access(node, os.R_OK | os.W_OK, effective_ids=True):
            continue
        status = node.stat()
        member = status.st_gid in (os.getegid(), *os.getgroups())
        shift = 6 if status.st_uid == os.geteuid() else 3 if member else 0
        if status.st_mode >> shift & 0o6 == 0o6:
            return f"{shown} is closed to this job by its control group", True
        if not member and status.st_mode & 0o060 == 0o060:
            return f"{shown} needs the group {_group_name(status.st_gid)}, which this user is not in", False
        return f"this user may not open {shown}", False
    return "", False


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)
