"""Turns the settings that apply to a failure into cases to run."""

import os
import resource
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from repro.machine.driver_files import read_driver_files
from repro.model import Case, Cpu, Library, Script
from repro.workflows.sweep.import_orders import import_orders
from repro.workflows.sweep.settings import Setting


@dataclass(frozen=True)
class Trial:
    name: str
    case: Case
    control: Case
    """The same but for the setting."""
    setting: Setting


def applies(setting: Setting, libraries: Sequence[Library], cpu: Cpu) -> bool:
    flags = set(cpu.flags)
    names = {name.lower() for each in libraries for name in (each.runtime, os.path.basename(each.path))}
    loaded = any(fnmatch(name, wanted.lower()) for wanted in setting.libraries for name in names)
    return (
        (loaded or not setting.libraries)
        and flags >= {flag.lower() for flag in setting.cpu_has}
        and (not setting.cpu_has_one_of or any(flag.lower() in flags for flag in setting.cpu_has_one_of))
        and setting.cpu_model.lower() in cpu.model.lower()
        and cpu.cores >= setting.least_cores
    )


def make_trials(
    settings: Sequence[Setting], case: Case, libraries: Sequence[Library], cpu: Cpu, folder: Path
) -> list[Trial]:
    """`folder` takes the copies of the script that other import orders need."""
    current = case.workload.variables()
    script, trials = case.workload.script if isinstance(case.workload, Script) else None, []
    for setting in settings:
        if not applies(setting, libraries, cpu):
            continue
        changed = _changed(case, setting, current)
        if setting.each == "OpenCL driver":
            for name, env in _single_drivers(libraries, current):
                trials.append(Trial(name, changed.with_env(env), case, setting))
        elif setting.each == "import order":
            for name, copy, control in import_orders(script, folder) if script else ():
                trials.append(
                    Trial(name, changed.with_workload(path=copy), case.with_workload(path=control), setting)
                )
        elif changed != case:
            trials.append(Trial(setting.name, changed, case, setting))
    return trials


def _changed(case: Case, setting: Setting, current: Mapping[str, str]) -> Case:
    """Leaves out whatever is so already."""
    env: dict[str, str | None] = {name: str(value) for name, value in setting.env.items()}
    for name, first in setting.prepend.items():
        env[name] = ":".join(filter(None, [first, current.get(name)]))
    env.update(dict.fromkeys(setting.unset))
    limits = dict(case.limits.resources)
    for name, wanted in setting.limits.items():
        soft, hard = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
        value = resource.RLIM_INFINITY if wanted == "unlimited" else wanted
        if hard != resource.RLIM_INFINITY and not 0 <= value <= hard:
            continue
        if value != limits.get(name, soft):
            limits[name] = value
    new = {name: value for name, value in env.items() if value != current.get(name)}
    return case.with_env(new).with_limits(resources=limits)


def _single_drivers(
    libraries: Sequence[Library], current: Mapping[str, str]
) -> Iterator[tuple[str, dict[str, str | None]]]:
    paths = dict.fromkeys(Path(library.path) for library in libraries)
    loaders = [path for path in paths if path.name.startswith("libOpenCL") and path.is_file()]
    # conda's loader looks under its own prefix in place of /etc.
    own = [folder for path in loaders if (folder := path.parent.parent / "etc/OpenCL/vendors").is_dir()]
    environ = {"OPENCL_VENDOR_PATH": str(own[0]), **current} if own else current
    drivers = {file.path: file for file in read_driver_files(environ) if file.api == "OpenCL" and file.path}
    # ocl-icd takes a library in place of a folder. Khronos's loader does not, and needs it in its list.
    khronos = any(b"ocl-icd" not in path.read_bytes() for path in loaders)
    for path in drivers if len(drivers) > 1 else ():
        listed = {"OCL_ICD_FILENAMES": path if khronos else None}
        needed = listed if khronos or "OCL_ICD_FILENAMES" in current else {}
        yield f"only the OpenCL driver {path}", {"OCL_ICD_VENDORS": path, **needed}
