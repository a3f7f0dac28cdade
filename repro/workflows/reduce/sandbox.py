"""Runs candidates where they can do no harm."""

import glob
import os
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from repro.disk import writing
from repro.engine.worker import _repro_landlock as landlock
from repro.environments.cache import kernel_caches
from repro.errors import ReproError
from repro.machine.cpu import available_memory
from repro.model import Case, Limits, Result, Script
from repro.scratch import remove
from repro.session import Session
from repro.workflows.reduce.folder_copy import CopyPlan, FolderCopy

SHARED_MEMORY = Path("/dev/shm")
SPARE_MEMORY = 256 << 20
GPU_NODES = ("/dev/dri", "/dev/accel", "/dev/nvidia*", "/dev/kfd", "/dev/dxg")
_CACHES = (*kernel_caches.VARIABLES, "MPLCONFIGDIR")


def gpu_nodes() -> list[str]:
    return sorted(node for pattern in GPU_NODES for node in glob.glob(pattern))


def real_paths(case: Case) -> tuple[Path, Path]:
    """The script and the working folder."""
    if not isinstance(case.workload, Script):
        raise ReproError("only a script can be reduced; put the failing calls into one, and give that")
    return case.workload.script.resolve(), Path(case.workload.cwd or ".").resolve()


def why_unguarded(case: Case) -> str | None:
    """Why the user's files cannot be kept from candidates, if they cannot."""
    if not landlock.available():
        return "this kernel's Landlock is missing or too old (it takes Linux 6.2, and a container's consent)"
    exposed = [path for path in real_paths(case) if path.is_relative_to(SHARED_MEMORY)]
    return f"{exposed[0]} lies in {SHARED_MEMORY}, which must stay writable" if exposed else None


class Sandbox:
    """One session with one scratch folder. It runs one candidate at a time."""

    def __init__(self, session: Session, folder: Path, plan: CopyPlan, case: Case, python: str) -> None:
        self._session, self._python = session, python
        self._running = threading.Lock()
        self._stopped = False
        self._copy = FolderCopy(folder / "root", plan)
        script, cwd = map(self._copy.path, real_paths(case))
        self._script, self.temporary = script, folder / "tmp"
        caches = {name: folder / "cache" / name.lower() for name in _CACHES}
        for cache in caches.values():
            cache.mkdir(parents=True)
        env = {name: str(path) for name, path in {**caches, "TMPDIR": self.temporary}.items()}
        writable = (str(folder), os.devnull, str(SHARED_MEMORY), *gpu_nodes())
        # pyopencl keeps its cache in XDG_CACHE_HOME, where other libraries keep their downloads.
        case = case.with_env({**env, "PWD": str(cwd), "PYOPENCL_NO_CACHE": "1"})
        confined = tuple(filter(os.path.exists, writable)) if landlock.available() else None
        self._case = case.with_workload(path=str(script), cwd=str(cwd)).with_limits(writable=confined)

    def run(self, source: str, limits: Limits, *, fork: bool) -> Result:
        with self._running:
            if self._stopped:
                raise CancelledError
            with writing(self.temporary.parent, "the scratch files"):
                self._copy.restore()
                remove(self.temporary)
                self.temporary.mkdir()
                # It may be a link to the original, and this process is not confined.
                remove(self._script)
                self._script.write_text(source, "utf-8")
            case = self._case.with_limits(timeout=limits.timeout, stall=limits.stall)
            return self._session.run(case, self._python, fork=fork, confirm=False)

    def stop(self) -> None:
        """From another thread: ends the running candidate, and refuses any more."""
        self._stopped = True
        while not self._running.acquire(timeout=0.05):
            self._session.engine.abort()
        self._running.release()


def memory_limit(first: Result, jobs: int) -> int:
    """With a line deleted, a loop may never stop allocating."""
    spare = min(first.peak_memory + SPARE_MEMORY, available_memory() // (2 * jobs))
    return first.peak_memory + spare


def usual_jobs(first: Result) -> int:
    runtimes = {library.runtime for library in first.evidence.libraries}
    on_gpu = gpu_nodes() and runtimes & {"CUDA", "Level Zero", "OpenCL"}
    return 1 if on_gpu else min(2, len(os.sched_getaffinity(0)))


@contextmanager
def open_sandboxes(
    session: Session, scratch: Path, plan: CopyPlan, case: Case, python: str, count: int
) -> Iterator[tuple[Executor, list[Sandbox]]]:
    """Each with a thread to run in."""
    with ThreadPoolExecutor(count) as pool, ExitStack() as stack:
        boxes = []
        for _ in range(count):
            folder = Path(tempfile.mkdtemp(prefix="", dir=scratch))
            boxes.append(Sandbox(stack.enter_context(session.beside()), folder, plan, case, python))
            stack.callback(boxes[-1].stop)
        yield pool, boxes
