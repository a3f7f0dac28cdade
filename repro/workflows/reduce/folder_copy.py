"""A copy of the script's folder and the working folder, in which a candidate may write.

Folders are made anew and small files are copied, so `checkpoints/last.pt` can be overwritten.
What is large is a link to the real thing: readable, and guarded by Landlock.
"""

import os
import shutil
import stat
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from repro.errors import ReproError
from repro.scratch import remove

MOST_ENTRIES = 2_000
"""Beyond this many, further folders are linked whole."""
LARGEST_FOLDER = 50_000
LARGEST_COPY, ALL_COPIES = 64 << 20, 256 << 20
CopyPlan = dict[Path, Literal["folder", "copy", "link"]]
"""By real path, parents first."""


def plan_copy(folders: Sequence[Path], leave_out: Sequence[Path]) -> CopyPlan:
    """`folders` are real, absolute paths. Their parents are made too, for the sake of `../data`."""
    plan: CopyPlan = {path: "folder" for folder in folders for path in [*reversed(folder.parents), folder]}
    parents = [path for path in plan if path not in folders]
    queue, room = deque(dict.fromkeys(folders)), ALL_COPIES
    while queue:
        folder = queue.popleft()
        entries = _entries(folder)
        if folder in folders and len(entries) > LARGEST_FOLDER:
            raise ReproError(f"{folder} holds over {LARGEST_FOLDER:,} entries; work from a smaller folder")
        if folder not in folders and len(plan) + len(entries) > MOST_ENTRIES:
            plan[folder] = "link"
            continue
        for path, info in entries.items():
            if path in plan or path in leave_out:
                continue
            if stat.S_ISDIR(info.st_mode) and _is_the_users(path):
                plan[path] = "folder"
                queue.append(path)
            elif stat.S_ISREG(info.st_mode) and info.st_size <= min(room, LARGEST_COPY) and _readable(path):
                plan[path] = "copy"
                room -= info.st_size
            else:
                plan[path] = "link"
    for parent in parents:
        entries = _entries(parent)
        if len(entries) <= MOST_ENTRIES:
            plan.update((path, "link") for path in entries if path not in plan and path not in leave_out)
    return plan


def _entries(folder: Path) -> dict[Path, os.stat_result]:
    found = {}
    for name in sorted(os.listdir(folder)) if _readable(folder) else ():
        try:
            found[folder / name] = os.lstat(folder / name)
        except OSError:
            continue
    return found


def _readable(path: Path) -> bool:
    return os.access(path, os.R_OK)


def _is_the_users(folder: Path) -> bool:
    """Not a repository's store, an environment or another file system, such as /proc."""
    hidden = folder.name.startswith(".") or os.path.ismount(folder)
    return not hidden and not any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


class FolderCopy:
    def __init__(self, root: Path, plan: CopyPlan) -> None:
        self._root = root
        self._plan = {str(self.path(real)): (real, kind) for real, kind in plan.items()}
        self._made: dict[str, tuple[int, ...]] = {}

    def path(self, real: Path) -> Path:
        return self._root / real.relative_to("/")

    def restore(self) -> None:
        """Undoes what the last candidate did, so that no candidate depends on another's leftovers."""
        for path, (real, kind) in self._plan.items():
            if _state(path) != self._made.get(path):
                remove(path)
                if kind == "folder":
                    os.mkdir(path)
                elif kind == "copy" and real.is_file():
                    shutil.copy2(real, path)
                else:
                    os.symlink(real, path)
                self._made[path] = _state(path)
            for name in os.listdir(path) if kind == "folder" else ():
                if f"{path}/{name}" not in self._plan:
                    remove(f"{path}/{name}")


def _state(path: str) -> tuple[int, ...]:
    try:
        info = os.lstat(path)
    except FileNotFoundError:
        return ()
    if stat.S_ISDIR(info.st_mode):
        return (info.st_mode,)
    return info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
