"""Finds an interpreter, and asks what it is and what it has installed, without importing any of that."""

import ast
import os
import re
import shutil
import subprocess
from pathlib import Path

from msgspec import Struct

from repro.errors import ReproError
from repro.model import Environment

OLDEST_PYTHON = (3, 7)
PROBE_SECONDS = 60
_PROBE = str(Path(__file__).parent / "probes" / "query_python.py")


class Interpreter(Struct, frozen=True):
    path: str
    version: str
    base: str
    """The program that a virtual environment's links to."""
    prefix: str
    import_path: tuple[str, ...]
    sites: tuple[str, ...]
    free_threaded: bool

    def environment(self) -> Environment:
        packages: dict[str, str] = {}
        for folder in filter(os.path.isdir, self.import_path):
            for entry in os.listdir(folder):
                stem, ending = os.path.splitext(entry)
                if ending in (".dist-info", ".egg-info"):
                    name, *rest = stem.split("-")
                    version = rest[0] if rest else _listed_version(Path(folder, entry))
                    packages.setdefault(normalized(name), version)
        return Environment(python=self.path, version=self.version, packages=dict(sorted(packages.items())))


def find_python(python: str) -> str | None:
    """Takes a path, a name on PATH or an environment's folder. A link is kept: it selects the environment."""
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    return found and os.path.abspath(found)


def require_python(python: str) -> str:
    if found := find_python(python):
        return found
    problem = "cannot be run" if os.path.exists(python) else "does not exist"
    raise ReproError(f"there is no Python at {python}: it {problem}")


def probe(python: str, pythonpath: str = "") -> Interpreter:
    path, env = require_python(python), os.environ | {"PYTHONPATH": pythonpath}
    try:
        answer = subprocess.run(
            [path, _PROBE], stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ReproError(f"cannot run the interpreter {path}: {error}") from error
    found = re.search(r"^repro-probe (.*)", answer.stdout.decode(errors="replace"), re.MULTILINE)
    if found is None:
        said = answer.stderr.decode(errors="replace").strip()[-300:] or f"exit status {answer.returncode}"
        raise ReproError(f"{path} is not a working Python interpreter: {said}")
    numbers, version, *facts = ast.literal_eval(found[1])
    if numbers < OLDEST_PYTHON:
        raise ReproError(f"{path} is Python {version}; cases need 3.7 or later")
    return Interpreter(path, version, *facts)


def normalized(package: str) -> str:
    """Importing `packaging` for this would slow every start."""
    return re.sub(r"[-_.]+", "-", package).lower()


def _listed_version(info: Path) -> str:
    """A source build's folder has no version in its name."""
    from importlib.metadata import PathDistribution

    return PathDistribution(info).version or "0"
