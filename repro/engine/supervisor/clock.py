"""A case's own time: without the time for which it was suspended, held for evidence, or slowed by tracing."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from repro.machine import procfs

TICK = 0.2
"""The supervisor reads the clock at least this often, so a far longer gap means that it was suspended too."""
MANY_STOPS = 20
STOP_COST = 0.2
"""The kernel's work in a thread that stops, as a share of our own."""
LEAST_SHARE = 0.04
"""Of the time that a storm of stops lasts, this much is the case's. An endless storm thus meets its limit."""


class Clock:
    def __init__(self) -> None:
        self.started = self._last = time.monotonic()
        self.held = 0.0
        """The seconds for which we have held the case for evidence."""
        self.running = True
        self._seconds = 0.0

    def now(self) -> float:
        step, self._last = (real := time.monotonic()) - self._last, real
        self._seconds += self.running * (step if step < 2 * TICK else TICK / 2)
        return self._seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, started = self.now(), time.monotonic()
        yield
        self.refund(self.now() - before)
        self.held += time.monotonic() - started

    def refund(self, seconds: float) -> None:
        self._seconds -= seconds


class Toll:
    """Under ptrace a thread stops at every signal and every fork, and waits until we let it go on."""

    def __init__(self, clock: Clock) -> None:
        self.stops: Counter[int] = Counter()
        """By thread, since the last refund."""
        self.signals = 0
        """How many of those were for signals."""
        self._clock = clock
        self._since, self._ours = 0.0, sum(procfs.scheduled(os.getpid()))
        self._ran: dict[int, float] = {}

    def refund(self) -> None:
        """Our time, and for a signal as much again for waking each other. What the threads ran is theirs."""
        elapsed, ours = self._clock.now() - self._since, sum(procfs.scheduled(os.getpid()))
        if self.stops.total() >= MANY_STOPS:
            ran = {tid: procfs.scheduled(tid)[0] for tid, _ in self.stops.most_common(8)}
            cost = ours - self._ours
            theirs = (
                max(seconds - self._ran.get(tid, seconds) for tid, seconds in ran.items()) - STOP_COST * cost
            )
            self._clock.refund(
                min(
                    (1 + self.signals / self.stops.total()) * cost,
                    elapsed * (1 - LEAST_SHARE),
                    max(elapsed - theirs, 0),
                )
            )
            self._ran = ran
        self.stops, self.signals = Counter(), 0
        self._since, self._ours = self._clock.now(), ours
