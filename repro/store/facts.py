"""A machine as flat facts, and the differences between two.

Nothing here may depend on the host's name, the job or where things are installed.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from repro.model import KEY_PACKAGES, Api, Driver, Environment, Fingerprint, Gpu

Facts = dict[str, dict[str, str]]
"""By section. A section that a run did not record is absent, and is not compared."""

DRIVER_SECTIONS: tuple[Api, ...] = ("CUDA", "Level Zero", "OpenCL")
_SECTIONS = (*DRIVER_SECTIONS, "driver files", "machine", "packages", "limits", "variables")
# Above these, a limit follows the amount of memory, which differs a little at every boot.
_LARGE_LIMITS = {"nproc": 4096, "memlock": 64 << 20}
_DEVICE_LISTS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


class Change(Struct, frozen=True):
    section: str
    name: str
    old: str | None
    new: str | None

    def __str__(self) -> str:
        if self.name == "CPU flags" and self.old is not None and self.new is not None:
            old, new = set(self.old.split()), set(self.new.split())
            flags = [*(f"-{flag}" for flag in sorted(old - new)), *(f"+{flag}" for flag in sorted(new - old))]
            return f"CPU flags {' '.join(flags)}"
        if self.name == _failure_of(self.section):
            return f"{self.name} {self.new or f'no longer {self.old}'}"
        name = f"{self.name} limit" if self.section == "limits" else self.name
        if self.old is None or self.new is None:
            subject = f"{name}={self.old or self.new or ''}" if self.section == "variables" else None
            subject = subject or f"{name} {self.old or self.new or ''}".rstrip()
            return f"{subject} {'added' if self.old is None else 'gone'}"
        return f"{name} {self.old or 'empty'} to {self.new or 'empty'}"


def size(count: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << shift:
            return f"{count / (1 << shift):.0f} {unit}"
    return f"{count} B"


def limit(name: str, value: int) -> str:
    if value < 0:
        return "unlimited"
    return str(value) if name in ("nofile", "nproc", "cpu") or value % 1024 else f"{value >> 10} KiB"


def _merged(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Two versions under one name, as in a half-done upgrade, become "3.1, 7.1"."""
    values: dict[str, set[str]] = {}
    for name, value in pairs:
        values.setdefault(name, set()).add(value)
    return {name: ", ".join(sorted(values[name])) for name in sorted(values)}


def _gpu_facts(gpus: tuple[Gpu, ...]) -> Iterable[tuple[str, str]]:
    # Which of a node's GPUs a job is given is not a change; how many it gets is.
    ours = [gpu for gpu in gpus if not gpu.withheld]
    for name, count in Counter(gpu.name for gpu in ours).items():
        yield "GPU", name if count == 1 else f"{count} x {name}"
    for gpu in ours:
        yield "GPU kernel driver", f"{gpu.kernel_driver or 'none'} {gpu.kernel_driver_version}".rstrip()
        yield "GPU access", "denied" if gpu.problem else "open"
        if gpu.bar:
            yield "GPU BAR", size(gpu.bar)


def _variable(name: str, value: str) -> str:
    return f"{len(value.split(','))} chosen" if name in _DEVICE_LISTS and value not in ("", "-1") else value


def facts_of(
    machine: Fingerprint, environments: Iterable[Environment], drivers: Mapping[Api, list[Driver]]
) -> Facts:
    facts = {
        "machine": {
            **_merged(_gpu_facts(machine.gpus)),
            "kernel": machine.kernel,
            "glibc": machine.glibc,
            "system": machine.system,
            "architecture": machine.architecture,
            "CPU": machine.cpu.model,
            "microcode": machine.cpu.microcode,
            "CPU flags": " ".join(machine.cpu.flags),
            "cores": str(machine.cpu.cores),
            "memory": size(machine.memory),
        },
        "driver files": _merged(
            (file.name, file.version or size(file.size)) for file in machine.driver_files
        ),
        "limits": {
            name: "large" if value > _LARGE_LIMITS.get(name, value) else limit(name, value)
            for name, value in machine.limits.items()
        },
        "variables": {name: _variable(name, value) for name, value in machine.variables.items()},
    }
    if packages := _merged(
        pair for each in environments for pair in (("Python", each.version), *each.packages.items())
    ):
        facts["packages"] = {name: packages[name] for name in (*KEY_PACKAGES, *packages) if name in packages}
    for api in DRIVER_SECTIONS:
        if api in drivers or not any(file.api == api and file.path for file in machine.driver_files):
            facts[api] = _merged((driver.name, _state(driver)) for driver in drivers.get(api, ()))
    return facts


def _state(driver: Driver) -> str:
    return driver.failure or (driver.version if driver.devices else f"{driver.version} (no device)").strip()


def changes(old: Facts, new: Facts) -> list[Change]:
    """The likeliest causes first."""
    found = [
        Change(section, name, old[section].get(name), new[section].get(name))
        for section in _SECTIONS
        if section in old and section in new
        for name in {**new[section], **old[section]}
        if old[section].get(name) != new[section].get(name)
        # A query that failed cannot say which drivers are there.
        if not any(name not in side and _failure_of(section) in side for side in (old[section], new[section]))
    ]
    return sorted(found, key=lambda change: not is_major(change))


def _failure_of(section: str) -> str:
    """The name under which a section says that its query failed."""
    return f"{section} driver"


def is_major(change: Change) -> bool:
    if change.section == "packages":
        return change.name == "Python" or change.name in KEY_PACKAGES
    return change.section not in ("limits", "variables") and change.name not in ("CPU flags", "memory")


def in_brief(found: list[Change]) -> str:
    """Up to three changes. A driver's own word on its version stands for its files and variables."""
    if any(c.section in DRIVER_SECTIONS and c.name != _failure_of(c.section) for c in found):
        found = [
            change
            for change in found
            if change.section != "driver files" and not change.name.startswith("OCL_ICD_")
        ]
    named = [change for change in found if is_major(change)][:3] or found[:3]
    words = [text if len(text := str(change)) <= 80 else f"{change.name} changed" for change in named]
    rest = len(found) - len(named)
    return ", ".join(words) + (f" and {rest} more change{'s' * (rest > 1)}" if rest else "")
