"""The interpreters that an environment can be built on."""

import os
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

import msgspec
from msgspec import Struct
from packaging.version import Version

from repro.environments.indexes.uv import Uv
from repro.environments.resolve.pairing import series
from repro.errors import ReproError, Unavailable
from repro.machine.interpreters import probe


class Python(Struct, frozen=True):
    path: str
    """Empty for one that uv has yet to fetch."""
    version: str
    free_threaded: bool = False

    @property
    def minor(self) -> str:
        return "{}.{}".format(*series(self.version))

    @property
    def site(self) -> str:
        """Relative to an environment."""
        return f"lib/python{self.minor}{'t' * self.free_threaded}/site-packages"


class _Listed(Struct):
    version: str
    path: str | None
    implementation: str
    variant: str


@cache
def python_of(interpreter: str) -> Python:
    found = probe(interpreter)
    return Python(found.base, found.version, found.free_threaded)


class Pythons:
    def __init__(self, uv: Uv, folder: Path) -> None:
        self._uv = uv
        self._folder = folder

    def candidates(self) -> Iterator[Python]:
        """Ours; the installed ones, nearest first; then those that uv can fetch."""
        own = python_of(sys.executable)
        yield own
        yield from (python for python in self._others if python != own)

    @cached_property
    def _others(self) -> list[Python]:
        args = ["python", "list", "--output-format=json"]
        listed = msgspec.json.decode(self._uv.run(args).stdout, type=list[_Listed])
        usual = [item for item in listed if (item.implementation, item.variant) == ("cpython", "default")]
        # uv sees only the pyenv versions that are switched on.
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        paths = [*pyenv.glob("versions/3.*/bin/python3"), *self._folder.glob("cpython-*/bin/python3")]
        installed: dict[Python, None] = {}
        for path in (*map(str, sorted(paths)), *(item.path for item in usual if item.path)):
            try:
                installed[python_of(path)] = None
            except ReproError:
                continue
        minors = {python.minor for python in installed}
        fetchable = [Python("", item.version) for item in usual if not item.path]
        fetchable = [p for p in fetchable if p.minor not in minors and not Version(p.version).is_prerelease]

        def rank(python: Python) -> tuple[object, ...]:
            gap = series(python.version)[1] - sys.version_info.minor
            return not python.path, gap > 0, abs(gap), -Version(python.version).micro

        return sorted((p for p in (*installed, *fetchable) if not p.free_threaded), key=rank)

    def fetch(self, python: Python) -> Python:
        try:
            self._uv.run(["python", "install", python.version, "--no-bin", "--install-dir", self._folder])
        except ReproError as error:
            raise Unavailable(
                f"Python {python.minor} is needed but not installed, and uv could not fetch it ({error})"
            ) from error
        self.__dict__.pop("_others", None)
        return python_of(str(next(self._folder.glob(f"cpython-{python.version}-*/bin/python3"))))
