"""The releases of one package, each in an environment that differs from the others as little as it can."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from pathlib import Path
from threading import Event

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from repro.digest import digest
from repro.environments.bytecode import borrow_bytecode
from repro.environments.cache.builder import Built
from repro.environments.choice import Target
from repro.environments.errors import Unavailable
from repro.environments.indexes.catalog import Release
from repro.environments.names import FAMILY, PYTHON
from repro.environments.resolve.imports import find_imports
from repro.environments.resolve.lock import Plan, Request
from repro.environments.resolve.pairing import series
from repro.environments.resolve.specs import parse_specs
from repro.errors import ReproError
from repro.model.case import Case
from repro.workflows.bisect import candidates
from repro.workflows.bisect.axis import Axis, Point, Setting
from repro.workflows.bisect.fetcher import Fetcher
from repro.workflows.changes import stamp

NEW_SERIES = 4.0
"""A release that opens a series holds months of changes; a patch release, a few."""


class Releases(Axis):
    def __init__(
        self,
        case: Case,
        target: Target,
        first: Sequence[str],
        last: Sequence[str],
        *,
        nightlies: bool = False,
        shortcuts: bool = True,
        need_ends: bool = True,
    ) -> None:
        self.case = case
        self._target = target
        self._workshop = target.workshop
        self._ahead = shortcuts
        # A command may start its work on another machine, where we cannot see what it opens.
        self._lean = shortcuts and case.script is not None
        imports = find_imports(case)
        self._needed = imports.certain | imports.possible
        self._fetcher = Fetcher(self._build)
        self._possible: Sequence[Point] = ()
        self._plans: dict[Point, Plan] = {}
        self._requests: dict[Point, Request] = {}
        self._entered: list[Built] = []
        self.subject, *specs = candidates.parse_ends(first, last)
        self.points = []
        ends = self._hold_the_rest_still(self._add_points(specs, nightlies), need_ends)
        labels = [point.label for point in self.points]
        self.identity = digest(labels, list(self._requests.values()), ends, shortcuts, stamp(case))

    def _add_points(self, specs: list[candidates.Specs], nightlies: bool) -> dict[Point, Release]:
        name = self.subject
        releases = candidates.releases_of(name, self._workshop.planner.catalog)
        first, last = (candidates.end_release(end[name], releases) for end in specs)
        if first.version == last.version and not (specs[0][name].url or specs[1][name].url):
            raise ReproError(f"both ends are {name} {first.version}")
        inner = candidates.between(first, last, releases, nightlies=nightlies)
        # CPU builds at some points and not at others would be a second variable.
        with_cpu = {release.parsed.public for release in releases if release.parsed.local == "cpu"}
        cpu = self._workshop.request(self.case).cpu
        cpu_everywhere = cpu and with_cpu >= {first.version, last.version, *inner}
        # Between the ends, the rest of the family follows by rule, and other packages stay as at the first.
        middle = {
            n: Requirement(n) if n in FAMILY and s != specs[1].get(n) else s for n, s in specs[0].items()
        }
        steps: list[tuple[str, Release | None, candidates.Specs]] = [(first.version, first, specs[0])]
        steps += [
            (public, candidates.like_the_ends(builds, first, last), middle)
            for public, builds in inner.items()
        ]
        steps.append((last.version, last, specs[1]))
        chosen = {}
        for version, release, named in steps:
            point = Point(f"{name} {release.version if release else version}")
            self.points.append(point)
            if release is None:
                point.unavailable = "no index has a build of it like those at the ends"
                continue
            if not candidates.of_their_sources(release, first, last):
                point.unavailable = (
                    "only a later index than that of the ends has it, so it may be a stranger's"
                )
                continue
            point.note = release.yank_note()
            exact = "==" if cpu_everywhere or name == PYTHON else "==="
            pin = (
                named[name]
                if named is not middle and named[name].url
                else Requirement(f"{name}{exact}{release.version}")
            )
            pin.extras = specs[0][name].extras
            request = self._workshop.request(self.case, named | {name: pin})
            self._requests[point] = replace(request, cpu=cpu_everywhere if name == "torch" else cpu)
            chosen[point] = release
        if self.points[0].label == self.points[-1].label:
            self.points[-1].label += " (the other build)"
        for point, (before, after) in zip(self.points[1:], pairwise(step[0] for step in steps), strict=True):
            point.weight = NEW_SERIES if series(before) != series(after) else 1.0
        return chosen

    def _hold_the_rest_still(self, releases: dict[Point, Release], need_ends: bool) -> list[str]:
        """Finds versions of all else that suit both ends, for every point to keep. Returns the ends' keys."""
        ordered = sorted(releases, key=lambda point: releases[point].parsed)
        ends = [releases[ordered[0]], releases[ordered[-1]]]
        python = self._python_for(self._requests[ordered[0]], ends, [*releases.values()])
        older, draft = self._first_plan(ordered, python, need_ends)
        if ends[1].fits(draft.python.version):
            python = {PYTHON: draft.python.version}
        newer, plan = self._first_plan(ordered[::-1], draft.versions | python, need_ends)
        keep = draft.versions | plan.versions | python
        self._plans = {newer: plan, older: self._first_plan([older], keep, True)[1]}
        keep |= self._plans[older].versions | python
        self._requests = {point: replace(request, keep=keep) for point, request in self._requests.items()}
        return [plan.key for plan in self._plans.values()]

    def _first_plan(self, points: list[Point], keep: dict[str, str], need_first: bool) -> tuple[Point, Plan]:
        for point in points:
            try:
                return point, self._workshop.planner.plan(replace(self._requests[point], keep=keep))
            except Unavailable as error:
                if need_first or point is points[-1]:
                    raise Unavailable(f"cannot test {point.label}: {error}") from error
        raise AssertionError("there are always two ends")

    def _python_for(self, request: Request, ends: list[Release], releases: list[Release]) -> dict[str, str]:
        """The installed Python that has wheels for both ends, and for the most releases between them."""
        if request.base or request.interpreter or self.subject == PYTHON:
            return {}
        best: tuple[tuple[int, int], str] | None = None
        for python in self._workshop.planner.pythons.candidates():
            if python.path and SpecifierSet(request.requires_python).contains(python.version):
                fit = (
                    sum(r.fits(python.version) for r in ends),
                    sum(r.fits(python.version) for r in releases),
                )
                best = (fit, python.version) if best is None or fit > best[0] else best
                if fit[1] == len(releases):
                    break
        return {PYTHON: best[1]} if best else {}

    def plan(self, point: Point) -> Plan:
        if point not in self._plans:
            self._plans[point] = self._workshop.planner.plan(self._requests[point])
        return self._plans[point]

    def _build(self, point: Point, cancel: Event, ahead: bool) -> Built:
        builder, plan = self._workshop.builder, self.plan(point)
        if self._lean:
            asked = (Requirement(text).name for text in self._requests[point].needed)
            plan = builder.lean(plan, {*self._needed, *self._requests[point].named, *asked})
        return builder.build(plan, cancel, ahead=ahead)

    def open(self, point: Point) -> Setting:
        built = self._fetcher.get(point)
        for possible in self._possible if self._ahead else ():
            self._fetcher.start(possible, ahead=True)
        if all(built.folder != entered.folder for entered in self._entered):
            for note in built.plan.notes:
                self._workshop.notify(note)
            self._workshop.check_imports(self.case, built, self._requests[point])
            if self._entered and self._lean:
                borrow_bytecode(built.site, self._entered[-1].site, built.stand_ins)
            self._entered.append(built)
        return Setting(
            self._workshop.enter(self.case, built, self._requests[point]), built.python, built.stand_ins
        )

    def site(self, point: Point) -> Path:
        return self._fetcher.get(point).site

    def fetch_all(self, show: Callable[[str], None]) -> None:
        self._lean = False
        super().fetch_all(show)

    def cached(self, point: Point) -> bool:
        return bool(point.results) or self._workshop.builder.cache.has(*point.label.split()[:2])

    def expect(self, certain: Sequence[Point], possible: Sequence[Point] = ()) -> None:
        self._possible = [point for point in possible if not point.unavailable]
        self._fetcher.keep_only([*certain, *possible])
        for index, point in enumerate(certain if self._ahead else certain[:1]):
            if not point.unavailable:
                self._fetcher.start(point, ahead=index > 0)

    @property
    def busy(self) -> bool:
        return self._fetcher.busy

    def quiet(self) -> None:
        if self._ahead:
            self._ahead = False
            self._fetcher.stop()

    def complete(self, packages: Collection[str]) -> None:
        self._needed |= set(packages)
        self._fetcher.stop()

    def close(self) -> None:
        self._fetcher.stop()

    def versions(self, point: Point) -> dict[str, str]:
        return self.plan(point).versions

    def _pin(self, point: Point, name: str) -> str:
        """A wheel that the user gave is not to be looked up by its version."""
        given = self._requests[point].named.get(name)
        return given if given and Requirement(given).url else f"{name}==={self.versions(point)[name]}"

    def mixed(self, good: Point, bad: Point, *names: str) -> Point:
        """The good side with only these packages of the bad side, and what they cannot do without."""
        request, versions = self._requests[good], self.versions(good)
        swaps = {name: self.versions(bad)[name] for name in names}
        # Pairing by rule would move these too; within a series they can stay.
        stay = {
            n: self._pin(good, n)
            for n, v in versions.items()
            if n in FAMILY[:2] and series(v) == series(swaps.get(self.subject, v))
        }
        pins = (stay if self.subject in FAMILY[:2] else {}) | {
            name: self._pin(bad, name) for name in names if name != PYTHON
        }
        python = swaps.get(PYTHON)
        point = Point(
            f"{good.label} with " + ", ".join(f"{name} {version}" for name, version in swaps.items())
        )
        self._requests[point] = replace(
            request,
            named=request.named | pins,
            keep=versions,
            requires_python=f"=={python}" if python else request.requires_python,
        )
        return point

    def reproduction(self, point: Point, other: Point) -> tuple[Case, Target]:
        versions, others = self.versions(point), self.versions(other)
        request = self._requests[point]
        # torch pins these, so naming them adds nothing.
        differing = [
            n for n in versions if versions[n] != others.get(n) and not n.startswith(("nvidia-", "triton"))
        ]
        kept = () if request.base else (*FAMILY, "numpy")
        names = [n for n in dict.fromkeys((self.subject, *request.named, *kept, *differing)) if n in versions]
        given = parse_specs(request.named.values())
        specs = [
            str(given[n]) if n in given and (given[n].url) else f"{n}{_extras(given.get(n))}=={versions[n]}"
            for n in names
            if n != PYTHON
        ]
        if not (request.base or request.interpreter):
            specs.append(f"{PYTHON}=={self.plan(point).python.minor}")
        return self.case, dataclasses.replace(self._target, specs=specs, cpu=self._target.cpu and request.cpu)


def _extras(spec: Requirement | None) -> str:
    return f"[{','.join(sorted(spec.extras))}]" if spec and spec.extras else ""
