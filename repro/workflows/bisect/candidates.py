"""The releases between two ends, one build of each."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from repro.environments.indexes.catalog import Catalog, Release
from repro.environments.resolve import pairing
from repro.environments.resolve.lock import Requirements
from repro.environments.resolve.specs import names_a_package, parse_specs
from repro.errors import ReproError
from repro.model.packages import FAMILY, PYTHON, TORCH, WELL_KNOWN_IMPORTS
from repro.workflows.bisect.axis import Point

Specs = dict[str, Requirement]


def parse_ends(first: Sequence[str], last: Sequence[str]) -> tuple[str, Specs, Specs]:
    """The package whose releases are walked, and each end's specs."""
    named = [*parse_specs(filter(names_a_package, (*first, *last)))]
    default = named[0] if len(named) == 1 else None
    ends = parse_specs(first, default), parse_specs(last, default)
    shared = [name for name in ends[0] if name in ends[1]]
    if not shared:
        raise ReproError(f"the ends name different packages: {', '.join(ends[0])} and {', '.join(ends[1])}")
    differing = [name for name in shared if ends[0][name] != ends[1][name]]
    if not differing:
        raise ReproError("both ends name the same versions")
    return min(differing, key=lambda n: (n == PYTHON, FAMILY.index(n) if n in FAMILY else len(FAMILY))), *ends


def _releases_of(name: str, catalog: Catalog) -> list[Release]:
    if name == PYTHON:
        return [Release(name=name, version=f"3.{minor}") for minor in range(7, 40)]
    return catalog.releases(name)


def _within(releases: Sequence[Release], source: int) -> list[Release]:
    """On a later index, the name of a private package may be a stranger's."""
    return [r for r in releases if r.source <= source or r.name in WELL_KNOWN_IMPORTS.values()]


def _matching(spec: Requirement, releases: Sequence[Release]) -> list[Release]:
    found = pairing.matching(spec, releases)
    return _within(found, min(release.source for release in found))


def _end_release(spec: Requirement, releases: Sequence[Release]) -> Release:
    if spec.url:
        try:
            version = parse_wheel_filename(unquote(spec.url).rpartition("/")[2])[1]
        except InvalidWheelFilename as error:
            raise ReproError(f"an end must be a release of {spec.name} or a wheel") from error
        return Release(name=spec.name, version=str(version), source=-1)
    return pairing.best(_matching(spec, releases), cpu=False)


def _between(
    first: Release, last: Release, releases: Sequence[Release], *, nightlies: bool
) -> dict[str, list[Release]]:
    """The builds of each version strictly between the ends, in order from the first."""
    low, high = sorted(Version(end.parsed.public) for end in (first, last))
    # Patch releases are cut from a branch, so they do not lie between two nightlies.
    only_nightlies = low.is_devrelease and high.is_devrelease
    unstable = nightlies or low.is_prerelease or high.is_prerelease
    found = {
        public: list(builds)
        for public, builds in groupby(releases, lambda release: release.parsed.public)
        if low < (version := Version(public)) < high
        and (version.is_devrelease if only_nightlies else unstable or not version.is_prerelease)
    }
    return dict(reversed(found.items())) if first.parsed > last.parsed else found


def _like_the_ends(builds: Sequence[Release], first: Release, last: Release) -> Release | None:
    """Another kind of build, say a CPU one between two CUDA ones, would be a second variable."""
    labels = (first.parsed.local, last.parsed.local)
    by_label: Mapping[str | None, Release] = {build.parsed.local: build for build in builds}
    for label in labels:
        if label in by_label:
            return by_label[label]
    alike = [build for build in builds if _kind(build.parsed.local) in map(_kind, labels)]
    return alike[-1] if alike else None


def _kind(label: str | None) -> str:
    found = re.match(r"cpu|xpu|cu(?=\d)|rocm", "xpu" if label in ("cxx11.abi", "gpu") else label or "")
    return found[0] if found else ""


class Candidate(NamedTuple):
    release: Release
    requirements: Requirements


def list_candidates(
    name: str, ends: Sequence[Specs], catalog: Catalog, ask: Callable[[Specs], Requirements], nightlies: bool
) -> dict[Point, Candidate | None]:
    """Every point from the first end to the last; None for one that must not be installed."""
    releases = _releases_of(name, catalog)
    first, last = (_end_release(end[name], releases) for end in ends)
    if first.version == last.version and not (ends[0][name].url or ends[1][name].url):
        raise ReproError(f"both ends are {name} {first.version}")
    inner = _between(first, last, releases, nightlies=nightlies)
    # CPU builds at some points and not at others would be a second variable.
    with_cpu = {release.parsed.public for release in releases if release.parsed.local == "cpu"}
    cpu = ask({}).cpu
    cpu_everywhere = cpu and with_cpu >= {first.version, last.version, *inner}
    # Between the ends, the rest of the family follows by rule, and other packages stay as at the first.
    middle = {n: Requirement(n) if n in FAMILY and s != ends[1].get(n) else s for n, s in ends[0].items()}
    steps = [(public, _like_the_ends(builds, first, last), middle) for public, builds in inner.items()]
    found: dict[Point, Candidate | None] = {}
    for version, release, named in ((first.version, first, ends[0]), *steps, (last.version, last, ends[1])):
        point = Point(f"{name} {release.version if release else version}")
        found[point] = None
        if release is None:
            point.unavailable = "no index has a build of it like those at the ends"
        elif not _within([release], max(first.source, last.source)):
            point.unavailable = "only a later index than that of the ends has it, so it may be a stranger's"
        else:
            exact = "==" if cpu_everywhere or name == PYTHON else "==="
            own_wheel = named is not middle and named[name].url
            pin = named[name] if own_wheel else Requirement(f"{name}{exact}{release.version}")
            pin.extras, point.yanked = ends[0][name].extras, release.why_yanked
            requirements = replace(ask(named | {name: pin}), cpu=cpu_everywhere if name == TORCH else cpu)
            found[point] = Candidate(release, requirements)
    point.label += " (the other build)" * (first.version == last.version)
    return found


def companions(subject: str, ends: Sequence[Specs], catalog: Catalog) -> Iterator[Release]:
    """The further releases, from the first end to the last, of another package in which the ends differ."""
    others = (name for name in ends[0] if name not in (subject, PYTHON, *FAMILY))
    for name in (name for name in others if ends[1].get(name, ends[0][name]) != ends[0][name]):
        releases = catalog.releases(name)
        first, last = (_end_release(end[name], releases) for end in ends)
        inner = _between(first, last, _within(releases, max(first.source, last.source)), nightlies=False)
        yield from filter(None, (_like_the_ends(builds, first, last) for builds in inner.values()))
        yield last


def range_ends(text: str, catalog: Catalog, *, open_ended: bool) -> tuple[str, str]:
    """The first and last release that a spec admits; with `open_ended`, the last of all."""
    name, spec = next(iter(parse_specs([text]).items()))
    releases = _releases_of(name, catalog)
    first = _matching(spec, releases)[0]
    releases = _within(releases, first.source)
    specifier = SpecifierSet(prereleases=spec.specifier.prereleases) if open_ended else spec.specifier
    admitted = [
        release for release in releases if specifier.contains(release.version, bool(specifier.prereleases))
    ]
    admitted = admitted or [first]
    ends = (admitted[0], admitted[-1])
    label = f"+{first.parsed.local}" if "+" in text else ""
    low, high = (f"{name}=={end.parsed.public}{label}" for end in ends)
    return low, high
