"""Runs candidates where they can do no harm."""

import glob
import os
import threading
from concurrent.futures import CancelledError
from pathlib import Path

from msgspec.structs import replace

from repro.disk import writing
from repro.engine.controller.engine import Engine
from repro.engine.worker import _repro_landlock as landlock
from repro.environments.cache import kernel_caches
from repro.model.case import Case
from repro.model.result import Result
from repro.workflows.reduce.folder_copy import Mirror, Plan, remove

SHARED_MEMORY = Path("/dev/shm")
GPU_NODES = ("/dev/dri", "/dev/accel", "/dev/nvidia*", "/dev/kfd", "/dev/dxg")
_CACHES = (*kernel_caches.VARIABLES, "MPLCONFIGDIR")


def gpu_nodes() -> list[str]:
    return sorted(node for pattern in GPU_NODES for node in glob.glob(pattern))


def real_paths(case: Case) -> tuple[Path, Path]:
    """The script and the working folder."""
    cwd = Path(case.cwd or ".").resolve()
    return (cwd / str(case.script)).resolve(), cwd


def why_unguarded(case: Case) -> str | None:
    """Why the user's files cannot be kept from candidates, if they cannot."""
    if not landlock.available():
        return "this kernel's Landlock is missing or too old (it takes Linux 6.2, and a container's consent)"
    exposed = [path for path in real_paths(case) if path.is_relative_to(SHARED_MEMORY)]
    return f"{exposed[0]} lies in {SHARED_MEMORY}, which must stay writable" if exposed else None


class Sandbox:
    """One engine with one scratch folder. It runs one candidate at a time."""

    def __init__(self, engine: Engine, folder: Path, plan: Plan, case: Case, python: str) -> None:
        self._engine, self._python = engine, python
        self._running = threading.Lock()
        self._stopped = False
        self._mirror = Mirror(folder / "root", plan)
        script, cwd = map(self._mirror.path, real_paths(case))
        self._script, self.temporary = script, folder / "tmp"
        caches = {name: folder / "cache" / name.lower() for name in _CACHES}
        for cache in caches.values():
            cache.mkdir(parents=True)
        env = {name: str(path) for name, path in {**caches, "TMPDIR": self.temporary}.items()}
        writable = (str(folder), os.devnull, str(SHARED_MEMORY), *gpu_nodes())
        self._case = replace(
            case,
            script=str(script),
            cwd=str(cwd),
            # pyopencl keeps its cache in XDG_CACHE_HOME, where other libraries keep their downloads.
            env={**case.env, **env, "PWD": str(cwd), "PYOPENCL_NO_CACHE": "1"},
            writable=tuple(filter(os.path.exists, writable)) if landlock.available() else None,
        )

    def run(self, source: str, limits: Case, *, fork: bool) -> Result:
        with self._running:
            if self._stopped:
                raise CancelledError
            return self._run(source, limits, fork)

    def stop(self) -> None:
        """From another thread: ends the running candidate, and refuses any more."""
        self._stopped = True
        while not self._running.acquire(timeout=0.05):
            self._engine.abort()
        self._running.release()

    def _run(self, source: str, limits: Case, fork: bool) -> Result:
        with writing(self.temporary.parent, "the scratch files"):
            self._mirror.restore()
            remove(self.temporary)
            self.temporary.mkdir()
            # It may be a link to the original, and this process is not confined.
            remove(self._script)
            self._script.write_text(source, "utf-8")
        case = replace(self._case, timeout=limits.timeout, stall=limits.stall)
        return self._engine.run(case, self._python, fork=fork, confirm=False)
