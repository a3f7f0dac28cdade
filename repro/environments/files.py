"""Listing the files of a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def walk(folder: str | Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Every file but bytecode, by relative path. A link counts as one file."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            with suppress(FileNotFoundError):
                yield prefix + entry.name, entry.stat(follow_symlinks=False)
        elif entry.name != "__pycache__":
            yield from walk(entry.path, f"{prefix}{entry.name}/")
