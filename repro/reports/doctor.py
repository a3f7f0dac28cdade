"""The machine and its devices, as `repro doctor` prints them."""

from collections.abc import Iterable, Sequence
from textwrap import fill

from msgspec import Struct

from repro.machine.checks import (
    COPY_CHECK,
    VENDOR_APIS,
    driver_check_name,
    drivers_in,
    missing,
    opencl_files,
    queried_api,
    torch_check_name,
)
from repro.machine.coverage import UNLISTED, hidden, shown_by
from repro.machine.visibility import SELECTOR
from repro.model import KEY_PACKAGES, Driver, Fingerprint, Gpu, Outcome, Result
from repro.reports.text import describe, printable
from repro.store.facts import limit, size
from repro.workflows.doctor import Checkup

_ANSWERED = (Outcome.PASS, Outcome.SKIP, Outcome.ERROR)


class Device(Struct, kw_only=True):
    name: str
    driver: str
    usable: bool
    remark: str = ""
    """What is missing, or what a user should know."""


def _failed_work(address: str, checks: Iterable[Result]) -> str:
    """Work on a GPU whose address is not known counts against every one."""
    work = (check for check in checks if check.case.startswith(COPY_CHECK) and check.outcome.failed)
    ours = (check for check in work if address in check.gpus or not (address and check.gpus))
    return next((f"a copy ended in {check.outcome}" for check in ours), "")


def _gpu_device(gpu: Gpu, machine: Fingerprint, checks: dict[str, Result]) -> Device:
    torch = checks.get(torch_check_name(gpu.vendor))
    driver = checks.get(driver_check_name(VENDOR_APIS[gpu.vendor])) if gpu.vendor in VENDOR_APIS else None
    reached = torch is not None and torch.outcome is Outcome.PASS
    shown = shown_by(driver, machine) if driver and gpu.vendor == "intel" else None
    problem = hidden(gpu, machine, shown) or gpu.problem
    problem = problem or (_failed_work(gpu.address, checks.values()) if gpu.vendor == "intel" else "")
    if not problem and not reached:
        problem = missing(gpu, machine)
        if not problem and driver and driver.outcome is not Outcome.PASS:
            problem = f"{driver.case}: {driver.reason}"
        elif not problem and shown is not None and gpu.address not in shown:
            problem = UNLISTED
        elif not problem and torch and torch.outcome.failed:
            problem = torch.reason
    remarks = [
        problem or ("torch reaches it" if reached else f"not by torch: {torch.reason}" if torch else "")
    ]
    if gpu.small_bar:
        remarks.append("its BAR is small: turn on Resizable BAR in the firmware")
    kernel = f"kernel driver {gpu.kernel_driver or 'none'} {gpu.kernel_driver_version}".rstrip()
    return Device(
        name=gpu.label,
        driver=kernel + (f", BAR {size(gpu.bar)}" if gpu.bar else ""),
        usable=not problem,
        remark="; ".join(filter(None, remarks)),
    )


def _no_device(api: str, driver: str, remark: str) -> Device:
    return Device(name=f"{api}: no device", driver=driver, usable=False, remark=remark)


def _crash(query: Result) -> str:
    """A driver that does not load says so in its own entry, and spoils no other."""
    return "" if query.outcome in _ANSWERED else f"the query ended in {query.outcome}"


def _listed_problem(
    query: Result, driver: Driver, address: str | None, machine: Fingerprint, results: Sequence[Result]
) -> str:
    """Of one device that a driver lists. Only a GPU has an `address`, which is empty if it is not known."""
    api = queried_api(query.case)
    if api == "Level Zero" and query.outcome.failed:
        return _crash(query) or query.reason
    if problem := _crash(query) or driver.problem or ("" if driver.devices else "the driver lists no device"):
        return problem
    if api == "Level Zero" and address is not None:
        shown = shown_by(query, machine)
        left_out = shown is not None and address not in shown
        return _failed_work(address, results) or (f"{SELECTOR} hides it" if left_out else "")
    return _failed_work(address, results) if api == "OpenCL" and address else ""


def devices_of(machine: Fingerprint, results: Sequence[Result]) -> list[Device]:
    checks = {result.case: result for result in results}
    devices = [_gpu_device(gpu, machine, checks) for gpu in machine.gpus]
    for result in results:
        api = queried_api(result.case)
        drivers = drivers_in(result.output) if api else []
        for driver in drivers:
            title = f"{driver.name} {driver.version}".rstrip()
            for index, name in enumerate(driver.devices or ("no device",)):
                remark = _listed_problem(result, driver, driver.gpus.get(index), machine, results)
                devices.append(Device(name=f"{api}: {name}", driver=title, usable=not remark, remark=remark))
        if api and not drivers:
            whose = result.case.partition(" driver ")[2] or ("all together" if api == "OpenCL" else "unknown")
            devices.append(_no_device(api, whose, _crash(result) or result.reason))
    for file in (file for file in machine.driver_files if not (file.path or file in opencl_files(machine))):
        devices.append(_no_device(file.api, file.name, "it is registered, but its library is missing"))
    return devices


def _without_a_gpu_on_the_bus(results: Sequence[Result]) -> str:
    queries = [result for result in results if queried_api(result.case)]
    if any(driver.gpus for query in queries for driver in drivers_in(query.output)):
        return "the drivers see a GPU that the PCI bus does not show, as under WSL"
    return "no GPU is present" if all(q.outcome in _ANSWERED for q in queries) else "the PCI bus shows no GPU"


def doctor_text(checkup: Checkup) -> str:
    machine, environment, results = checkup.fingerprint, checkup.environment, checkup.checks
    cpu, packages = machine.cpu, environment.packages
    limits = (f"{name}={limit(name, value).replace(' ', '')}" for name, value in machine.limits.items())
    rows = {
        "System": [
            f"{machine.system}, kernel {machine.kernel}, {machine.architecture}, glibc {machine.glibc}"
        ],
        "CPU": [f"{cpu.model}, {cpu.cores} cores, microcode {cpu.microcode or 'unknown'}"],
        "Memory": [size(machine.memory)],
        "CPU flags": fill(" ".join(cpu.flags), 96).splitlines(),
        "Limits": fill(", ".join(limits), 96).splitlines(),
        "Python": [f"{environment.version} at {environment.python}"],
        "Packages": [f"{name} {packages[name]}" for name in KEY_PACKAGES if name in packages]
        + [f"{len(packages)} in all; --json lists them"],
        "Variables": [f"{name}={value}" for name, value in machine.variables.items()],
        "Drivers": [f"{file.api}: {file.path}" for file in machine.driver_files if file.path],
    }
    lines = [
        f"{label if index == 0 else '':<11}{line}"
        for label, values in rows.items()
        for index, line in enumerate(values or ["none"])
    ]
    lines += ["", "Devices", f"  usable      CPU: {cpu.model}"]
    for device in devices_of(machine, results):
        lines.append(f"  {'usable' if device.usable else 'NOT USABLE':<12}{device.name} ({device.driver})")
        lines += [f"{'':<14}{device.remark}"] * bool(device.remark)
    lines += [] if machine.gpus else [f"  {_without_a_gpu_on_the_bus(results)}"]
    lines += [f"\n{result.case}: {describe(result)}" for result in results if result.outcome.failed]
    return printable("\n".join(lines))
