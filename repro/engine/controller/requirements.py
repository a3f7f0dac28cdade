"""What a workload needs of an environment."""

import re

from repro.machine.interpreters import normalized
from repro.model import KEY_PACKAGES, Environment, Module, Workload


def versions_under_test(workload: Workload, environment: Environment) -> dict[str, str]:
    declared = (normalized(re.split(r"[^\w.-]", text.strip())[0]) for text in workload.dependencies)
    names = (name for name in (*KEY_PACKAGES, *declared) if name in environment.packages)
    return {"python": environment.version} | {name: environment.packages[name] for name in names}


def unmet_requirement(workload: Workload, environment: Environment) -> str | None:
    """Why it cannot apply in this environment."""
    for tool in () if isinstance(workload, Module) else workload.tools():
        if (name := normalized(tool)) not in environment.packages:
            return f"{name} is not installed; install it in the environment under test, or add --with {name}"
    if not (workload.dependencies or workload.requires_python):
        return None
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    if not SpecifierSet(workload.requires_python or "").contains(environment.version):
        return f"needs Python {workload.requires_python}, not {environment.version}"
    markers = {
        "python_full_version": environment.version,
        "python_version": environment.version.rpartition(".")[0],
    }
    for needed in map(Requirement, workload.dependencies):
        if needed.marker is None or needed.marker.evaluate(markers):
            installed = environment.packages.get(normalized(needed.name))
            if installed is None:
                return f"{needed.name} is not installed"
            if needed.specifier and not needed.specifier.contains(installed, prereleases=True):
                return f"needs {needed.name}{needed.specifier}, not {installed}"
    return None
