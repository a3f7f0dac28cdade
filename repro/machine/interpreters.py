"""Finds the interpreter that a person means."""

import os
import shutil

from repro.errors import ReproError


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
