"""What we have had uv fetch. uv keeps the files, and can only forget every release of a package at once."""

import csv
import os
import shutil
from collections.abc import Collection, Iterable
from importlib.metadata import distributions
from pathlib import Path

from repro.environments.indexes.settings import Indexes
from repro.environments.indexes.uv import Uv
from repro.environments.resolve.lock import Wheel


def _package(key: str) -> str:
    return key.rsplit("-", 2)[0]


class Wheels:
    """A folder for each wheel that was asked for, with a mark once uv has it."""

    def __init__(self, root: Path) -> None:
        self._folder = root / "wheels"
        self._uv = Uv(Indexes(), root / "uv", offline=False)

    def has(self, key: str) -> bool:
        return (self._folder / key / "fetched").exists()

    def note(self, wheels: Iterable[Wheel], *, fetched: bool) -> None:
        for folder in (self._folder / wheel.key for wheel in wheels if not self.has(wheel.key)):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True, exist_ok=True)
            if fetched:
                (folder / "fetched").touch()

    def keep_only(self, used: Collection[str], wanted: Collection[str], *, wait: bool) -> None:
        """Environments have their own links to what they use. The `wanted` have none yet."""
        unused = {_package(each.name) for each in self._folder.glob("[!.]*") if each.name not in used}
        self.forget(unused - set(map(_package, filter(self.has, wanted))), wait=wait)

    def forget(self, packages: Collection[str], *, wait: bool = True) -> None:
        """uv cannot while another process downloads. Unless we `wait`, that is an error after a second."""
        if packages:
            self._uv.run(["cache", "clean", *packages], **{} if wait else {"UV_LOCK_TIMEOUT": "1"})
        for folder in (each for each in self._folder.glob("*") if _package(each.name) in packages):
            shutil.rmtree(folder, ignore_errors=True)


def is_damaged(wheel: Wheel, site: Path) -> bool:
    """Whether a file of it was installed short or not at all, as after a power cut or a cluster's purge."""
    records = (each.read_text("RECORD") or "" for each in distributions(name=wheel.name, path=[str(site)]))
    rows = [row for record in records for row in csv.reader(record.splitlines()) if len(row) == 3]
    try:
        return any(
            os.stat(site / path).st_size < int(size or 0) for path, _, size in rows if ".pyc" not in path
        )
    except FileNotFoundError:
        return True
