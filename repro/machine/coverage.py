"""Which GPUs a run did not test, why, and which queries must make up for that."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from repro.errors import ReproError
from repro.machine.checks import (
    VENDOR_APIS,
    driver_check_name,
    driver_checks,
    drivers_in,
    expected_devices,
    missing,
    torch_check_name,
    torch_checks,
)
from repro.machine.visibility import BACKENDS, MASKS, SELECTOR, hidden_by, numbered, selected
from repro.model import Api, Case, Driver, Environment, Fingerprint, Gpu, Outcome, Result, Vendor, is_check

UNLISTED = "the driver does not list it; it may be too old or too new for that release"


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
