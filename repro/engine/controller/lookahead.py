"""Starts the next case while this one's interpreter exits, which is most of a short torch script's time.

Two scripts never run at once. If the earlier process still holds something that the next one needs, that
is a forked failure, and its confirmation runs alone.
"""

import os

from repro.engine.channel import Request, WarmUp
from repro.engine.controller.connection import Link

# It takes a second supervisor with its own fork server, which only a series of cases repays.
SERIES, FEWEST_LEFT = 8, 12


class Lookahead:
    def __init__(self) -> None:
        self._spare: Link | None = None
        self._started: Request | None = None
        self._series: tuple[object, ...] = ()
        self._length = 0

    def count(self, request: Request, forked: bool) -> None:
        series = series_of(request) if forked and request.preload else ()
        self._series, self._length = series, self._length + 1 if series == self._series else 1

    def is_worthwhile(self, request: Request, left: int) -> bool:
        in_series = self._length >= SERIES and series_of(request) == self._series
        return (
            in_series
            and (left >= FEWEST_LEFT or self._spare is not None)
            and len(os.sched_getaffinity(0)) > 1
        )

    def warm_up(self, requests: list[Request]) -> None:
        """A series that is known from the start need not prove itself first."""
        self._series, self._length = series_of(requests[0]), SERIES
        if self.is_worthwhile(requests[0], len(requests) - 1):
            self._spare = self._spare or Link()
            self._spare.send(WarmUp(requests[:1]))
            self._spare.receive()

    def start(self, request: Request) -> None:
        self._spare = self._spare or Link()
        self._spare.send(request)
        self._started = request

    def claim(self, request: Request, idle: Link) -> Link | None:
        """The link on which this request is already running, in exchange for an idle one."""
        if self._spare is None or self._started is None:
            return None
        if request == self._started:
            running, self._spare, self._started = self._spare, idle, None
            return running
        if request.preload is None:
            self._spare.finish()
        else:
            self.close()
        return None

    def close(self) -> None:
        if self._spare:
            self._spare.close()
        self._spare = self._started = None


def series_of(request: Request) -> tuple[object, ...]:
    return request.program, request.preload, request.env, request.cwd, os.path.dirname(request.script)
