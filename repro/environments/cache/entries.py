"""A folder of cached things that several processes make, use and remove at once."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import BinaryIO

import msgspec
from msgspec import Struct

from repro.environments.files import walk
from repro.environments.indexes.uv import Cancelled

_ABOUT = "about.json"
_MANIFEST = "manifest.json"


class About(Struct, kw_only=True):
    size: int = 0
    """Bytes on disk that no other entry shares."""
    versions: dict[str, str] = {}
    wheels: list[str] = []
    stand_ins: dict[str, str] = {}
    """Files that hold the place of real ones, each with its package."""


class Hold:
    """Keeps an entry from being removed. The kernel ends the hold of a process that dies."""

    def __init__(self, folder: Path, lock: BinaryIO, about: About, files: list[str]) -> None:
        self.folder = folder
        self.about = about
        self.files = files
        self._lock = lock

    def close(self) -> None:
        self._lock.close()


class Entries:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keys(self) -> list[str]:
        """Those whose making was interrupted too."""
        return sorted(entry.name for entry in self.folder.glob("*") if entry.name != ".locks")

    def about(self, key: str) -> About | None:
        """None unless the entry is complete."""
        try:
            return msgspec.json.decode((self.folder / key / _ABOUT).read_bytes(), type=About)
        except (OSError, msgspec.DecodeError):
            return None

    def last_used(self, key: str) -> float:
        try:
            return (self.folder / key / _ABOUT).stat().st_mtime
        except OSError:
            return 0.0

    def obtain(self, key: str, make: Callable[[Path], About], cancel: Event) -> Hold:
        folder = self.folder / key
        use = self._lock_file(f"{key}.use")
        try:
            _lock(use, fcntl.LOCK_SH, cancel)
            with self._lock_file(f"{key}.make") as making:
                _lock(making, fcntl.LOCK_EX, cancel)
                about = self.about(key)
                files = _intact(folder) if about else None
                if about is None or files is None:
                    about, files = _make(folder, make)
            os.utime(folder / _ABOUT)
        except BaseException:
            use.close()
            raise
        return Hold(folder, use, about, files)

    def in_use(self, key: str) -> bool:
        with self._alone(key) as alone:
            return not alone

    def remove(self, key: str) -> bool:
        with self._alone(key) as alone:
            if alone:
                _clear(self.folder / key)
            return alone

    @contextmanager
    def _alone(self, key: str) -> Iterator[bool]:
        with self._lock_file(f"{key}.use") as use:
            yield _try_lock(use, fcntl.LOCK_EX)

    def _lock_file(self, name: str) -> BinaryIO:
        (self.folder / ".locks").mkdir(parents=True, exist_ok=True)
        return (self.folder / ".locks" / name).open("a+b")


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _lock(file: BinaryIO, kind: int, cancel: Event) -> None:
    while not cancel.is_set():
        if _try_lock(file, kind):
            return
        time.sleep(0.03)
    raise Cancelled


def _clear(folder: Path) -> None:
    with suppress(FileNotFoundError):
        (folder / _ABOUT).unlink(missing_ok=True)
        shutil.rmtree(folder)


def _make(folder: Path, make: Callable[[Path], About]) -> tuple[About, list[str]]:
    _clear(folder)
    try:
        folder.mkdir()
        about = make(folder)
        files = dict(walk(folder))
        about.size = sum(stat.st_blocks * 512 for stat in files.values() if stat.st_nlink == 1)
        (folder / _MANIFEST).write_bytes(msgspec.json.encode({path: s.st_size for path, s in files.items()}))
        (folder / _ABOUT).write_bytes(msgspec.json.encode(about))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return about, list(files)


def _intact(folder: Path) -> list[str] | None:
    """A power cut leaves empty files and a cluster purges old ones; neither may pass for a bad release."""
    try:
        sizes = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=dict[str, int])
        whole = all(os.lstat(f"{folder}/{path}").st_size == size for path, size in sizes.items())
    except (OSError, msgspec.DecodeError):
        return None
    return list(sizes) if whole else None
