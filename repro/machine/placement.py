"""Gives a case to each device of its kind, and says which one that is.

Intel's numbering changes with the driver's release, and differs between its mask and its list. OpenCL's
devices show in no file. So for those the drivers are asked what each choice of variables leaves.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from repro.machine.checks import driver_query, drivers_in, opencl_files
from repro.machine.driver_files import only_opencl_driver
from repro.machine.fingerprint import take_fingerprint
from repro.machine.visibility import BACKENDS, MASKS, SELECTOR, mask, numbered, selected, usable, uses_gpu
from repro.model import Api, Case, DriverFile, Fingerprint, Result, Vendor

OPENCL_INDEX = "REPRO_OPENCL_DEVICE"
CHOOSING = (*MASKS.values(), SELECTOR, "OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", OPENCL_INDEX)
"""The variables that choose a device."""
STALL = 60.0
"""For a query. A driver that hangs when asked will hang the cases too, and they give the evidence."""
_OPENCL_VENDORS: dict[str, Vendor] = {"libnvidia-opencl": "nvidia", "libigdrcl": "intel"}


class Slot(NamedTuple):
    name: str
    gpu: str
    """Its address, if it is a GPU and that is known."""
    env: Mapping[str, str] = {}
    """Shows a process this device alone."""


class Placer:
    def __init__(self, run: Callable[[Case], Result]) -> None:
        self._run = run
        self._slots: dict[object, list[Slot]] = {}

    def place(self, cases: list[Case]) -> list[Case]:
        """Repeats each device variant for the further devices, as `name@1`, `name@2`.

        The first keeps the plain name, so that adding a card loses no history.
        """
        slots = {case.name: self._slots_for(case) for case in cases}

        def copy(case: Case, index: int, slot: Slot) -> Case:
            suffix, control = f"@{index}" * bool(index), case.description.control
            if control is not None and slots.get(control) == slots[case.name]:
                control += suffix
            case = case.renamed(case.name + suffix, control).with_env(slot.env)
            return replace(case, description=replace(case.description, device_name=slot.name, gpu=slot.gpu))

        return [
            each
            for case in cases
            for each in [copy(case, *pair) for pair in enumerate(slots[case.name])] or [case]
        ]

    def _slots_for(self, case: Case) -> list[Slot]:
        if not uses_gpu(case):
            return []
        kind, _, index = (case.description.device or "").partition(":")
        key = kind, *sorted(case.workload.env.items())
        if key not in self._slots:
            self._slots[key] = _Search(case, self._run).slots(kind)
        slots = self._slots[key]
        if kind and not index and not case.workload.env.keys() & set(CHOOSING):
            return slots
        # It chooses for itself. Among several devices, we can only expect it on one.
        expected = slots[int(index) if index.isdecimal() else 0 :][:1]
        return [Slot(slot.name if kind and len(slots) == 1 else "", slot.gpu) for slot in expected]


class _Search:
    """For the devices that one case's variables leave."""

    def __init__(self, case: Case, run: Callable[[Case], Result]) -> None:
        self._case, self._run = case, run

    @cached_property
    def _machine(self) -> Fingerprint:
        return take_fingerprint(self._case.workload.variables())

    def slots(self, kind: str) -> list[Slot]:
        if kind == "opencl":
            files = sorted(opencl_files(self._machine), key=lambda file: file.name not in _OPENCL_VENDORS)
            return [slot for file in files for slot in self._opencl(file)]
        own = [vendor for vendor in MASKS if BACKENDS[vendor] == kind.replace("level_zero", "xpu")]
        present = [vendor for vendor in own or MASKS if usable(self._machine, vendor)]
        # Outside torch's own back ends, the device is known only if one vendor is present.
        if not present or (len(present) > 1 and not own):
            return []
        return self._level_zero() if present[0] == "intel" else self._numbered(present[0])

    def _numbered(self, vendor: Vendor) -> list[Slot]:
        found = numbered(self._machine, vendor)
        return [Slot(gpu.label, gpu.address, env if len(found) > 1 else {}) for gpu, env in found]

    def _level_zero(self) -> list[Slot]:
        variables, (first, *others) = self._machine.variables, usable(self._machine, "intel")
        if not (others or first.tiles > 1 or mask("intel", variables) or SELECTOR in variables):
            return [Slot(first.label, first.address)]
        listed = self._listed("Level Zero", {}) or []
        if not (selector := variables.get(SELECTOR, "")):
            return self._apart("Level Zero", listed, {})
        chosen = selected(variables, len(listed))
        if "." in selector:
            # It names parts of a card, and must stay as it is.
            return [listed[index] for index in chosen[:1]]
        kept = [term for term in selector.split(";") if term.lower().startswith("opencl:")]
        return [listed[i]._replace(env={SELECTOR: ";".join([f"level_zero:{i}", *kept])}) for i in chosen]

    def _opencl(self, file: DriverFile) -> list[Slot]:
        alone, vendor = only_opencl_driver(file.library), _OPENCL_VENDORS.get(file.name)
        listed = self._listed("OpenCL", alone, file.library)
        if listed is None:
            # The case will fail as the query did, and the other drivers are still tested.
            return [Slot(file.name, "", alone)]
        if len(listed) > 1 and vendor == "intel":
            return self._apart("OpenCL", listed, alone, file.library)
        if len(listed) > 1 and vendor and len(masked := self._numbered(vendor)) == len(listed):
            return [slot._replace(env={**alone, **slot.env}) for slot in masked]
        return [
            slot._replace(env=alone | ({OPENCL_INDEX: str(index)} if len(listed) > 1 else {}))
            for index, slot in enumerate(listed)
        ]

    def _apart(self, api: Api, listed: list[Slot], env: dict[str, str], *libraries: str) -> list[Slot]:
        """Intel's devices in the order of its list, each with the entry of the mask that shows it."""
        entries = mask("intel", self._machine.variables) or list(map(str, range(len(listed))))
        if len(entries) < 2 and len(listed) < 2:
            return listed

        def behind(entry: str) -> Iterator[Slot]:
            found = self._listed(api, env | {MASKS["intel"]: entry}, *libraries) or []
            for index, slot in enumerate(found):
                # Intel's current and legacy drivers each count their own GPUs.
                yield slot._replace(env={**slot.env, SELECTOR: f"level_zero:{index}"}) if found[1:] else slot

        order = {slot.gpu: index for index, slot in enumerate(listed)}
        slots = (slot for entry in dict.fromkeys(entries) for slot in behind(entry))
        return sorted(slots, key=lambda slot: order.get(slot.gpu, 0))

    def _listed(self, api: Api, env: dict[str, str], *libraries: str) -> list[Slot] | None:
        """None if the query failed."""
        query = driver_query(api, *libraries).with_env(self._case.workload.env | env)
        result = self._run(query.with_limits(stall=self._case.limits.stall or STALL))
        if result.outcome.failed:
            return None
        return [
            Slot(f"{name} at {address}" if address else f"{name} ({driver.name})", address, env)
            for driver in drivers_in(result.output)
            for index, name in enumerate(driver.devices)
            for address in [driver.gpus.get(index, "")]
        ]
