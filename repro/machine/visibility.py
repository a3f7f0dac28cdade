"""What the user's variables say of which GPUs a case may see."""

import re
from collections.abc import Mapping

from repro.model import Case, Fingerprint, Gpu, Vendor

MASKS: dict[Vendor, str] = {
    "nvidia": "CUDA_VISIBLE_DEVICES",
    "amd": "HIP_VISIBLE_DEVICES",
    "intel": "ZE_AFFINITY_MASK",
}
SELECTOR = "ONEAPI_DEVICE_SELECTOR"
BACKENDS: dict[Vendor, str] = {"nvidia": "cuda", "amd": "cuda", "intel": "xpu"}
_NO_DEVICES = ("", "-1", "none", "nodevfiles")


def selected(variables: Mapping[str, str], count: int) -> list[int]:
    """Which of so many Level Zero GPUs SYCL's selector leaves. It counts those that the mask has left."""
    terms = re.findall(r"(!?)([\w*]+):([^;]*)", variables.get(SELECTOR, "").lower().replace(" ", ""))

    def named(sign: str, index: int) -> bool:
        return any(
            (device if sign else device.partition(".")[0]) in ("*", "gpu", str(index))
            for its_sign, backend, devices in terms
            if its_sign == sign and backend in ("*", "level_zero")
            for device in devices.split(",")
        )

    only_discards = all(sign for sign, _, _ in terms)
    return [index for index in range(count) if (only_discards or named("", index)) and not named("!", index)]


def hidden_by(vendor: Vendor, variables: Mapping[str, str]) -> str | None:
    """The variable with which the user has hidden all of a vendor's GPUs."""
    if vendor == "intel":
        return None if selected(variables, 64) else SELECTOR
    names = (MASKS[vendor], MASKS["nvidia"])
    return next((name for name in names if variables.get(name, "0").strip().lower() in _NO_DEVICES), None)


def mask(vendor: Vendor, variables: Mapping[str, str]) -> list[str]:
    return [entry.strip() for entry in variables.get(MASKS[vendor], "").split(",") if entry.strip()]


def usable(machine: Fingerprint, vendor: Vendor) -> list[Gpu]:
    gpus = [gpu for gpu in machine.gpus if gpu.vendor == vendor and not gpu.problem]
    return [] if hidden_by(vendor, machine.variables) else gpus


def numbered(machine: Fingerprint, vendor: Vendor) -> list[tuple[Gpu, dict[str, str]]]:
    """NVIDIA's or AMD's visible GPUs, each with the variables that show it alone."""
    gpus, name = usable(machine, vendor), MASKS[vendor]
    if gpus and (entries := mask(vendor, machine.variables)):
        return [(_named(entry, gpus), {name: entry}) for entry in entries]
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if vendor == "nvidia" else {}
    return [(gpu, {**order, name: str(index)}) for index, gpu in enumerate(gpus)]


def _named(entry: str, gpus: list[Gpu]) -> Gpu:
    """An entry is a number, or the start of a UUID. A MIG slice's does not name its card."""
    if entry.isdecimal():
        return gpus[min(int(entry), len(gpus) - 1)]
    return next((gpu for gpu in gpus if gpu.uuid.startswith(entry)), gpus[0])


def uses_gpu(case: Case) -> bool:
    device = case.description.device
    return device != "cpu" if device else bool(case.description.needs_gpu)
