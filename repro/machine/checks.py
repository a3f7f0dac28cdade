"""The device queries, as cases: a driver that crashes or hangs when asked is a result like any other."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repro.errors import ReproError
from repro.machine.visibility import BACKENDS, MASKS, SELECTOR, hidden_by, mask, numbered, selected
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
    is_check,
)

LIMIT = 300.0
"""A cold torch import from a network disk, or waking eight GPUs, takes minutes."""
UNLISTED = "the driver does not list it; it may be too old or too new for that release"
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


def hidden(gpu: Gpu, machine: Fingerprint, shown: Collection[str] | None) -> str:
    """How the user's variables hide this GPU, if they do. `shown` are the Intel GPUs that they leave."""
    variables = machine.variables
    names = [name] if (name := hidden_by(gpu.vendor, variables)) else []
    if gpu.vendor != "intel":
        shown = [each.address for each, _ in numbered(machine, gpu.vendor)]
    if not (names or gpu.problem or shown is None or gpu.address in shown):
        choosing = (MASKS[gpu.vendor], *[SELECTOR] * (gpu.vendor == "intel"))
        names = [name for name in choosing if variables.get(name)]
    return f"{' or '.join(names)} hides it" if names else ""


def shown_by(level_zero: Result, machine: Fingerprint) -> list[str] | None:
    """The addresses of the GPUs that this query listed and the selector leaves, if it could tell."""
    listed = [address for driver in drivers_in(level_zero.output) for address in driver.gpus.values()]
    if level_zero.outcome.failed or not all(listed):
        return None
    return [listed[index] for index in selected(machine.variables, len(listed))]


def untested_gpus(machine: Fingerprint, results: Sequence[Result]) -> list[Gpu]:
    ran = [result for result in results if result.outcome is not Outcome.SKIP and not is_check(result.case)]
    used = {address for result in ran for address in result.gpus or _expected_on(result)}
    return [gpu for gpu in machine.gpus if gpu.address not in used]


def _expected_on(result: Result) -> list[str]:
    return [result.spec.description.gpu] if result.spec and result.spec.description.gpu else []


def why_untested(gpu: Gpu, machine: Fingerprint, results: Sequence[Result]) -> str:
    check = next((result for result in results if result.case == torch_check_name(gpu.vendor)), None)
    given = {address for result in results for address in _expected_on(result)}
    given &= {each.address for each in machine.gpus if each.vendor == gpu.vendor}
    if hiding := hidden(gpu, machine, given or None):
        return hiding
    api = VENDOR_APIS.get(gpu.vendor)
    query = next((r for r in results if api and r.case == driver_check_name(api) and r.outcome.failed), None)
    if query:
        return f"{query.case}: {query.reason}"
    if gpu.vendor == "intel" and given and gpu.address not in given and not gpu.problem:
        return UNLISTED
    if check and check.outcome is not Outcome.PASS:
        return check.reason
    return missing(gpu, machine) or f"no {BACKENDS[gpu.vendor]} variant ran on it"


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


def needed_after(
    results: Sequence[Result],
    machine: Fingerprint,
    environment: Environment,
    drivers: Mapping[Api, list[Driver]],
) -> Iterator[Case]:
    """`drivers` is read only after the drivers' own queries have been taken, and have filled it."""
    # That a driver works without torch says nothing of whether torch reaches it.
    with_torch = [
        r for r in results if not r.spec or r.spec.description.device not in ("opencl", "level_zero")
    ]
    untested = {gpu.vendor for gpu in untested_gpus(machine, with_torch)}
    reach = torch_checks(machine, compute=False) if "torch" in environment.packages else {}
    reach = {vendor: case for vendor, case in reach.items() if vendor in untested}
    needed = {library.runtime for result in results for library in result.evidence.libraries}
    needed |= {api for vendor, api in VENDOR_APIS.items() if vendor in reach}
    yield from (case for api, case in driver_checks(machine).items() if api in needed)
    for vendor, case in reach.items():
        # Importing torch takes seconds. A run that did not use it makes do with the driver's word.
        if not _driver_vouches(machine, vendor, drivers) or any(map(_may_use_torch, results)):
            yield case


def _may_use_torch(result: Result) -> bool:
    with suppress(ReproError):
        source = result.spec.workload.source() if result.spec else None
        return source is None or "torch" in source
    return True


def _driver_vouches(machine: Fingerprint, vendor: Vendor, drivers: Mapping[Api, list[Driver]]) -> bool:
    """Whether the vendor's driver listed every GPU that torch should reach."""
    listed = drivers.get(VENDOR_APIS[vendor], []) if vendor in VENDOR_APIS else []
    whole = not any(gpu.problem and not gpu.withheld for gpu in machine.gpus if gpu.vendor == vendor)
    return whole and sum(len(driver.devices) for driver in listed) >= expected_devices(machine, vendor)
