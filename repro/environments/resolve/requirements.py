"""What a case's environment must hold: its header's packages, its imports, and what the user names."""

import re
from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from repro.environments.choice import EnvironmentChoice
from repro.environments.resolve.lock import Requirements
from repro.environments.resolve.reported import Reported
from repro.environments.resolve.specs import declared, package_name
from repro.model import Case
from repro.model.imports import find_imports
from repro.model.packages import PYTHON, TORCH, WELL_KNOWN_IMPORTS

_PROGRAMS = {"pytest": "pytest", "torchrun": TORCH}


def requirements_of(
    case: Case, choice: EnvironmentChoice, given: Mapping[str, Requirement], report: Reported
) -> Requirements:
    workload, specs = case.workload, dict(given)
    python = specs.pop(PYTHON, None)
    asked = set(specs)
    needed = [str(requirement) for requirement in declared(workload.dependencies)]
    optional = [
        requirement.name for requirement in declared(workload.dependencies) if case.description.variant
    ]
    imports = find_imports(workload)
    reported = report.versions
    for name in asked & reported.keys():
        # Named without a version, it is matched to the report like the script's own.
        if not (specs[name].specifier or specs[name].url):
            needed.append(str(specs.pop(name)))
    # With variants, an import in a branch belongs to the variant that declares it.
    for module in sorted(imports.certain | (set() if workload.dependencies else imports.possible)):
        if module in WELL_KNOWN_IMPORTS:
            needed.append(WELL_KNOWN_IMPORTS[module])
        elif (name := package_name(module)) in reported.keys() - {PYTHON, *report.local}:
            # Under any other version, that name on an index may be a stranger's.
            needed.append(f"{name}=={reported[name]}")
            optional += [name] * (module not in imports.certain)
    for module in sorted(imports.guarded & WELL_KNOWN_IMPORTS.keys()) if not workload.dependencies else ():
        needed.append(WELL_KNOWN_IMPORTS[module])
        optional.append(WELL_KNOWN_IMPORTS[module])
    if workload.script is None:
        # We cannot see what it imports.
        needed += [name for name in WELL_KNOWN_IMPORTS.values() if name in reported]
        # Or another environment's would be found on PATH.
        words = " ".join(workload.plain_words(""))
        needed += [
            name
            for program, name in _PROGRAMS.items()
            if re.search(rf"(?<![\w./-]){program}(?![\w./-])", words)
        ]
    certain = {WELL_KNOWN_IMPORTS.get(module) for module in imports.certain}
    return Requirements(
        named={name: str(spec) for name, spec in specs.items()},
        needed=tuple(sorted(set(needed))),
        optional=tuple(name for name in reversed(optional) if name not in certain and name not in asked),
        reported={name: version for name, version in reported.items() if name != PYTHON or not python},
        requires_python=_python_range(python) if python else workload.requires_python or "",
        interpreter=choice.python,
        base=choice.base,
        cpu=choice.cpu or case.description.needs_gpu is False,
    )


def _python_range(spec: Requirement) -> str:
    """`python==3.10` means any 3.10."""
    parts = [
        f"{p}.*" if p.operator == "==" and p.version.count(".") < 2 and "*" not in p.version else str(p)
        for p in spec.specifier
    ]
    return str(SpecifierSet(",".join(parts)))
