"""Asks an interpreter what it is and what it has installed, without importing any of it."""

import ast
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from repro.errors import ReproError
from repro.machine.interpreters import require_python
from repro.model.case import Case
from repro.model.environment import Environment

OLDEST_PYTHON = (3, 7)
PROBE_SECONDS = 60
WELL_KNOWN = ("torch", "torchvision", "intel-extension-for-pytorch", "numpy", "triton", "pyopencl")
_PROBE = str(Path(__file__).parents[1] / "worker" / "probe.py")


def probe(python: str, env: Mapping[str, str]) -> Environment:
    path = require_python(python)
    try:
        answer = subprocess.run(
            [path, _PROBE], stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ReproError(f"cannot run the interpreter {path}: {error}") from error
    found = re.search(r"^repro-probe (.*)", answer.stdout.decode(errors="replace"), re.MULTILINE)
    if found is None:
        said = answer.stderr.decode(errors="replace").strip()[-300:] or f"exit status {answer.returncode}"
        raise ReproError(f"{path} is not a working Python interpreter: {said}")
    numbers, folders = ast.literal_eval(found[1])
    version = ".".join(map(str, numbers))
    if numbers < OLDEST_PYTHON:
        raise ReproError(f"{path} is Python {version}; cases need 3.7 or later")
    return Environment(python=path, version=version, packages=_installed(folders))


def _normalize(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _installed(folders: list[str]) -> dict[str, str]:
    packages: dict[str, str] = {}
    for folder in filter(os.path.isdir, folders):
        for entry in os.listdir(folder):
            stem, ending = os.path.splitext(entry)
            if ending in (".dist-info", ".egg-info"):
                name, *rest = stem.split("-")
                packages.setdefault(
                    _normalize(name), rest[0] if rest else _listed_version(Path(folder, entry))
                )
    return dict(sorted(packages.items()))


def _listed_version(info: Path) -> str:
    """A source build's folder has no version in its name."""
    from importlib.metadata import PathDistribution

    return PathDistribution(info).version or "0"


def versions_under_test(case: Case, environment: Environment) -> dict[str, str]:
    declared = (_normalize(re.split(r"[^\w.-]", text.strip())[0]) for text in case.dependencies)
    names = (name for name in (*WELL_KNOWN, *declared) if name in environment.packages)
    return {"python": environment.version} | {name: environment.packages[name] for name in names}


def unmet_requirement(case: Case, environment: Environment) -> str | None:
    """Why the case cannot apply in this environment."""
    if not (case.dependencies or case.requires_python):
        return None
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    if not SpecifierSet(case.requires_python or "").contains(environment.version):
        return f"needs Python {case.requires_python}, not {environment.version}"
    markers = {
        "python_full_version": environment.version,
        "python_version": environment.version.rpartition(".")[0],
    }
    for needed in map(Requirement, case.dependencies):
        if needed.marker is None or needed.marker.evaluate(markers):
            installed = environment.packages.get(_normalize(needed.name))
            if installed is None:
                return f"{needed.name} is not installed"
            if needed.specifier and not needed.specifier.contains(installed, prereleases=True):
                return f"needs {needed.name}{needed.specifier}, not {installed}"
    return None
