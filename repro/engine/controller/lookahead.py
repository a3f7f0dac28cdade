"""Starts the next case while this one's interpreter exits, which is most of a short torch script's time.

Two scripts never run at once. If the earlier process still holds something that the next one needs, that
is a forked failure, and its confirmation runs alone.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from repro.engine.channel import Request
from repro.engine.controller.connection import Connection
from repro.engine.controller.inheritance import Inputs
from repro.engine.controller.request import request_for
from repro.errors import ReproError
from repro.model import Case

SHORTEST_SERIES = 12
"""It takes a second supervisor with its own fork server, which fewer cases do not repay."""


class Upcoming(NamedTuple):
    cases: Iterable[Case]
    """Those that follow in the same environment. The first is sure to be next."""
    announce: Callable[[Case], None]


class Lookahead:
    def __init__(self, inputs: Inputs, results: str) -> None:
        self._inputs, self._results = inputs, results
        self._spare: Connection | None = None
        self._started: Request | None = None
        self._series: tuple[object, ...] = ()

    def start_next(self, exiting: Request, upcoming: Upcoming) -> None:
        series, found = _series(exiting), []
        needed = 1 if series == self._series else SHORTEST_SERIES
        # A fault of a later case is reported when its turn comes.
        with suppress(ReproError):
            for case in upcoming.cases if len(os.sched_getaffinity(0)) > 1 else ():
                found.append((case, request_for(case.workload, case.limits, exiting.program, fork=True)))
                on_cpu = case.description.device in (None, "cpu")
                if _series(found[-1][1]) != series or not on_cpu or self._inputs.read_by(case.workload):
                    return
                if len(found) == needed:
                    upcoming.announce(found[0][0])
                    self._spare = self._spare or Connection(self._inputs, self._results)
                    self._series, self._started = series, found[0][1]
                    self._spare.send(self._started)
                    return

    def claim(self, request: Request, idle: Connection) -> Connection | None:
        """The connection on which this request is already running, in exchange for an idle one."""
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


def _series(request: Request) -> tuple[object, ...]:
    return request.program, request.preload, request.env, request.cwd, os.path.dirname(request.script)
