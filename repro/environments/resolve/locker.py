"""Turns requirements into a lock: a Python that has wheels, and the exact file of every package."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from repro.digest import digest
from repro.disk import replace_file, writing
from repro.environments.indexes.catalog import Catalog
from repro.environments.indexes.uv import NotInIndex, Uv, Withheld
from repro.environments.resolve import pairing
from repro.environments.resolve.base import read_base
from repro.environments.resolve.lock import Base, Lock, Requirements, Wheel
from repro.environments.resolve.pythons import Python, Pythons, python_of
from repro.environments.resolve.resolver import resolve
from repro.environments.resolve.selection import NoWheel, Selection
from repro.errors import ReproError, Unavailable
from repro.machine.interpreters import probe
from repro.model.packages import BUILT_ON_TORCH, FAMILY, IPEX, PYTHON, TORCH
from repro.secrets import without_credentials


class Locker:
    def __init__(self, uv: Uv, root: Path) -> None:
        self.catalog = Catalog(uv.indexes, root / "releases", offline=uv.offline, access=uv.access)
        self.pythons = Pythons(uv, root / "pythons")
        self._uv = uv
        self._folder = root / "plans"
        self._base = cache(lambda interpreter: read_base(probe(interpreter)))

    def lock(self, asked: Requirements) -> Lock:
        base = self._base(asked.base) if asked.base else None
        saved = self._folder / f"{digest(asked, base, self._uv.indexes.identity())}.json"
        try:
            earlier = msgspec.json.decode(saved.read_bytes(), type=Lock)
        except (OSError, msgspec.DecodeError):
            earlier = None
        if self._uv.offline:
            if earlier is None:
                raise Unavailable(
                    "this environment is not in the cache; run the same command with --fetch-only "
                    "where there is a network"
                )
            return earlier
        if earlier:
            # The same command gives the same environment tomorrow, but for the newest of what it names.
            free = {*FAMILY, *asked.named, PYTHON}
            asked = replace(
                asked, keep={n: v for n, v in earlier.versions.items() if n not in free} | asked.keep
            )
        self._uv.access.check()
        lock = self._without_what_is_missing(asked, base)
        with writing(self._folder, "the lock of an environment"):
            replace_file(saved, without_credentials(msgspec.json.encode(lock).decode()).encode())
        return lock

    def _without_what_is_missing(self, asked: Requirements, base: Base | None) -> Lock:
        if base and asked.named.keys() & FAMILY:
            # They are compiled against one torch, so they move with it or go.
            wanted = {Requirement(text).name for text in asked.needed} | asked.named.keys()
            tied = tuple(name for name in FAMILY if name in base.versions and name not in wanted)
            optional = (*(name for name in tied if name != TORCH), *asked.optional)
            asked = replace(asked, needed=asked.needed + tied, optional=optional)
        try:
            return self._on_any_python(asked, base)
        except Unavailable as error:
            for names in dict.fromkeys([*((name,) for name in asked.optional), asked.optional]):
                needed = tuple(text for text in asked.needed if Requirement(text).name not in names)
                if needed == asked.needed:
                    continue
                try:
                    lock = self._on_any_python(
                        replace(asked, needed=needed), base and replace(base, dropped=names)
                    )
                except Unavailable:
                    continue
                return replace(
                    lock, left_out=names, notes=(*lock.notes, f"left out {', '.join(names)}: {error}")
                )
            raise

    def _pythons(self, asked: Requirements) -> Iterator[Python]:
        if chosen := asked.base or asked.interpreter:
            yield python_of(chosen)
            return
        wish = asked.reported.get(PYTHON) or asked.keep.get(PYTHON)
        if wish is None or wish == next(self.pythons.candidates()).version:
            yield from self.pythons.candidates()
            return
        minor = pairing.series(wish)
        yield from sorted(
            self.pythons.candidates(), key=lambda p: (pairing.series(p.version) != minor, p.version != wish)
        )

    def _on_any_python(self, asked: Requirements, base: Base | None) -> Lock:
        allowed = SpecifierSet(asked.requires_python)
        unfit: Unavailable | None = None
        unsolved: Unavailable | None = None
        tried: dict[str, None] = {}
        for python in self._pythons(asked):
            if python.minor in tried or not allowed.contains(python.version, prereleases=True):
                continue
            if unsolved and not python.path:
                continue
            tried[python.minor] = None
            try:
                Selection(self.catalog, asked, python, base).choose()
            except NoWheel as error:
                unfit = unfit or error
                continue
            try:
                return self._on(asked, python if python.path else self.pythons.fetch(python), base)
            except Unavailable as error:
                unsolved = unsolved or error
                if isinstance(error, NotInIndex):
                    break
        if unsolved:
            raise unsolved
        if chosen := asked.base or asked.interpreter:
            problem = unfit or f"Python {allowed} is needed"
            raise Unavailable(f"{problem}, but {chosen} is Python {python_of(chosen).version}")
        problem = unfit or "Python is needed"
        limit = f" within {allowed}" if allowed else ""
        raise Unavailable(f"{problem}; no such Python{limit} is installed, and uv can fetch none")

    def _on(self, asked: Requirements, python: Python, base: Base | None) -> Lock:
        selection = Selection(self.catalog, asked, python, base)
        selection.choose()
        # Before uv is asked, since it runs a source release's code to learn what that needs.
        for spec in (spec for spec in selection.specs if not spec.marker):
            self.catalog.check_origin(spec)
        notes: list[str] = []
        versions: dict[str, str] = {}
        fixed = selection.pins.keys() & BUILT_ON_TORCH
        again = True
        while again:
            pinned = {name: pin.version for name, pin in selection.pins.items()}
            limits = _limits(asked, versions | pinned, fixed)
            wheels = self._resolve(asked, selection, python, base, limits, notes)
            versions = {wheel.name: wheel.version for wheel in wheels}
            again = selection.settle(versions) or _limits(asked, versions | pinned, fixed) != limits
        _check_obeyed(selection.requirements(), versions)
        for wheel in (wheel for wheel in wheels if "===" in wheel.requirement):
            self.catalog.check_origin(Requirement(f"{wheel.name}==={wheel.version}"))
        lock = Lock(python=python, wheels=wheels, base=base)
        if mixed := _mixed_builds(lock.versions):
            if asked.cpu and "+" not in asked.named.get(TORCH, ""):
                return self._on(replace(asked, cpu=False), python, base)
            notes.append(mixed)
        notes += [
            f"{name} {pin.version} is yanked: {pin.why_yanked}"
            for name, pin in selection.pins.items()
            if pin.why_yanked
        ]
        return replace(lock, notes=tuple(dict.fromkeys((*notes, *_remarks(asked, lock)))))

    def _resolve(
        self,
        asked: Requirements,
        selection: Selection,
        python: Python,
        base: Base | None,
        limits: list[str],
        notes: list[str],
    ) -> tuple[Wheel, ...]:
        requirements = selection.requirements()
        if TORCH in selection.pins and not base:
            # torch and IPEX use both without declaring them.
            requirements += ["numpy", "setuptools"]
        elif TORCH in selection.pins and base:
            requirements += [name for name in ("numpy", "setuptools") if name in base.versions]

        def solve(limits: list[str], exact: dict[str, str]) -> tuple[Wheel, ...]:
            # A reported version wins over a known limit: it may be the very cause.
            bounds = [limit for limit in limits if Requirement(limit).name not in exact]
            bounds += [f"{name}=={version}" for name, version in exact.items()]
            return resolve(self._uv, python, requirements, bounds, asked.keep, base)

        reported = {n: v for n, v in asked.reported.items() if n not in (*FAMILY, *asked.named, PYTHON)}
        if reported:
            with suppress(Unavailable):
                return solve(limits, reported)
        try:
            wheels = solve(limits, {})
        except Unavailable as error:
            firm = [limit for limit in limits if limit.startswith(BUILT_ON_TORCH)]
            if firm == limits or isinstance(error, Withheld):
                raise
            wheels = solve(firm, {})
            broken = " and ".join(sorted({*limits} - {*firm}))
            notes.append(f"this torch is known to need {broken}, which the other requirements rule out")
            limits = firm
        exact: dict[str, str] = {}
        for name in sorted(reported.keys() & {wheel.name for wheel in wheels}):
            with suppress(Unavailable):
                wheels = solve(limits, exact | {name: reported[name]})
                exact[name] = reported[name]
        return wheels


def _check_obeyed(requirements: list[str], versions: dict[str, str]) -> None:
    """uv lets an override replace even a version that it is asked for."""
    for spec in (Requirement(text.replace("===", "==", 1)) for text in requirements):
        if (
            spec.name in versions
            and not spec.marker
            and not spec.specifier.contains(versions[spec.name], True)
        ):
            raise ReproError(
                f"uv chose {spec.name} {versions[spec.name]} in place of {spec}; "
                "take it out of UV_OVERRIDE and of override-dependencies in uv's settings"
            )


def _limits(asked: Requirements, versions: dict[str, str], fixed: set[str]) -> list[str]:
    """None for a package whose version the user has named, or that is `fixed` by a report."""
    chosen = fixed | {name for name, text in asked.named.items() if Requirement(text).specifier}
    return sorted({str(limit) for limit in pairing.undeclared_limits(versions) if limit.name not in chosen})


def _mixed_builds(versions: dict[str, str]) -> str:
    for name in versions.keys() & BUILT_ON_TORCH:
        if TORCH in versions and not pairing.built_alike(versions[TORCH], versions[name]):
            return f"{name} {versions[name]} is not built like torch {versions[TORCH]}, and may not load"
    return ""


def _remarks(asked: Requirements, lock: Lock) -> Iterator[str]:
    versions = lock.versions
    if {IPEX, TORCH} <= versions.keys() and not pairing.suits(versions[IPEX], versions[TORCH]):
        needed = pairing.xpu_torch_of(versions[IPEX])
        remark = f"IPEX {versions[IPEX]} is not made for torch {versions[TORCH]}, and may not load"
        yield remark + (f"; it needs torch {needed}" if needed else "")
    if "+cpu" in versions.get(TORCH, "") and not asked.cpu and "+cpu" not in asked.named.get(TORCH, ""):
        yield f"torch {versions[TORCH]} is a CPU build: it will see no GPU"
    for name, reported in asked.reported.items():
        if name in versions and name not in asked.named and Version(versions[name]) != Version(reported):
            yield f"not matched exactly: the report has {name} {reported}, we have {versions[name]}"
    if lock.base:
        old = lock.base.versions
        moved = [w for w in lock.wheels if w.name in old and w.name not in asked.named]
        if moved:
            yield "swapped too, to fit: " + ", ".join(f"{w.name} {old[w.name]} to {w.version}" for w in moved)
