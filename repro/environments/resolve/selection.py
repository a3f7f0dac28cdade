"""Chooses the releases that uv cannot: those yanked, those paired by rule, and one build among several."""

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from repro.environments.indexes.catalog import Catalog, Release
from repro.environments.resolve import pairing
from repro.environments.resolve.lock import Base, Requirements
from repro.environments.resolve.pythons import Python
from repro.errors import Unavailable
from repro.model.packages import BUILT_ON_TORCH, FAMILY, IPEX, TORCH


class NoWheel(Unavailable):
    """Another Python may do."""


class Selection:
    """The exact pins of one set of requirements on one Python."""

    def __init__(self, catalog: Catalog, asked: Requirements, python: Python, base: Base | None) -> None:
        self._catalog = catalog
        self._asked = asked
        self._python = python
        self._kept = {n: v for n, v in base.versions.items() if n not in base.dropped} if base else {}
        self.pins: dict[str, Release] = {}
        needed = [Requirement(text) for text in asked.needed]
        self.specs = [Requirement(text) for text in asked.named.values()]
        self.specs += [spec for spec in needed if spec.name not in asked.named]
        self._wanted = {spec.name for spec in self.specs}
        self._direct = {spec.name for spec in self.specs if spec.url}

    def choose(self) -> None:
        """Pins what is named or reported, and what follows from that."""
        asked = self._asked
        for name in sorted(self._wanted - self._direct):
            if name in asked.named:
                spec = self._spec(name)
                if name in self._kept and spec.specifier and spec.specifier.contains(self._kept[name], True):
                    continue
                # uv does better with a range: it knows what the other packages allow.
                if name in (IPEX, TORCH) and not spec.specifier:
                    continue
                releases = pairing.matching(spec, self._catalog.releases(name))
                if (name in FAMILY and spec.specifier) or len({r.parsed.public for r in releases}) == 1:
                    self._pin(releases)
            elif name in FAMILY and name in asked.reported and not self._follows_named(name):
                if close := pairing.nearest(asked.reported[name], self._catalog.releases(name)):
                    self._pin(close, cpu="+cpu" in asked.reported[name])
                elif name in (IPEX, TORCH):
                    pairing.matching(
                        Requirement(f"{name}=={asked.reported[name]}"), self._catalog.releases(name)
                    )
        if IPEX in self._wanted and not (
            self.pins.keys() & BUILT_ON_TORCH and not self.pins.keys() & {IPEX, TORCH}
        ):
            self.pair()

    def _follows_named(self, name: str) -> bool:
        """With another torch or IPEX named, the report's version of this package no longer applies."""
        named = self._asked.named.keys() & {IPEX, TORCH}
        reported = self._asked.reported
        for other in named:
            chosen = pairing.matching(self._spec(other), self._catalog.releases(other))[-1].version
            if name in BUILT_ON_TORCH or pairing.series(chosen) != pairing.series(reported[name]):
                return True
        return False

    @property
    def unpaired(self) -> bool:
        return IPEX in self._wanted and not ({IPEX} & {*self.pins, *self._direct, *self._kept})

    def pair(self) -> None:
        ipex, torch = self.pins.get(IPEX), self.pins.get(TORCH)
        if self._direct & {IPEX, TORCH} or (ipex and torch) or (IPEX in self._kept and not (ipex or torch)):
            return
        if ipex is None:
            version = torch.version if torch else self._kept.get(TORCH)
            if version is None:
                kept = [r for r in self._allowed(IPEX) if r.version == self._asked.keep.get(IPEX)]
                ipex = self._pin(kept or pairing.matching(self._spec(IPEX), self._catalog.releases(IPEX)))
            else:
                self._follow(IPEX, TORCH, version, pairing.ipex_for_torch(version, self._allowed(IPEX)))
                return
        self._follow(TORCH, IPEX, ipex.version, pairing.torch_for_ipex(ipex.version, self._allowed(TORCH)))

    def _follow(self, name: str, leader: str, version: str, releases: list[Release]) -> None:
        limit, kept = self._spec(name).specifier, self._kept.get(name)
        if kept and (
            (pairing.suits(version, kept) if name == TORCH else pairing.suits(kept, version))
            or (name in self._asked.named and limit)
        ):
            return
        if not releases:
            raise pairing.no_partner(leader, version, str(limit))
        self._pin(releases)

    def settle(self, versions: dict[str, str]) -> bool:
        """Pins the builds of what uv picked. Returns whether uv must be asked again."""
        before, early = dict(self.pins), False
        for name in FAMILY:
            if name in versions and name not in self.pins and name not in self._direct:
                torch = self.pins.get(TORCH) if name in BUILT_ON_TORCH else None
                if torch and TORCH not in before:
                    # uv chose this one without the limits that follow from torch.
                    early = True
                elif builds := self._builds(name, versions[name]):
                    alike = [b for b in builds if torch and pairing.built_alike(torch.version, b.version)]
                    self._pin(alike or builds)
        if self.unpaired:
            self.pair()
        return early or any(versions.get(n) != pin.version for n, pin in self.pins.items() if n not in before)

    def requirements(self) -> list[str]:
        specs = [spec for spec in self.specs if not (spec.name == IPEX and self.unpaired)]
        return [*map(str, specs), *(f"{name}==={pin.version}" for name, pin in self.pins.items())]

    def _spec(self, name: str) -> Requirement:
        merged = Requirement(name)
        for spec in self.specs:
            if spec.name == name and (
                spec.marker is None or spec.marker.evaluate({"python_version": self._python.minor})
            ):
                merged.specifier &= spec.specifier
        return merged

    def _allowed(self, name: str) -> list[Release]:
        specifier = self._spec(name).specifier
        return [r for r in self._catalog.releases(name) if specifier.contains(r.version, prereleases=True)]

    def _builds(self, name: str, version: str) -> list[Release]:
        return [r for r in self._allowed(name) if r.parsed.public == Version(version).public]

    def _for_xpu_ipex(self, torches: Sequence[Release]) -> Sequence[Release]:
        """`torch==2.8.0` leaves the build open, and beside an XPU IPEX only an XPU one will do."""
        ipex = self.pins[IPEX].version if IPEX in self.pins else None
        limit = str(self._spec(TORCH).specifier)
        reported = None if TORCH in self._asked.named else self._asked.reported.get(TORCH)
        other_build = "+" in limit or "===" in limit or (reported and not pairing.is_xpu_torch(reported))
        if not (ipex and pairing.xpu_torch_of(ipex)) or other_build:
            return torches
        own = [] if reported else pairing.torch_for_ipex(ipex, self._allowed(TORCH))
        if xpu := own or [torch for torch in torches if pairing.is_xpu_torch(torch.version)]:
            return xpu
        raise pairing.no_partner(IPEX, ipex, limit)

    def _pin(self, releases: Sequence[Release], *, cpu: bool = False) -> Release:
        releases = self._for_xpu_ipex(releases) if releases[0].name == TORCH else releases
        fitting = [release for release in releases if release.fits(self._python.version)]
        if not fitting:
            newest = pairing.best(releases, cpu=False)
            minors = [f"3.{minor}" for minor in range(7, 40) if newest.fits(f"3.{minor}.99")]
            needs = " or ".join(minors if len(minors) < 9 else [f"{minors[0]}", "later"]) or "older than 3.7"
            raise NoWheel(f"{newest.name} {newest.version} needs Python {needs}")
        chosen = self.pins[fitting[0].name] = pairing.best(fitting, cpu=cpu or self._asked.cpu)
        return chosen
