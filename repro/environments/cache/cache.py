"""The cache as a whole: what it holds, and keeping it within its budget."""

import shutil
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct

from repro.disk import writing
from repro.environments.cache.entries import About, Entries
from repro.environments.files import walk

KERNELS_IN_USE = 24 * 3600
"""Kernel caches have no lock; one that a run chose this recently may still be open."""


class CacheListing(Struct, kw_only=True):
    id: str
    python: str
    versions: dict[str, str]
    size: int
    """With the wheels that it shares."""
    last_used: float
    in_use: bool
    partial: bool
    """A search left out libraries that its script did not open."""


class Cache:
    """Each wheel is unpacked once, and environments are hard links to those files."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.wheels = Entries(root / "wheels")
        self.environments = Entries(root / "environments")

    def contents(self) -> list[CacheListing]:
        """The most recently used first."""
        entries = self.environments
        with writing(self.root, "locks"):
            found = [
                CacheListing(
                    id=key,
                    python=str(entries.folder / key / "bin/python"),
                    versions=about.versions,
                    size=about.size
                    + sum((self.wheels.about(wheel) or About()).size for wheel in about.wheels),
                    last_used=entries.last_used(key),
                    in_use=entries.in_use(key),
                    partial=bool(about.stand_ins),
                )
                for key in entries.keys()  # noqa: SIM118
                if (about := entries.about(key))
            ]
        return sorted(found, key=lambda cached: -cached.last_used)

    def has(self, name: str, version: str) -> bool:
        """For some Python, in some build."""
        return any(self.wheels.about(key) for key in self._keys(name, version))

    def _keys(self, name: str, version: str) -> Iterator[str]:
        return (path.name for end in "-+" for path in self.wheels.folder.glob(f"{name}-{version}{end}*"))

    def size(self) -> int:
        kinds = (self.wheels, self.environments)
        built = sum(about.size for s in kinds for about in map(s.about, s.keys()) if about)
        return built + sum(_size(self.root / name) for name in ("kernels", "uv", "plans", "releases"))

    def shrink(self, size: int, spare: Collection[str] = ()) -> bool:
        """Removes the least recently used until it fits. The wheels in `spare` are about to be used."""
        with writing(self.root, "the cache"):
            for entries in (self.environments, self.wheels):
                for key in entries.keys():  # noqa: SIM118
                    if entries.about(key) is None:
                        entries.remove(key)
            if self.size() <= size:
                return True
            self._remove_leftovers(spare)
            for key in sorted(self.environments.keys(), key=self.environments.last_used):
                if self.size() <= size:
                    return True
                if self.environments.remove(key):
                    self._remove_leftovers(spare, key)
            return self.size() <= size

    def remove(self, key: str) -> bool:
        with writing(self.root, "the cache"):
            removed = self.environments.remove(key)
            if removed:
                self._remove_leftovers((), key)
            return removed

    def clear(self) -> None:
        """All that is not in use."""
        self.shrink(0)
        kinds = (self.environments, self.wheels)
        if not any(entries.keys() for entries in kinds):
            for name in ("kernels", "uv", "plans", "releases", "pythons"):
                shutil.rmtree(self.root / name, ignore_errors=True)

    def _remove_leftovers(self, spare: Collection[str], removed: str | None = None) -> None:
        abouts = {key: self.environments.about(key) for key in self.environments.keys()}  # noqa: SIM118
        used = {wheel for about in abouts.values() if about for wheel in about.wheels}
        for key in set(self.wheels.keys()) - used - set(spare):
            self.wheels.remove(key)
        for folder in self.root.glob("kernels/*"):
            owner = folder.name.partition("-")[0]
            if owner == removed or (
                owner not in abouts and folder.stat().st_mtime < time.time() - KERNELS_IN_USE
            ):
                shutil.rmtree(folder, ignore_errors=True)


def _size(folder: Path) -> int:
    try:
        return sum(stat.st_blocks * 512 for _, stat in walk(folder))
    except FileNotFoundError:
        # A file went while we looked.
        return _size(folder)
