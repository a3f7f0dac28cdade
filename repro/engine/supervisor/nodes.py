"""How the supervisors of one job on several machines keep in step, through their results folder.

The job's folder has `moved`, which changes with any part's progress; `stuck`, from the first part to give
up; and a `here-` file for each part that has yet to take its backtraces. No clocks are compared.
"""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from repro.digest import digest
from repro.engine.verdict.endings import SHORTEST_HANG
from repro.evidence.ranks import works_with_others
from repro.machine.files import read
from repro.model import Process

LOOK_SECONDS = 0.5
LAG_SECONDS = 3.0
"""By which two parts may differ on when the job last moved."""
CAPTURE_SECONDS = 20.0


class Nodes:
    def __init__(self, results: str) -> None:
        self._results = results
        self._here: Path | None = None
        self._known = {"moved": "", "stuck": ""}
        """What an earlier job of the same name left behind is no news."""
        self._posted = self._next_look = 0.0
        self.met = False

    def meet(self, processes: Sequence[Process]) -> None:
        """If these are some of a job's ranks, and not all."""
        ranks = [process for process in processes if process.rank and process.rank.launcher != "spawn"]
        rank = ranks[0].rank if ranks and self._results else None
        if rank is None or len(ranks) >= rank.of:
            return
        folder = Path(self._results, ".jobs", digest(rank.job))
        if (self._here is None or self._here.parent != folder) and any(map(works_with_others, ranks)):
            self.close()
            self.met = True
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                (here := folder / f"here-{rank.number}").touch()
                self._here, self._known = here, {name: read(folder / name) for name in self._known}

    def exchange(self, now: float, last_progress: float, *, force: bool) -> tuple[bool, float | None]:
        """Whether another part has moved, and for how long to be stuck before following one that gave up."""
        if self._here is None or (now < self._next_look and not force):
            return False, None
        self._next_look = now + LOOK_SECONDS
        moved, stuck = self._news("moved"), self._news("stuck")
        if moved:
            self._posted = now
        elif last_progress > self._posted:
            self._posted = last_progress
            self._post("moved")
        with suppress(ValueError):
            seconds = float(stuck.partition(" ")[2])
            return bool(moved), max(seconds - LAG_SECONDS, seconds / 2, SHORTEST_HANG)
        return bool(moved), None

    def give_up(self, seconds: float) -> None:
        self._post("stuck", f" {seconds:.1f}")

    def await_others(self, while_waiting: Callable[[], None]) -> None:
        """Once we kill our ranks, theirs fail and show no more where they stood."""
        if here := self._here:
            deadline = time.monotonic() + CAPTURE_SECONDS
            with suppress(OSError):
                here.unlink()
                while any(here.parent.glob("here-*")) and time.monotonic() < deadline:
                    time.sleep(0.05)
                    while_waiting()
                # Or a part that was killed would hold up every later job of this name.
                for left in here.parent.glob("here-*"):
                    left.unlink()

    def close(self) -> None:
        if here := self._here:
            self._here = None
            with suppress(OSError):
                here.unlink(missing_ok=True)
                if not any(here.parent.glob("here-*")):
                    shutil.rmtree(here.parent)
                    here.parents[1].rmdir()

    def _news(self, name: str) -> str:
        text = read(self._here.with_name(name)) if self._here else ""
        if not text or text == self._known[name]:
            return ""
        self._known[name] = text
        return text

    def _post(self, name: str, more: str = "") -> None:
        if here := self._here:
            self._known[name] = os.urandom(8).hex() + more
            with suppress(OSError):
                (draft := here.with_name(f"draft-{here.name}")).write_text(self._known[name])
                draft.replace(here.with_name(name))
