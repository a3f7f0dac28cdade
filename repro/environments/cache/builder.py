"""Builds a lock's environment with uv."""

import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from repro.environments.cache.cache import Cache
from repro.environments.cache.entries import About, Entry
from repro.environments.cache.location import format_size
from repro.environments.cache.stand_ins import write_stand_in
from repro.environments.cache.wheels import damaged
from repro.environments.indexes.uv import Uv
from repro.environments.resolve.base import copy_base
from repro.environments.resolve.lock import Lock, Wheel
from repro.errors import ReproError, Unavailable
from repro.secrets import without_credentials

UNPACKED = 2.2
"""Bytes on disk for each byte of a torch or CUDA wheel."""
_NOT_CACHED = "this environment is not whole in the cache; fetch it with --fetch-only"
_MAKE_ROOM = "try `repro envs prune` or another --cache-dir"


class Built:
    """An environment that stays in the cache until it is closed."""

    def __init__(self, lock: Lock, entry: Entry, make: Callable[[], About]) -> None:
        about, hold = entry.obtain(make)
        self.lock = lock
        self.folder = entry.folder
        self.python = str(entry.folder / "bin/python")
        self.site = entry.folder / lock.python.site
        self.stand_ins = {f"{entry.folder}/{path}": name for path, name in about.stand_ins.items()}
        self.close = hold.close


class Builder:
    def __init__(self, uv: Uv, cache: Cache, budget: int, notify: Callable[[str], None]) -> None:
        self._uv = uv
        self._cache = cache
        self._budget = budget
        self._notify = notify

    def missing(self, lock: Lock) -> list[Wheel]:
        return [wheel for wheel in lock.wheels if not self._cache.wheels.has(wheel.key)]

    def build(self, lock: Lock) -> Built:
        if not os.path.exists(lock.python.path):
            raise Unavailable(f"Python {lock.python.version} is no longer at {lock.python.path}")
        entry = self._cache.entry(lock.key)
        try:
            new, built = entry.about() is None, Built(lock, entry, partial(self._assemble, lock, entry))
        except OSError as error:
            raise ReproError(
                f"cannot build an environment in {self._cache.root}: {error.strerror}; {_MAKE_ROOM}"
            ) from error
        if new and not self._shrink(self._budget):
            self._notify(f"the environments in use exceed the cache's budget of {format_size(self._budget)}")
        return built

    def _assemble(self, lock: Lock, entry: Entry) -> About:
        folder, site, python = entry.folder, entry.folder / lock.python.site, entry.folder / "bin/python"
        entry.empty()
        if self._uv.offline and self.missing(lock):
            raise Unavailable(_NOT_CACHED)
        self._make_room(lock)
        self._uv.run(["venv", "--no-project", "--python", lock.python.path, folder])
        about, real = About(versions=lock.versions), []
        for wheel in lock.wheels:
            if hollow := wheel.stand_in and write_stand_in(wheel, site, self._uv.indexes):
                about.stand_ins |= {str(path.relative_to(folder)): wheel.name for path in hollow}
            else:
                real.append(wheel)
        about.wheels = [wheel.key for wheel in real]
        self._install(real, python)
        if again := damaged(real, site):
            if self._uv.offline:
                raise Unavailable(_NOT_CACHED)
            self._cache.wheels.forget([wheel.name for wheel in again])
            self._install(again, python, "--reinstall")
        if lock.base:
            copy_base(lock.base, [*lock.base.dropped, *(wheel.name for wheel in lock.wheels)], site, python)
        for origin in site.glob("*.dist-info/direct_url.json"):
            text = without_credentials(origin.read_text("utf-8", "replace"))
            origin.unlink()
            origin.write_text(text, "utf-8")
        return about

    def _install(self, wheels: list[Wheel], python: Path, *options: str) -> None:
        args = ["pip", "install", "--no-deps", "--link-mode=hardlink", f"--python={python}", *options]
        # uv would build a folder anew only if its pyproject.toml had changed.
        args += [f"--refresh-package={wheel.name}" for wheel in wheels if wheel.is_folder]
        self._cache.wheels.note(wheels, fetched=False)
        try:
            self._uv.run([*args, "-r", "-"], text="\n".join(wheel.requirement for wheel in wheels))
        except ReproError as error:
            raise (Unavailable(_NOT_CACHED) if self._uv.offline else error) from None
        self._cache.wheels.note(wheels, fetched=True)

    def _shrink(self, size: int, wanted: Collection[str] = ()) -> bool:
        """Offline, nothing could be fetched again. While uv is busy elsewhere, the next build does it."""
        with suppress(ReproError):
            return self._uv.offline or self._cache.shrink(size, wanted, wait=False)
        return True

    def _make_room(self, lock: Lock) -> None:
        root, download = self._cache.root, sum(w.size for w in self.missing(lock) if not w.stand_in)
        if download:
            self._shrink(self._budget - int(download * UNPACKED), [wheel.key for wheel in lock.wheels])
        if (free := shutil.disk_usage(root).free) < download:
            raise ReproError(
                f"the disk is full: {root} has {format_size(free)} free, "
                f"and this environment needs about {format_size(download * UNPACKED)}; {_MAKE_ROOM}"
            )
