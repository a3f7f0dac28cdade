"""From a case and the user's options to an environment that the case can run in."""

import subprocess
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from repro.environments.cache.budget import Cache
from repro.environments.cache.builder import Builder, Built
from repro.environments.cache.kernel_caches import case_environ, with_kernel_caches
from repro.environments.cache.location import cache_budget, cache_folder, format_size
from repro.environments.errors import Unavailable
from repro.environments.indexes.settings import read_indexes
from repro.environments.indexes.uv import Uv
from repro.environments.names import FAMILY, PYTHON, WELL_KNOWN_IMPORTS, headline
from repro.environments.resolve.imports import find_imports, import_folders
from repro.environments.resolve.lock import Plan, Request
from repro.environments.resolve.locker import Planner
from repro.environments.resolve.reported import Pasted, read_pasted
from repro.environments.resolve.specs import declared, is_exact, package_name, parse_specs
from repro.errors import ReproError
from repro.model.case import Case

if TYPE_CHECKING:
    from repro.environments.choice import Target

_FIND = "import sys, importlib.util as u; print(*(n for n in sys.argv[1:] if not u.find_spec(n)))"


class Workshop:
    def __init__(self, target: "Target") -> None:
        if target.base and target.python:
            raise ReproError("--base already chooses the interpreter; leave out --python")
        if target.offline and target.fetch_only:
            raise ReproError("--fetch-only needs the network; leave out --offline")
        self.root = cache_folder(target.cache_dir)
        self._target = target
        self._specs = parse_specs(target.specs)
        self._pasted = read_pasted(target.report) if target.report else Pasted()
        self._said: set[str] = set()
        self._built: dict[str, Built] = {}
        self._plans: dict[str, Plan] = {}
        self._checked: set[tuple[str | None, str]] = set()
        uv = Uv(read_indexes(target.indexes, target.find_links), self.root / "uv", offline=target.offline)
        self.planner = Planner(uv, self.root)
        self.builder = Builder(uv, Cache(self.root), cache_budget(target.cache_budget), self.notify)

    def notify(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            self._target.notify(note)

    def prepare(self, case: Case) -> tuple[Case, str]:
        """The environment is held until this process ends."""
        request = self.request(case)
        if repr(request) not in self._plans:
            self._plans[repr(request)] = self.planner.plan(request)
        plan = self._plans[repr(request)]
        if plan.key not in self._built:
            for note in (*plan.notes, *self._left_out(plan)):
                self.notify(note)
            if missing := self.builder.missing(plan):
                size = sum(wheel.size for wheel in missing)
                amount = f" ({format_size(size)})" if size >= 1e6 else ""
                self.notify(f"fetching {len(missing)} of {len(plan.wheels)} packages{amount}")
            self._built[plan.key] = self.builder.build(plan)
            self.notify(f"environment {plan.key}: {headline(plan.versions, request.named)}")
        built = self._built[plan.key]
        if (case.script, plan.key) not in self._checked:
            self.check_imports(case, built, request)
            self._checked.add((case.script, plan.key))
        return self.enter(case, built, request), built.python

    def request(self, case: Case, more: Mapping[str, Requirement] | None = None) -> Request:
        specs = {**self._specs, **(more or {})}
        python = specs.pop(PYTHON, None)
        asked = set(specs)
        needed = [str(requirement) for requirement in declared(case.dependencies)]
        optional = [requirement.name for requirement in declared(case.dependencies) if case.variant]
        imports = find_imports(case)
        reported = self._pasted.versions
        for name in asked & reported.keys():
            # Named without a version, it is matched to the report like the script's own.
            if not (specs[name].specifier or specs[name].url):
                needed.append(str(specs.pop(name)))
        # With variants, an import in a branch belongs to the variant that declares it.
        for module in sorted(imports.certain | (set() if case.dependencies else imports.possible)):
            if module in WELL_KNOWN_IMPORTS:
                needed.append(WELL_KNOWN_IMPORTS[module])
            elif (name := package_name(module)) in reported.keys() - {PYTHON, *self._pasted.local}:
                # Under any other version, that name on an index may be a stranger's.
                needed.append(f"{name}=={reported[name]}")
                optional += [name] * (module not in imports.certain)
        for module in sorted(imports.guarded & WELL_KNOWN_IMPORTS.keys()) if not case.dependencies else ():
            needed.append(WELL_KNOWN_IMPORTS[module])
            optional.append(WELL_KNOWN_IMPORTS[module])
        if case.command:
            needed += [name for name in WELL_KNOWN_IMPORTS.values() if name in reported]
        certain = {WELL_KNOWN_IMPORTS.get(module) for module in imports.certain}
        return Request(
            named={name: str(spec) for name, spec in specs.items()},
            needed=tuple(sorted(set(needed))),
            optional=tuple(name for name in reversed(optional) if name not in certain and name not in asked),
            reported={name: version for name, version in reported.items() if name != PYTHON or not python},
            requires_python=_python_range(python) if python else case.requires_python or "",
            interpreter=self._target.python,
            base=self._target.base,
            cpu=self._target.cpu or case.needs_gpu is False,
        )

    def _left_out(self, plan: Plan) -> list[str]:
        notes = [
            f"not matched exactly: the report has no version of {name}, we have {plan.versions[name]}"
            for name in self._pasted.unversioned
            if name in plan.versions
        ]
        unused = sorted(
            self._pasted.versions.keys() - plan.versions.keys(), key=lambda n: (n not in FAMILY, n)
        )
        if unused:
            more = f" and {len(unused) - 8} more" if len(unused) > 8 else ""
            notes.append(
                f"reported, but not needed by the script: {', '.join(unused[:8])}{more}; --with adds one"
            )
        return notes

    def check_imports(self, case: Case, built: Built, request: Request) -> None:
        """An import's name need not be its package's, so an unknown one is asked for, never installed."""
        imports = find_imports(case)
        _check_unshadowed(case, {*FAMILY, *request.named} & built.plan.versions.keys())
        unknown = (
            imports.certain | (set() if case.dependencies else imports.possible)
        ) - WELL_KNOWN_IMPORTS.keys()
        if not unknown:
            return
        command = [built.python, "-c", _FIND, *sorted(unknown)]
        found = subprocess.run(
            command, capture_output=True, text=True, env=case_environ(case), cwd=imports.files[0].parent
        )
        missing = [name for name in found.stdout.split() if name in unknown]
        advice = "name the package with --with NAME, or in the script's header"
        left_out = any(note.startswith("left out") for note in built.plan.notes)
        if (certain := [name for name in missing if name in imports.certain]) and not left_out:
            raise Unavailable(
                f"{case.script} imports {', '.join(certain)}, which no known package provides: {advice}"
            )
        if missing:
            self.notify(
                f"{case.script} may import {', '.join(missing)}, which is not installed; if it does, {advice}"
            )

    def enter(self, case: Case, built: Built, request: Request) -> Case:
        """The case as it runs there, as if the environment were activated."""
        chosen = request.named.keys() | request.reported.keys()
        # A header's exact pin is a default that the user has replaced; a range says where the case applies.
        dependencies = tuple(
            spec.name if spec.name in chosen and is_exact(spec) else text
            for text, spec in zip(case.dependencies, declared(case.dependencies), strict=True)
        )
        case = replace(case, dependencies=dependencies)
        if case.command:
            case = case.first_on_path(f"{built.folder}/bin")
            case = replace(case, env={**case.env, "VIRTUAL_ENV": str(built.folder)})
        return with_kernel_caches(case, self.root, built.plan.key)


def _check_unshadowed(case: Case, names: Collection[str]) -> None:
    for folder in import_folders(case):
        for module in (name.replace("-", "_") for name in names):
            if (folder / module / "__init__.py").is_file() or (folder / f"{module}.py").is_file():
                raise ReproError(
                    f"the {module} in {folder} would be imported in place of the release under test; "
                    "move the script, or take that folder out of PYTHONPATH"
                )


def _python_range(spec: Requirement) -> str:
    """`python==3.10` means any 3.10."""
    parts = [
        f"{p}.*" if p.operator == "==" and p.version.count(".") < 2 and "*" not in p.version else str(p)
        for p in spec.specifier
    ]
    return str(SpecifierSet(",".join(parts)))
