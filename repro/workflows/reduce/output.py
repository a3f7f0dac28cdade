"""The file that takes the smaller script."""

import os
from pathlib import Path

from repro.disk import reading, replace_file, writing
from repro.errors import ReproError


class OutputFile:
    """Keeps the best script so far on disk, so that not even SIGKILL loses it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with reading(path):
            self._before = self._written = path.read_bytes() if path.exists() else None

    def update(self, smaller: str | None) -> None:
        """When every step is taken back, so is the file."""
        wanted = self._before if smaller is None else smaller.encode("utf-8")
        if wanted != self._written:
            with writing(self._path, "the reduced script"):
                if wanted is None:
                    self._path.unlink()
                else:
                    replace_file(self._path, wanted)
            self._written = wanted


def destination(original: Path, output: Path | None) -> Path:
    path = output or original.with_name(f"{original.stem}_reduced.py")
    if os.path.exists(path):
        if path.samefile(original):
            raise ReproError(f"{path} is the original, which is never touched; give another --output")
        if output is None:
            raise ReproError(f"{path} exists; to overwrite it, name it with --output")
        if not path.is_file():
            raise ReproError(f"{path} is not a regular file; give another --output")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ReproError(f"cannot write {path}: {folder} is not a writable folder")
    return path
