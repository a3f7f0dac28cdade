"""Which GPUs a case can see, and how to show it only one."""

from collections.abc import Mapping
from typing import NamedTuple

from repro.machine.fingerprint import take_fingerprint
from repro.model import Case, Fingerprint, Gpu, Vendor

MASKS: dict[Vendor, str] = {
    "nvidia": "CUDA_VISIBLE_DEVICES",
    "amd": "HIP_VISIBLE_DEVICES",
    "intel": "ZE_AFFINITY_MASK",
}
BACKENDS: dict[Vendor, str] = {"nvidia": "cuda", "amd": "cuda", "intel": "xpu"}
_IN_BUS_ORDER = {
    "nvidia": {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    "intel": {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"},
}
_NO_DEVICES = ("", "-1", "none", "nodevfiles")


class Slot(NamedTuple):
    gpu: Gpu
    env: dict[str, str]
    """Shows a process this GPU alone."""


def hidden_by(vendor: Vendor, variables: Mapping[str, str]) -> str | None:
    """The variable with which the user has hidden all of a vendor's GPUs."""
    if vendor == "intel":
        terms = variables.get("ONEAPI_DEVICE_SELECTOR", "").lower().split(";")
        return "ONEAPI_DEVICE_SELECTOR" if all(term.endswith(":cpu") for term in terms) else None
    names = (MASKS[vendor], MASKS["nvidia"])
    return next((name for name in names if variables.get(name, "0").strip().lower() in _NO_DEVICES), None)


def mask(vendor: Vendor, variables: Mapping[str, str]) -> list[str]:
    return [entry.strip() for entry in variables.get(MASKS[vendor], "").split(",") if entry.strip()]


def visible(machine: Fingerprint, vendor: Vendor) -> list[Slot]:
    if hidden_by(vendor, machine.variables):
        return []
    gpus = [gpu for gpu in machine.gpus if gpu.vendor == vendor and not gpu.problem]
    gpus.sort(key=lambda gpu: gpu.integrated)
    # Level Zero numbers tiles, not cards, unless told otherwise.
    by_card = machine.variables.get("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE"
    numbered = [gpu for gpu in gpus for _ in range(1 if by_card else gpu.tiles)]
    if not numbered:
        return []
    if entries := mask(vendor, machine.variables):
        return [Slot(_named(entry, numbered), {MASKS[vendor]: entry}) for entry in entries]
    order = _IN_BUS_ORDER.get(vendor, {})
    return [Slot(gpu, {**order, MASKS[vendor]: str(index)}) for index, gpu in enumerate(numbered)]


def _named(entry: str, gpus: list[Gpu]) -> Gpu:
    """An entry is a number, `card.tile`, or the start of a UUID. A MIG slice's does not name its card."""
    number = entry.partition(".")[0]
    if number.isdecimal():
        return gpus[min(int(number), len(gpus) - 1)]
    return next((gpu for gpu in gpus if gpu.uuid.startswith(entry)), gpus[0])


def uses_gpu(case: Case) -> bool:
    device = case.description.device
    return device != "cpu" if device else bool(case.description.needs_gpu)


def slots_for(case: Case, machine: Fingerprint) -> list[Slot]:
    """Where a case could run. Outside torch's own back ends that is known only if one vendor is present."""
    if not uses_gpu(case):
        return []
    backend = (case.description.device or "").partition(":")[0]
    vendors = [vendor for vendor in MASKS if BACKENDS[vendor] == backend]
    groups = [slots for vendor in vendors or MASKS if (slots := visible(machine, vendor))]
    return groups[0] if groups and (vendors or len(groups) == 1) else []


def gpu_of(case: Case, machine: Fingerprint) -> Gpu | None:
    slots = slots_for(case, machine)
    if not slots:
        return None
    name = MASKS[slots[0].gpu.vendor]
    if case.workload.env.get(name) is not None:
        entry = str(case.workload.env[name]).partition(",")[0]
        return next((slot.gpu for slot in slots if slot.env[name] == entry), None)
    index = (case.description.device or "").partition(":")[2]
    return slots[min(int(index), len(slots) - 1) if index.isdecimal() else 0].gpu


def on_each_gpu(cases: list[Case]) -> list[Case]:
    """Repeats each device variant for the further GPUs, as `name@1`, `name@2`.

    The first GPU keeps the plain name, so that adding a card loses no history.
    """
    if not any(map(uses_gpu, cases)):
        return cases
    machine = take_fingerprint()
    spread = {
        case.name: slots
        for case in cases
        if case.description.device
        and ":" not in case.description.device
        and not case.workload.env.keys() & MASKS.values()
        and len(slots := slots_for(case, machine)) > 1
    }

    def placed(case: Case, index: int, slot: Slot) -> Case:
        suffix = f"@{index}" if index else ""
        control = case.description.control
        if control is not None and spread.get(control) == spread[case.name]:
            control += suffix
        return case.renamed(case.name + suffix, control).with_env(slot.env)

    return [
        copy
        for case in cases
        for copy in [placed(case, *each) for each in enumerate(spread.get(case.name, ()))] or [case]
    ]
