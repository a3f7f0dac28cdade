"""What we have had uv fetch. uv keeps the files, and can only forget every release of a package at once."""

import csv
import shutil
from collections.abc import Collection, Iterable
from importlib.metadata import distributions
from pathlib import Path

from repro.environments.indexes.settings import Indexes
from repro.environments.indexes.uv import Uv
from repro.environments.resolve.lock import Wheel

RECORD_SLACK = 1000
"""torch and IPEX edit a version label after they have recorded the sizes."""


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


def damaged(wheels: Iterable[Wheel], site: Path) -> list[Wheel]:
    """Those with a file that was installed short or not at all, as after a power cut or a cluster's purge."""
    owners: dict[str, list[tuple[Wheel, int]]] = {}
    for wheel in wheels:
        for found in distributions(name=wheel.name, path=[str(site)]):
            for path, *_, size in filter(None, csv.reader((found.read_text("RECORD") or "").splitlines())):
                owners.setdefault(path, []).append((wheel, int(size) if size.isdecimal() else 0))

    def is_short(path: str, size: int) -> bool:
        file = site / path
        return not file.exists() or file.stat().st_size < max(size - RECORD_SLACK, min(size, 1))

    # Of two wheels that have one file, either may have won.
    alone = ((path, *own[0]) for path, own in owners.items() if len(own) == 1 and ".pyc" not in path)
    return list({wheel.key: wheel for path, wheel, size in alone if is_short(path, size)}.values())
