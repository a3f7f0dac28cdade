"""For how long a case has stood still, on this machine and on its job's others, and when to say so."""

import math
import time

from repro.engine.supervisor.nodes import Nodes
from repro.engine.supervisor.tree import Tree
from repro.evidence.progress import Progress
from repro.model import Process

LONGEST_INTERVAL = 5.0
RANKS_INTERVAL = 0.5
"""Another node may have a shorter limit."""
SAMPLES_PER_LIMIT = 20
# Sampling aims at this share of the time.
DUTY = 0.05


class Stillness:
    def __init__(self, tree: Tree, results: str, patience: float) -> None:
        self.progress = Progress()
        self.nodes = Nodes(results)
        self.processes: list[Process] = []
        """As last sampled."""
        self.given_up_elsewhere = False
        self._tree, self._patience = tree, patience
        self._sampled, self._cost = 0.0, 0.0
        self._follow = (0.0, math.inf)
        """When the case had last moved as another node gave up, and how long after that we do too."""
        self._noticed = (0.0, 0.0)
        """Since when the case had stood still at the last notice, and for how long."""

    def look(self, now: float, limit: float, *, force: bool) -> float:
        """Returns the seconds without progress. They can be relied on only with `force`, or at a notice."""
        force |= self._notice_is_due(now)
        longest = RANKS_INTERVAL if self._tree.census.ranks else LONGEST_INTERVAL
        interval = max(min(limit / SAMPLES_PER_LIMIT, longest), min(self._cost / DUTY, limit / 5))
        if force or now >= self._sampled + interval:
            self._sample(now)
        moved, stuck = self.nodes.exchange(now, self.progress.last, force=force)
        if moved:
            self.progress.moved(now)
        if stuck is not None:
            self._follow = self.progress.last, stuck
        if self._follow[0] == self.progress.last and now - self.progress.last >= self._follow[1]:
            self._sample(now)
            self.given_up_elsewhere = self._follow[0] == self.progress.last
        return now - self.progress.last

    def _sample(self, now: float) -> None:
        started, self._sampled = time.monotonic(), now
        self.processes = self._tree.glance(force=False)
        self.progress.sample(now, self.processes, self._tree.own_threads(self._tree.pids()))
        self.nodes.meet(self.processes)
        self._cost = time.monotonic() - started

    def _notice_is_due(self, now: float) -> bool:
        since, seconds = self._noticed
        return now - self.progress.last >= max(2 * seconds * (since == self.progress.last), self._patience)

    def take_notice(self, now: float) -> bool:
        """True once after the patience has run out, and again whenever that time has doubled."""
        if due := self._notice_is_due(now):
            seconds = self._patience * 2 ** int(math.log2((now - self.progress.last) / self._patience))
            self._noticed = self.progress.last, seconds
        return due
