"""A case's own time, and when it last moved: new output, or a change in its sampled Python frames."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LONGEST_INTERVAL = 5.0
SAMPLES_PER_LIMIT = 20
# Sampling aims at this share of the time.
DUTY = 0.05


class Progress:
    def __init__(self) -> None:
        self._sample: object = None
        self._not_before = 0.0
        self.last = 0.0
        self.longest_pause = 0.0

    def moved(self, now: float) -> None:
        self.longest_pause = max(self.longest_pause, now - self.last)
        self.last = now

    def sample(self, now: float, limit: float, take: Callable[[], object], *, force: bool = False) -> None:
        """A case that prints, or has no limit to be judged by, is never sampled."""
        interval = min(limit / SAMPLES_PER_LIMIT, LONGEST_INTERVAL)
        if limit == math.inf or not (force or now >= max(self.last + interval, self._not_before)):
            return
        started = time.monotonic()
        sample = take()
        self._not_before = now + min(max(interval, (time.monotonic() - started) / DUTY), limit / 5)
        if self._sample is not None and sample != self._sample:
            self.moved(now)
        self._sample = sample


class Clock:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.held = 0.0
        """The seconds for which we have held the case for evidence. They are not the case's."""

    def now(self) -> float:
        return time.monotonic() - self.started - self.held

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.held += time.monotonic() - started
