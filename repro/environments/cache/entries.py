"""The environments' folders, which several processes make, use and remove at once."""

import fcntl
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from repro.disk import walk

_ABOUT = "about.json"
_MANIFEST = "files.json"


class About(Struct, kw_only=True):
    size: int = 0
    """With the files that it shares."""
    versions: dict[str, str] = {}
    wheels: list[str] = []
    stand_ins: dict[str, str] = {}
    """Files that hold the place of real ones, each with its package."""


class Entry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def about(self) -> About | None:
        """None unless it is complete."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.folder / _ABOUT).read_bytes(), type=About)
        return None

    def last_used(self) -> float:
        with suppress(OSError):
            return (self.folder / _ABOUT).stat().st_mtime
        return 0.0

    def is_intact(self) -> bool:
        """A power cut empties files and a cluster purges them; neither may pass for a bad release."""
        with suppress(OSError, msgspec.DecodeError):
            sizes = msgspec.json.decode((self.folder / _MANIFEST).read_bytes(), type=dict[str, int])
            return all(os.lstat(f"{self.folder}/{path}").st_size == size for path, size in sizes.items())
        return False

    def obtain(self, make: Callable[[], About]) -> tuple[About, BinaryIO]:
        """It cannot be removed until the file is closed, or this process dies."""
        hold = self._lock("use", fcntl.LOCK_SH)
        try:
            with self._lock("make", fcntl.LOCK_EX):
                about = (self.is_intact() and self.about()) or self._make(make)
            os.utime(self.folder / _ABOUT)
        except BaseException:
            hold.close()
            raise
        return about, hold

    def in_use(self) -> bool:
        with suppress(BlockingIOError), self._lock("use", fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
        return True

    def remove(self) -> bool:
        with suppress(BlockingIOError), self._lock("use", fcntl.LOCK_EX | fcntl.LOCK_NB):
            self.empty()
            return True
        return False

    def empty(self) -> None:
        with suppress(FileNotFoundError):
            (self.folder / _ABOUT).unlink(missing_ok=True)
            shutil.rmtree(self.folder)

    def _lock(self, purpose: str, kind: int) -> BinaryIO:
        locks = self.folder.parent / ".locks"
        locks.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            file = stack.enter_context((locks / f"{self.folder.name}.{purpose}").open("a+b"))
            fcntl.flock(file, kind)
            stack.pop_all()
        return file

    def _make(self, make: Callable[[], About]) -> About:
        try:
            about = make()
            sizes = {path: stat.st_size for path, stat in walk(self.folder)}
            about.size = sum(sizes.values())
            (self.folder / _MANIFEST).write_bytes(msgspec.json.encode(sizes))
            (self.folder / _ABOUT).write_bytes(msgspec.json.encode(about))
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        return about
