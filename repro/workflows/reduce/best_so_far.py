"""Where a reduction stands, in memory and on disk. It is whole at every moment: Ctrl-C may come at any."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from repro.disk import reading, replace_file, writing
from repro.errors import NothingToStudy, ReproError
from repro.model import Case, Result
from repro.observer import Observer
from repro.workflows.reduce.program import Program
from repro.workflows.sampling import Sample


@dataclass
class Reduction:
    case: Case
    python: str
    output: Path
    original: str
    confined: bool
    sample: Sample = field(default_factory=Sample)
    """Of the original. Its first failure is that of the run in place."""
    smaller: str | None = None
    """The source that `output` holds; None if no smaller script fails in the same way."""
    tried: int = 0
    seconds: float = 0.0
    confirmed: Result | None = None
    """A failing run of the smaller script in a fresh interpreter."""
    ending: Literal["interrupted", "out of time", "done"] = "interrupted"


class BestSoFar:
    def __init__(self, answer: Reduction, observer: Observer, budget: float) -> None:
        self.answer = answer
        self.versions: list[Program] = []
        """Each smaller than the one before."""
        self._started = time.monotonic()
        self.deadline = self._started + budget
        self._observer = observer
        self._file = OutputFile(answer.output)

    def step(self, step: str) -> None:
        answer, best = self.answer, self._save()
        counts = (
            f": {len(answer.original.splitlines())} -> {len(best.splitlines())} lines, {answer.tried} tried"
        )
        self._observer.step(f"[{answer.seconds:.0f} s] {step}{counts * bool(answer.tried)}")

    def _save(self) -> str:
        answer, best = self.answer, self.versions[-1].source if self.versions else self.answer.original
        answer.smaller = best if best.split() != answer.original.split() else None
        answer.seconds = time.monotonic() - self._started
        self._file.update(answer.smaller)
        return best

    @contextmanager
    def kept(self) -> Iterator[None]:
        """However the search ends, the best so far is on disk, and the user learns of it."""
        try:
            yield
        except NothingToStudy as nothing:
            self._save()
            kept = f". {self.answer.output} holds an attempt that could not be confirmed"
            raise NothingToStudy(f"{nothing}{kept * bool(self.answer.smaller)}") from None
        except (KeyboardInterrupt, ReproError):
            self._save()
            if self.answer.smaller:
                self._observer.so_far(self.answer)
            raise
        self._save()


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
