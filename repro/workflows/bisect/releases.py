"""The releases of one package, each in an environment that differs from the others as little as it can."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from repro.digest import digest
from repro.environments.cache.stand_ins import StandIns
from repro.environments.choice import EnvironmentChoice
from repro.environments.indexes.catalog import Release
from repro.environments.provisioner import Provisioner
from repro.environments.resolve.lock import Lock
from repro.environments.resolve.pairing import series
from repro.environments.resolve.specs import parse_specs
from repro.errors import Unavailable
from repro.model import Case, Result
from repro.model.imports import find_imports
from repro.model.packages import FAMILY, PYTHON
from repro.workflows.bisect.axis import Axis, Point
from repro.workflows.bisect.candidates import companions, list_candidates, parse_ends
from repro.workflows.bisect.kept_versions import versions_to_keep
from repro.workflows.bisect.resume import file_times
from repro.workflows.failure import cannot_import


class Releases(Axis):
    first_cost = 4.0

    def __init__(
        self,
        provisioner: Provisioner,
        case: Case,
        first: Sequence[str],
        last: Sequence[str],
        nightlies: bool,
        *,
        lean: bool,
        need_ends: bool,
    ) -> None:
        self.case, self._provisioner, locker = case, provisioner, provisioner.locker
        self.subject, *self._ends = parse_ends(first, last)
        self._untried: dict[Point, Iterator[Release]] = {}
        found = list_candidates(
            self.subject, self._ends, locker.catalog, partial(provisioner.requirements, case), nightlies
        )
        self.points = list(found)
        self._candidates = {point: candidate for point, candidate in found.items() if candidate}
        keep, self._locks = versions_to_keep(locker, self._candidates, need_ends)
        self._requirements = {
            point: replace(each.requirements, keep=keep) for point, each in self._candidates.items()
        }
        imports = find_imports(case.workload)
        # A command may start its work on another machine, where we cannot see what it opens.
        self._stand_ins = StandIns(imports.certain | imports.possible) if lean and imports.files else None
        labels, keys = [point.label for point in found], [lock.key for lock in self._locks.values()]
        self.identity = digest(
            labels, list(self._requirements.values()), keys, lean, file_times(case.workload)
        )

    def _lock(self, point: Point) -> Lock:
        if point not in self._locks:
            self._locks[point] = self._provisioner.locker.lock(self._requirements[point])
        return self._locks[point]

    def open(self, point: Point) -> tuple[Case, str]:
        return self._provisioner.enter(
            self.case, self._requirements[point], self._lock(point), self._stand_ins
        )

    def mend(self, point: Point, result: Result) -> str:
        if self._stand_ins and (lacked := self._stand_ins.opened()):
            return f"the script uses {', '.join(sorted(lacked))}, which must be fetched"
        first, *inner, last = self.points
        at_the_ends = [*first.results, *last.results]
        if (
            point in inner
            and cannot_import(result)
            and at_the_ends
            and not any(map(cannot_import, at_the_ends))
        ):
            return self._move_a_companion(point)
        return ""

    def _move_a_companion(self, point: Point) -> str:
        """A package that is built against the subject may load only with a few of the subject's releases."""
        if point not in self._untried:
            self._untried[point] = companions(self.subject, self._ends, self._provisioner.locker.catalog)
        before = self._requirements[point]
        for release in self._untried[point]:
            moved = replace(
                before, named=before.named | {release.name: f"{release.name}==={release.version}"}
            )
            with suppress(Unavailable):
                self._locks[point], self._requirements[point] = self._provisioner.locker.lock(moved), moved
                point.label = f"{point.label.partition(' with ')[0]} with {release.name} {release.version}"
                return "an import failed with the release before"
        return ""

    def site(self, point: Point) -> Path:
        return self._provisioner.build(self._requirements[point], self._lock(point), self._stand_ins).site

    def versions(self, point: Point) -> dict[str, str]:
        return self._lock(point).versions

    def _pin(self, point: Point, name: str) -> str:
        """A wheel that the user gave is not to be looked up by its version."""
        given = self._requirements[point].named.get(name)
        return given if given and Requirement(given).url else f"{name}==={self.versions(point)[name]}"

    def mixed(self, good: Point, bad: Point, *names: str) -> Point:
        """The good side with only these packages of the bad side, and what they cannot do without."""
        requirements, versions = self._requirements[good], self.versions(good)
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
        self._requirements[point] = replace(
            requirements,
            named=requirements.named | pins,
            keep=versions,
            requires_python=f"=={python}" if python else requirements.requires_python,
        )
        return point

    def reproduction(self, point: Point, other: Point) -> tuple[Case, EnvironmentChoice]:
        versions, others = self.versions(point), self.versions(other)
        requirements = self._requirements[point]
        # torch pins these, so naming them adds nothing.
        differing = [
            n for n in versions if versions[n] != others.get(n) and not n.startswith(("nvidia-", "triton"))
        ]
        kept = () if requirements.base else (*FAMILY, "numpy")
        names = [
            n for n in dict.fromkeys((self.subject, *requirements.named, *kept, *differing)) if n in versions
        ]
        given = parse_specs(requirements.named.values())
        specs = [
            str(given[n]) if n in given and (given[n].url) else f"{n}{_extras(given.get(n))}=={versions[n]}"
            for n in names
            if n != PYTHON
        ]
        if not (requirements.base or requirements.interpreter):
            specs.append(f"{PYTHON}=={self._lock(point).python.minor}")
        choice = self._provisioner.choice
        return self.case, dataclasses.replace(choice, with_=tuple(specs), cpu=choice.cpu and requirements.cpu)


def _extras(spec: Requirement | None) -> str:
    return f"[{','.join(sorted(spec.extras))}]" if spec and spec.extras else ""
