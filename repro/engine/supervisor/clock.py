"""A case's own time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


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
