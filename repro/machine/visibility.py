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


def selected(variables: Mapping[str, str], count: int, api: str = "level_zero") -> dict[int, str]:
    """Which of so many GPUs SYCL's selector leaves, each with the term that would name it alone.

    The selector counts the GPUs that the mask has left. `1.0` is the first tile of the second.
    """
    terms = re.findall(r"(!?)([\w*]+):([^;]*)", variables.get(SELECTOR, "").lower().replace(" ", ""))
    terms += [("", "*", "*")] * all(sign for sign, _, _ in terms)

    def parts(sign: str, index: int) -> list[str]:
        return [
            dot + tiles
            for its_sign, backend, devices in terms
            if its_sign == sign and backend in ("*", api)
            for device, dot, tiles in (each.partition(".") for each in devices.split(","))
            if device in ("*", "gpu", str(index))
        ]

    return {
        index: f"{api}:" + ",".join(f"{index}{part}" for part in dict.fromkeys(parts("", index)))
        for index in range(count)
        if parts("", index) and "" not in parts("!", index)
    }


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
