"""The device queries, as cases: a driver that crashes or hangs when asked is a result like any other."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repro.machine.visibility import MASKS, SELECTOR, hidden_by, mask
from repro.model import (
    CHECK_PREFIX,
    VENDOR_NAMES,
    Api,
    Case,
    Driver,
    DriverFile,
    Environment,
    Fingerprint,
    Gpu,
    Limits,
    Outcome,
    Result,
    Script,
    Vendor,
)

LIMIT = 300.0
"""A cold torch import from a network disk, or waking eight GPUs, takes minutes."""
COPY_CHECK = f"{CHECK_PREFIX}Level Zero copy"
VENDOR_APIS: dict[Vendor, Api] = {"nvidia": "CUDA", "intel": "Level Zero"}
_PROBES = Path(__file__).parent / "probes"
_SCRIPTS: dict[Api, str] = {"CUDA": "query_cuda", "Level Zero": "query_level_zero", "OpenCL": "query_opencl"}
_NEEDED = {"nvidia": ("libcuda",), "intel": ("libze_loader", "libze_intel_gpu"), "amd": ()}
_DRIVER_LINE = "driver: "


def _check(name: str, script: str, *args: str) -> Case:
    return Case(name, Script(str(_PROBES / f"{script}.py"), args=args), Limits(timeout=LIMIT))


def driver_check_name(api: Api) -> str:
    return f"{CHECK_PREFIX}{api} driver"


def torch_check_name(vendor: Vendor) -> str:
    return f"{CHECK_PREFIX}torch reaches the {VENDOR_NAMES[vendor]} GPU"


def driver_query(api: Api, *libraries: str) -> Case:
    return _check(driver_check_name(api), _SCRIPTS[api], *libraries)


def opencl_files(machine: Fingerprint) -> list[DriverFile]:
    """NVIDIA's images register a driver that comes only with a GPU."""
    has_nvidia = any(gpu.vendor == "nvidia" for gpu in machine.gpus)
    files = (file for file in machine.driver_files if file.api == "OpenCL")
    return [file for file in files if file.path or has_nvidia or file.name != "libnvidia-opencl"]


def driver_checks(machine: Fingerprint) -> dict[Api, Case]:
    """One for each interface that has a library on this machine."""
    checks = {}
    for api in _SCRIPTS:
        files = (
            opencl_files(machine) if api == "OpenCL" else [f for f in machine.driver_files if f.api == api]
        )
        if files:
            # A kernel compiler is its driver's to load.
            checks[api] = driver_query(api, *(file.library for file in files if file.name != "libigc"))
    return checks


def queried_api(case: str) -> Api | None:
    return next((api for api in _SCRIPTS if case.startswith(driver_check_name(api))), None)


def drivers_in(output: str) -> list[Driver]:
    drivers = []
    for line in output.splitlines():
        # A driver may write its own messages into the same stream.
        with suppress(msgspec.DecodeError):
            drivers.append(msgspec.json.decode(line.partition(_DRIVER_LINE)[2], type=Driver))
    return drivers


def drivers_of(query: Result) -> list[Driver]:
    """A query that fails leaves word of that, since its silence would read as a driver that is gone."""
    stuck = query.outcome in (Outcome.HANG, Outcome.TIMEOUT)
    state = "crashing" if query.outcome.crashed else "hanging" if stuck else "failing"
    failed = [Driver(name=f"{queried_api(query.case)} driver", failure=state)] * query.outcome.failed
    return [*drivers_in(query.output), *failed]


def expected_devices(machine: Fingerprint, vendor: Vendor) -> int:
    """How many of a vendor's GPUs a working torch would reach."""
    gpus = [gpu for gpu in machine.gpus if gpu.vendor == vendor and gpu.kernel_driver != "vfio-pci"]
    if not gpus or hidden_by(vendor, machine.variables):
        return 0
    # torch leaves out an integrated GPU when there is a card.
    ours = sum(not gpu.withheld and not gpu.integrated for gpu in gpus)
    selectors = {"intel": SELECTOR, "amd": "ROCR_VISIBLE_DEVICES"}
    if selectors.get(vendor) in machine.variables:
        return 1
    chosen = mask(vendor, machine.variables) or (mask("nvidia", machine.variables) if vendor == "amd" else [])
    return max(1, min(ours, len(chosen) or ours))


def torch_checks(machine: Fingerprint, *, compute: bool) -> dict[Vendor, Case]:
    checks = {}
    for vendor in MASKS:
        if expected := expected_devices(machine, vendor):
            causes = dict.fromkeys(missing(gpu, machine) for gpu in machine.gpus if gpu.vendor == vendor)
            args = [vendor, str(expected), f"--cause={'; '.join(filter(None, causes))}"]
            checks[vendor] = _check(torch_check_name(vendor), "reach_gpus", *args, *["--compute"] * compute)
    return checks


def missing(gpu: Gpu, machine: Fingerprint) -> str:
    """What the machine's files show to be missing for this GPU."""
    found = {file.name.removesuffix("_legacy1") for file in machine.driver_files if file.path}
    absent = [f"{name}.so.1 is not installed" for name in _NEEDED[gpu.vendor] if name not in found]
    loaded = gpu.kernel_driver_version
    mismatched = [
        f"libcuda is {file.version} but the kernel runs driver {loaded}: reboot after an upgrade"
        for file in machine.driver_files
        if file.api == "CUDA" and gpu.kernel_driver == "nvidia" and "compat" not in file.path
        if loaded and "." in file.version and file.version != loaded
    ]
    return "; ".join(filter(None, (gpu.problem, *absent, *mismatched)))


def plainly(result: Result) -> Result:
    """When a query gives up by itself, its message is the finding and its own backtrace is noise."""
    raised = result.evidence.raised
    if result.outcome is not Outcome.ERROR or raised is None or raised.type != "SystemExit":
        return result
    return replace(
        result,
        reason=raised.message,
        signature=re.sub(r"^torch \S+", "torch", raised.message),
        line=None,
        line_text="",
        evidence=replace(result.evidence, raised=None, last_words=""),
    )


def all_checks(machine: Fingerprint) -> list[Case]:
    return [*driver_checks(machine).values(), *torch_checks(machine, compute=True).values()]


def environment_to_ask(environments: Sequence[Environment]) -> Environment:
    return next((each for each in environments if "torch" in each.packages), environments[0])
