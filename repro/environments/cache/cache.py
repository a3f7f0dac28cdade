"""The cache as a whole, and its budget. Environments are hard links to the wheels that uv keeps in it."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from repro.disk import walk, writing
from repro.environments.cache.entries import About, Entry
from repro.environments.cache.wheels import Wheels
from repro.errors import ReproError
from repro.machine.files import read
from repro.scratch import remove_if_idle

_SIZE = "size"
"""A file that says how large the cache was without its kernels."""


def _size(folders: Iterable[Path]) -> int:
    return sum({stat.st_ino: stat.st_blocks for folder in folders for _, stat in walk(folder)}.values()) * 512


class CacheListing(Struct, kw_only=True):
    id: str
    python: str
    versions: dict[str, str]
    size: int
    last_used: float
    in_use: bool
    partial: bool
    """A search left out libraries that its script did not open."""


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.wheels = Wheels(root)

    def entry(self, key: str) -> Entry:
        return Entry(self.root / "environments" / key)

    def entries(self) -> list[Entry]:
        """The least recently used first, and before them those whose making was cut short."""
        return sorted(map(Entry, self.root.glob("environments/[!.]*")), key=Entry.last_used)

    def abouts(self) -> list[About]:
        return [about for entry in self.entries() if (about := entry.about())]

    def contents(self) -> list[CacheListing]:
        with writing(self.root, "locks"):
            return [
                CacheListing(
                    id=entry.folder.name,
                    python=str(entry.folder / "bin/python"),
                    versions=about.versions,
                    size=about.size,
                    last_used=entry.last_used(),
                    in_use=entry.in_use(),
                    partial=bool(about.stand_ins),
                )
                for entry in reversed(self.entries())
                if (about := entry.about())
            ]

    def size(self) -> int:
        rest = _size(folder for folder in self.root.glob("*") if folder.name not in ("pythons", "kernels"))
        with suppress(OSError):
            (self.root / _SIZE).write_text(str(rest))
        return rest + _size([self.root / "kernels"])

    def fit_kernels(self, size: int, *, offline: bool) -> None:
        """After runs that compiled some. All else is as large as when it was last measured."""
        rest = read(self.root / _SIZE)
        if rest.isdecimal() and int(rest) + _size([self.root / "kernels"]) <= size:
            return
        with suppress(ReproError):
            if not offline and self.shrink(size, wait=False):
                return
        self._drop_kernels(size, lambda _: True)

    def _drop_kernels(self, size: int, chosen: Callable[[Path], bool]) -> bool:
        """The least recently used first. Returns whether the cache then fits."""
        excess = self.size() - size
        with suppress(FileNotFoundError):
            for folder in sorted(filter(chosen, self.root.glob("kernels/*")), key=os.path.getmtime):
                own = _size([folder])
                excess -= own if excess > 0 and remove_if_idle(folder) else 0
        return excess <= 0

    def shrink(self, size: int, wanted: Collection[str] = (), *, wait: bool = True) -> bool:
        """Removes the least recently used until it fits. The `wanted` wheels are about to be used."""

        def fits() -> bool:
            self.drop_unused_wheels(wanted, wait=wait)
            return self.size() <= size

        if self._drop_kernels(
            size, lambda folder: not self.entry(folder.name.partition("-")[0]).folder.exists()
        ):
            return True
        return fits() or any(self.remove(entry) and fits() for entry in self.entries())

    def remove(self, entry: Entry) -> bool:
        with writing(self.root, "the cache"):
            if not entry.remove():
                return False
        for folder in self.root.glob(f"kernels/{entry.folder.name}-*"):
            shutil.rmtree(folder, ignore_errors=True)
        return True

    def drop_unused_wheels(self, wanted: Collection[str] = (), *, wait: bool = True) -> None:
        self.wheels.keep_only({key for about in self.abouts() for key in about.wheels}, wanted, wait=wait)

    def clear(self) -> None:
        """All that is not in use."""
        self.shrink(-1)
        for folder in [] if self.entries() else self.root.glob("*"):
            # Another process may be waiting on a lock in there.
            if folder.name != "environments":
                shutil.rmtree(folder, ignore_errors=True)
