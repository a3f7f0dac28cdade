"""Builds an environment: uv fetches and unpacks each wheel once, and the environment links to those files."""

import os
import shutil
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event

import tomli_w

from repro.environments.cache.cache import Cache
from repro.environments.cache.entries import About, Hold
from repro.environments.cache.location import format_size
from repro.environments.cache.stand_ins import write_stand_in
from repro.environments.files import place
from repro.environments.indexes.uv import Uv
from repro.environments.resolve.base import copy_base
from repro.environments.resolve.lock import Lock, Wheel
from repro.environments.resolve.pythons import Python
from repro.errors import ReproError, Unavailable

UNPACKED = 2.2
"""Bytes on disk for each byte of a torch or CUDA wheel."""
DOWNLOADS = 6
_MAKE_ROOM = "try `repro envs prune` or another --cache-dir"


class Built:
    """An environment that stays in the cache until it is closed."""

    def __init__(self, lock: Lock, hold: Hold) -> None:
        self.lock = lock
        self.folder = hold.folder
        self.python = str(hold.folder / "bin/python")
        self.site = hold.folder / lock.python.site
        self.stand_ins = {f"{hold.folder}/{path}": name for path, name in hold.about.stand_ins.items()}
        self.close = hold.close


class Builder:
    def __init__(self, uv: Uv, cache: Cache, budget: int, notify: Callable[[str], None]) -> None:
        self.cache = cache
        self._uv = uv
        self._budget = budget
        self._notify = notify

    def missing(self, lock: Lock) -> list[Wheel]:
        return [wheel for wheel in lock.wheels if self.cache.wheels.about(wheel.key) is None]

    def build(self, lock: Lock) -> Built:
        if not os.path.exists(lock.python.path):
            raise Unavailable(f"Python {lock.python.version} is no longer at {lock.python.path}")
        try:
            hold = self.cache.environments.obtain(lock.key, partial(self._assemble, lock), Event())
        except OSError as error:
            raise ReproError(
                f"cannot build an environment in {self.cache.root}: {error.strerror}; {_MAKE_ROOM}"
            ) from error
        if not self._shrink(self._budget):
            self._notify(f"the environments in use exceed the cache's budget of {format_size(self._budget)}")
        return Built(lock, hold)

    def _shrink(self, size: int, spare: Collection[str] = ()) -> bool:
        """Without a network, nothing that goes could be fetched again."""
        return self._uv.offline or self.cache.shrink(size, spare)

    def _assemble(self, lock: Lock, folder: Path) -> About:
        download = sum(wheel.size for wheel in self.missing(lock))
        self._shrink(self._budget - int(download * UNPACKED), [wheel.key for wheel in lock.wheels])
        free = shutil.disk_usage(folder).free
        if free < download and not self._uv.offline:
            raise ReproError(
                f"the disk is full: {self.cache.root} has {format_size(free)} free, "
                f"and this environment needs about {format_size(download * UNPACKED)}; {_MAKE_ROOM}"
            )
        about = About(versions=lock.versions, wheels=[wheel.key for wheel in lock.wheels])
        python = folder / "bin/python"
        with ExitStack() as held:
            self._uv.run(["venv", "--no-project", "--python", lock.python.path, folder])
            for wheel, hold in self._fetch_all(lock, held):
                about.stand_ins |= dict.fromkeys(hold.about.stand_ins, wheel.name)
                for path in hold.files:
                    place(f"{hold.folder}/{path}", f"{folder}/{path}", python)
            if lock.base:
                swapped = [*lock.base.dropped, *(wheel.name for wheel in lock.wheels)]
                copy_base(lock.base, swapped, folder / lock.python.site, python)
        return about

    def _fetch_all(self, lock: Lock, held: ExitStack) -> list[tuple[Wheel, Hold]]:
        def fetch(wheel: Wheel) -> tuple[Wheel, Hold]:
            hold = self.cache.wheels.obtain(
                wheel.key, partial(self._unpack, wheel, lock.python, cancel), cancel
            )
            held.callback(hold.close)
            return wheel, hold

        cancel = Event()
        with ThreadPoolExecutor(DOWNLOADS) as pool:
            try:
                return list(pool.map(fetch, sorted(lock.wheels, key=lambda wheel: -wheel.size)))
            except BaseException:
                cancel.set()
                raise

    def _unpack(self, wheel: Wheel, python: Python, cancel: Event, folder: Path) -> About:
        if self._uv.offline:
            raise Unavailable(f"{wheel.name} {wheel.version} is not in the cache; fetch it with --fetch-only")
        if wheel.stand_in and (hollow := write_stand_in(wheel, folder / python.site, self._uv.indexes)):
            return About(stand_ins={str(path.relative_to(folder)): wheel.name for path in hollow})
        work = folder / ".uv"
        work.mkdir()
        pylock = {"lock-version": "1.0", "created-by": "repro", "packages": [wheel.entry]}
        (work / "pylock.toml").write_text(tomli_w.dumps(pylock), "utf-8")
        args: list[str | Path] = ["pip", "install", "--python", python.path, "--prefix", folder]
        try:
            self._uv.run(
                [*args, "--link-mode=hardlink", "-r", work / "pylock.toml"],
                cache=work / "cache",
                cancel=cancel,
            )
        except Unavailable as error:
            raise Unavailable(f"{wheel.name} {wheel.version} cannot be installed: {error}") from error
        shutil.rmtree(work)
        (folder / ".lock").unlink(missing_ok=True)
        return About()
