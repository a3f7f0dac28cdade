"""Gives a case to each device of its kind, and says which one that is.

Intel's numbering changes with the driver's release, and differs between its mask and its list. OpenCL's
devices show in no file. So for those the drivers are asked what each choice of variables leaves.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from repro.digest import digest
from repro.disk import replace_file
from repro.machine.checks import driver_query, drivers_in, opencl_files
from repro.machine.fingerprint import take_fingerprint
from repro.machine.visibility import BACKENDS, MASKS, SELECTOR, mask, numbered, selected, usable, uses_gpu
from repro.model import Api, Case, DriverFile, Result, Vendor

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
    env: Mapping[str, str | None] = {}
    """Shows a process this device alone."""


class Placer:
    def __init__(self, run: Callable[[Case], Result], cache: Path) -> None:
        self._run, self._cache = run, cache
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
            self._slots[key] = _Search(case, self._run, self._cache).slots(kind)
        slots = self._slots[key]
        if kind and not index and not case.workload.env.keys() & set(CHOOSING):
            return slots
        # It chooses for itself. Among several devices, we can only expect it on one.
        expected = slots[int(index) if index.isdecimal() else 0 :][:1]
        return [Slot(slot.name if kind and len(slots) == 1 else "", slot.gpu) for slot in expected]


class _Search:
    """For the devices that one case's variables leave."""

    def __init__(self, case: Case, run: Callable[[Case], Result], cache: Path) -> None:
        self._case, self._run, self._cache = case, run, cache
        self._machine = take_fingerprint(case.workload.variables())

    def slots(self, kind: str) -> list[Slot]:
        if kind == "opencl":
            files = sorted(opencl_files(self._machine), key=lambda file: file.name not in _OPENCL_VENDORS)
            variables = self._machine.variables
            wanted = selected(variables, 64) or selected(variables, 64, "opencl")
            left_out = [file for file in files if _OPENCL_VENDORS.get(file.name) == "intel" and not wanted]
            slots = [slot for file in files if file not in left_out for slot in self._opencl(file)]
            return slots or [Slot("", "", self._only(""))] * bool(left_out)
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
        kept = [term for term in selector.split(";") if term.lower().startswith("opencl:")]
        chosen = selected(variables, len(listed)).items()
        return [listed[index]._replace(env={SELECTOR: ";".join([term, *kept])}) for index, term in chosen]

    def _only(self, library: str) -> dict[str, str | None]:
        """Leaves one OpenCL driver. A folder that registers it is the one way that every loader knows."""
        folder = self._cache / "opencl" / digest(library)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if library:
                replace_file(folder / "driver.icd", os.fsencode(library + "\n"))
        except OSError:
            # A read-only home must not stop a run. A loader that obeys both of these lists the driver twice.
            return {"OCL_ICD_VENDORS": library or str(folder), "OCL_ICD_FILENAMES": library}
        # NVIDIA's loader adds a file's name to it with nothing between.
        return {"OCL_ICD_VENDORS": f"{folder}/", "OCL_ICD_FILENAMES": None}

    def _opencl(self, file: DriverFile) -> list[Slot]:
        alone, vendor = self._only(file.library), _OPENCL_VENDORS.get(file.name)
        listed = self._listed("OpenCL", alone, file.library)
        if listed is None:
            # The case will fail as the query did, and the other drivers are still tested.
            return [Slot(file.name, "", alone)]
        if len(listed) > 1 and vendor == "intel":
            return self._apart("OpenCL", listed, alone, file.library)
        if len(listed) > 1 and vendor and len(masked := self._numbered(vendor)) == len(listed):
            return [slot._replace(env={**alone, **slot.env}) for slot in masked]
        return [
            slot._replace(env=alone | {OPENCL_INDEX: str(index) if listed[1:] else None})
            for index, slot in enumerate(listed)
        ]

    def _apart(self, api: Api, listed: list[Slot], env: dict[str, str | None], *libraries: str) -> list[Slot]:
        """Intel's devices in the order of its list, each with the entry of the mask that shows it."""
        entries = mask("intel", self._machine.variables) or list(map(str, range(len(listed))))
        if len(entries) < 2 and len(listed) < 2:
            return listed

        masks = [env | {MASKS["intel"]: entry} for entry in dict.fromkeys(entries)]
        answers = [self._listed(api, each, *libraries) for each in masks]
        # Intel's current and legacy drivers each count their own GPUs, so one entry may show two.
        slots = [
            slot._replace(env={**slot.env, SELECTOR: f"level_zero:{index}"}) if found[1:] else slot
            for found in filter(None, answers)
            for index, slot in enumerate(found)
        ]
        # Where the query failed the case will too, and that is the finding.
        failed = [each for each, found in zip(masks, answers, strict=True) if found is None]
        unseen = [slot for slot in listed if slot.gpu not in {each.gpu for each in slots}]
        known = unseen[0] if len(unseen) == len(failed) == 1 else None
        for each in failed:
            slots.append(
                (known or Slot(f"the GPU at {MASKS['intel']}={each[MASKS['intel']]}", ""))._replace(env=each)
            )
        order = {slot.gpu: index for index, slot in enumerate(listed)}
        return sorted(slots, key=lambda slot: order.get(slot.gpu, len(order)))

    def _listed(self, api: Api, env: dict[str, str | None], *libraries: str) -> list[Slot] | None:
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
