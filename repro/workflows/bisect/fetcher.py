"""Builds environments in the background, and lets go of those that are no longer wanted."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from threading import Event
from typing import NamedTuple

from repro.environments.cache.builder import Built
from repro.environments.errors import Cancelled
from repro.errors import ReproError
from repro.workflows.bisect.axis import Point


class _Job(NamedTuple):
    future: Future[Built]
    cancel: Event
    ahead: bool


class Fetcher:
    def __init__(self, build: Callable[[Point, Event, bool], Built]) -> None:
        self._build = build
        self._pool = ThreadPoolExecutor(8)
        self._jobs: dict[Point, _Job] = {}
        self._ending: list[Future[Built]] = []

    @property
    def busy(self) -> bool:
        return not all(job.future.done() for job in self._jobs.values())

    def start(self, point: Point, *, ahead: bool) -> _Job:
        if point not in self._jobs:
            cancel = Event()
            self._jobs[point] = _Job(self._pool.submit(self._build, point, cancel, ahead), cancel, ahead)
        return self._jobs[point]

    def get(self, point: Point) -> Built:
        job = self.start(point, ahead=False)
        if job.ahead:
            # It may have given way to the budget, or met a fault that has passed since.
            with suppress(Cancelled, ReproError):
                return job.future.result()
            del self._jobs[point]
        return self.start(point, ahead=False).future.result()

    def keep_only(self, points: Sequence[Point]) -> None:
        for point in self._jobs.keys() - set(points):
            job = self._jobs.pop(point)
            job.cancel.set()
            job.future.add_done_callback(_release)
            self._ending.append(job.future)

    def stop(self) -> None:
        self.keep_only([])
        wait(self._ending)
        self._ending.clear()


def _release(future: Future[Built]) -> None:
    if future.exception() is None:
        future.result().close()
