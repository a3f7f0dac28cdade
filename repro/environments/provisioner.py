"""Gives a case the environment that was chosen for it, and keeps that in the cache while it is in use."""

import os
import subprocess
from collections.abc import Callable, Collection, Mapping
from functools import cache

from msgspec.structs import replace
from packaging.requirements import Requirement

from repro.environments.cache.builder import Builder, Built
from repro.environments.cache.cache import Cache
from repro.environments.cache.kernel_caches import with_kernel_caches
from repro.environments.cache.location import cache_budget, cache_folder, format_size
from repro.environments.cache.stand_ins import StandIns
from repro.environments.choice import EnvironmentChoice
from repro.environments.indexes.settings import read_indexes
from repro.environments.indexes.uv import Uv
from repro.environments.resolve.lock import Lock, Requirements
from repro.environments.resolve.locker import Locker
from repro.environments.resolve.reported import Reported, read_reported
from repro.environments.resolve.requirements import requirements_of
from repro.environments.resolve.specs import declared, is_exact, parse_specs
from repro.errors import ReproError, Unavailable
from repro.model import Case, Workload
from repro.model.imports import find_imports
from repro.model.packages import FAMILY, WELL_KNOWN_IMPORTS, headline

_FIND = "import sys, importlib.util as u; print(*(n for n in sys.argv[1:] if not u.find_spec(n)))"


class Provisioner:
    def __init__(self, choice: EnvironmentChoice, notify: Callable[[str], None]) -> None:
        if choice.base and choice.python:
            raise ReproError("--base already chooses the interpreter; leave out --python")
        self.choice = choice
        self.cache = Cache(cache_folder(choice.cache_dir))
        self._specs = parse_specs(choice.with_)
        self._report = read_reported(choice.with_report) if choice.with_report else Reported()
        self._notify, self._notify_once = notify, cache(notify)
        self._built: dict[str, Built] = {}
        self._locks: dict[str, Lock] = {}
        self._checked: set[tuple[object, str]] = set()
        uv = Uv(read_indexes(choice.index, choice.find_links), self.cache.root / "uv", offline=choice.offline)
        self._access = uv.access
        self._access.expect(self._specs)
        self.locker = Locker(uv, self.cache.root)
        self._builder = Builder(uv, self.cache, cache_budget(choice.cache_budget), self._notify_once)

    def requirements(self, case: Case, more: Mapping[str, Requirement] | None = None) -> Requirements:
        asked = requirements_of(case, self.choice, {**self._specs, **(more or {})}, self._report)
        self._access.expect(Requirement(text).name for text in asked.needed)
        return asked

    def prepare(self, case: Case) -> tuple[Case, str]:
        requirements = self.requirements(case)
        if repr(requirements) not in self._locks:
            self._locks[repr(requirements)] = self.locker.lock(requirements)
        return self.enter(case, requirements, self._locks[repr(requirements)])

    def build(self, requirements: Requirements, lock: Lock, stand_ins: StandIns | None = None) -> Built:
        """It is held until `release`."""
        lock = stand_ins.lean(lock, requirements, self.cache) if stand_ins else lock
        if lock.key not in self._built:
            for note in (*lock.notes, *self._unmatched(lock)):
                self._notify_once(note)
            missing = [wheel for wheel in self._builder.missing(lock) if not wheel.stand_in]
            if missing and not (self.choice.offline or self.cache.entry(lock.key).about()):
                size = sum(wheel.size for wheel in missing)
                amount = f" ({format_size(size)})" if size >= 1e6 else ""
                self._notify(f"fetching {len(missing)} of {len(lock.wheels)} packages{amount}")
            self._built[lock.key] = self._builder.build(lock)
            self._notify_once(f"environment {lock.key}: {headline(lock.versions, requirements.named)}")
        return self._built[lock.key]

    def release(self) -> None:
        while self._built:
            self._built.popitem()[1].close()

    def enter(
        self, case: Case, requirements: Requirements, lock: Lock, stand_ins: StandIns | None = None
    ) -> tuple[Case, str]:
        """The case as it runs there, as if the environment were activated, and the interpreter."""
        built, workload = self.build(requirements, lock, stand_ins), case.workload
        if (checked := (workload.script or workload.tools(), built.lock.key)) not in self._checked:
            _check_unshadowed(workload, {*FAMILY, *requirements.named} & lock.versions.keys())
            self._check_imports(workload, built)
            self._checked.add(checked)
        if stand_ins:
            stand_ins.watch(built.stand_ins)
        chosen = requirements.named.keys() | requirements.reported.keys()
        # A header's exact pin is a default that the user has replaced; a range says where the case applies.
        dependencies = tuple(
            spec.name if spec.name in chosen and is_exact(spec) else text
            for text, spec in zip(workload.dependencies, declared(workload.dependencies), strict=True)
        )
        workload = workload.activated(f"{built.folder}/bin", {"VIRTUAL_ENV": str(built.folder)})
        case = replace(case, workload=replace(workload, dependencies=dependencies))
        # Intel's runtime wheels put their libraries there, and older ones expect them to be on the path.
        if any(built.folder.glob("lib/libsycl.so*")):
            folders = filter(None, [workload.variable("LD_LIBRARY_PATH"), f"{built.folder}/lib"])
            case = case.with_env({"LD_LIBRARY_PATH": os.pathsep.join(folders)})
        return with_kernel_caches(case, self.cache.root, built.lock.key), built.python

    def _unmatched(self, lock: Lock) -> list[str]:
        notes = [
            f"not matched exactly: the report has no version of {name}, we have {lock.versions[name]}"
            for name in self._report.unversioned
            if name in lock.versions
        ]
        unused = sorted(
            self._report.versions.keys() - lock.versions.keys(), key=lambda n: (n not in FAMILY, n)
        )
        if unused:
            more = f" and {len(unused) - 8} more" if len(unused) > 8 else ""
            notes.append(
                f"reported, but not needed by the script: {', '.join(unused[:8])}{more}; --with adds one"
            )
        return notes

    def _check_imports(self, workload: Workload, built: Built) -> None:
        """An import's name need not be its package's, so an unknown one is asked for, never installed."""
        imports = find_imports(workload)
        wanted = imports.certain | (set() if workload.dependencies else imports.possible)
        if not (unknown := wanted - WELL_KNOWN_IMPORTS.keys()):
            return
        command, folder = [built.python, "-c", _FIND, *sorted(unknown)], workload.import_folders()[0]
        found = subprocess.run(command, capture_output=True, text=True, env=workload.variables(), cwd=folder)
        missing = [name for name in found.stdout.split() if name in unknown]
        advice = "name the package with --with NAME, or in the script's header"
        subject = workload.script or " ".join(workload.harness_words())
        if (certain := [name for name in missing if name in imports.certain]) and not built.lock.left_out:
            raise Unavailable(
                f"{subject} imports {', '.join(certain)}, which no known package provides: {advice}"
            )
        if missing:
            self._notify_once(
                f"{subject} may import {', '.join(missing)}, which is not installed; if it does, {advice}"
            )


def _check_unshadowed(workload: Workload, names: Collection[str]) -> None:
    for folder in workload.import_folders():
        for module in (name.replace("-", "_") for name in names):
            if (folder / module / "__init__.py").is_file() or (folder / f"{module}.py").is_file():
                raise ReproError(
                    f"the {module} in {folder} would be imported in place of the release under test; "
                    "move the script, or take that folder out of PYTHONPATH"
                )
