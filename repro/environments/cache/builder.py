"""Builds a lock's environment with uv."""

import os
import shutil
from collections.abc import Callable
from functools import partial

from repro.environments.cache.cache import Cache
from repro.environments.cache.entries import About, Entry
from repro.environments.cache.location import format_size
from repro.environments.cache.stand_ins import write_stand_in
from repro.environments.indexes.uv import Uv
from repro.environments.resolve.base import copy_base
from repro.environments.resolve.lock import Lock, Wheel
from repro.environments.resolve.resolver import requirement_line
from repro.errors import ReproError, Unavailable

UNPACKED = 2.2
"""Bytes on disk for each byte of a torch or CUDA wheel."""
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
        cached = {key for about in self._cache.abouts() for key in about.wheels}
        return [wheel for wheel in lock.wheels if wheel.key not in cached]

    def build(self, lock: Lock) -> Built:
        if not os.path.exists(lock.python.path):
            raise Unavailable(f"Python {lock.python.version} is no longer at {lock.python.path}")
        entry = self._cache.entry(lock.key)
        try:
            return Built(lock, entry, partial(self._assemble, lock, entry))
        except OSError as error:
            raise ReproError(
                f"cannot build an environment in {self._cache.root}: {error.strerror}; {_MAKE_ROOM}"
            ) from error

    def _assemble(self, lock: Lock, entry: Entry) -> About:
        if self._uv.offline:
            raise Unavailable("this environment is not whole in the cache; fetch it with --fetch-only")
        folder, python = entry.folder, entry.folder / "bin/python"
        self._make_room(lock, entry)
        self._uv.run(["venv", "--no-project", "--python", lock.python.path, folder])
        about, lines = About(versions=lock.versions), []
        for wheel in lock.wheels:
            hollow = wheel.stand_in and write_stand_in(wheel, folder / lock.python.site, self._uv.indexes)
            if hollow:
                about.stand_ins |= {str(path.relative_to(folder)): wheel.name for path in hollow}
            else:
                about.wheels.append(wheel.key)
                lines.append(requirement_line(wheel))
        if lines:
            install = ["pip", "install", "--no-deps", "--link-mode=hardlink"]
            self._uv.run([*install, "--python", python, "-r", "-"], text="\n".join(lines))
        if lock.base:
            swapped = [*lock.base.dropped, *(wheel.name for wheel in lock.wheels)]
            copy_base(lock.base, swapped, folder / lock.python.site, python)
        if not self._cache.shrink(self._budget, about.wheels):
            self._notify(f"the environments in use exceed the cache's budget of {format_size(self._budget)}")
        return about

    def _make_room(self, lock: Lock, entry: Entry) -> None:
        cache, keys = self._cache, {wheel.key for wheel in lock.wheels}
        # Damage to an environment is damage to the wheels that it links to.
        for other in cache.entries():
            about = other.about()
            shares = keys.intersection(about.wheels) if about else not other.in_use()
            if other.folder == entry.folder or (shares and not other.is_intact()):
                other.remove()
                cache.forget_wheels()
        entry.empty()
        download = sum(wheel.size for wheel in self.missing(lock) if not wheel.stand_in)
        if download:
            cache.shrink(self._budget - int(download * UNPACKED), keys)
        if (free := shutil.disk_usage(cache.root).free) < download:
            raise ReproError(
                f"the disk is full: {cache.root} has {format_size(free)} free, "
                f"and this environment needs about {format_size(download * UNPACKED)}; {_MAKE_ROOM}"
            )
