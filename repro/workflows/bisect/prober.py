"""Runs the case at one point."""

import errno
import os
import tempfile
from functools import partial

from msgspec.structs import replace

from repro.errors import ReproError, Unavailable
from repro.model import Outcome, Result
from repro.session import Session
from repro.workflows.bisect.axis import Axis, Point
from repro.workflows.bisect.resume import WENT_DOWN, Earlier
from repro.workflows.sampling import derived_limits, first_limits

MOST_LOST_RUNS = 3


class _Unsound(Exception):
    """The run is not stored, and is made again."""


class Prober:
    def __init__(self, session: Session, axis: Axis, earlier: Earlier) -> None:
        self.axis = axis
        self.folder = earlier.folder
        self.show = session.observer.step
        self.limits = first_limits(axis.case.limits)
        self._session = session
        self._earlier = earlier
        self._lost = 0
        for point in axis.points:
            self.recall(point)

    def derive_limits(self, first: Result) -> None:
        self.limits = derived_limits(self.axis.case.limits, first)

    def recall(self, point: Point) -> None:
        """Gives a point the runs that it had before the interruption."""
        point.results += self._earlier.results.pop(self._name(point), [])
        if self._name(point) in self._earlier.went_down:
            point.unavailable = WENT_DOWN

    def run(self, point: Point) -> Result | None:
        """None when the case cannot be run there; the point then says why."""
        while not point.unavailable:
            try:
                # A long search must leave the cache free to make room.
                self._session.release_environments()
                case, python = self.axis.open(point)
                case = replace(case, name=self._name(point), limits=self.limits)
                result = self._session.run(case, python, review=partial(self._review, point))
                if result.cause and not result.cause.started:
                    raise Unavailable(result.reason)
            except Unavailable as error:
                point.unavailable = str(error)
            except _Unsound as why:
                self.show(f"{point.label}: {why}; running again")
            else:
                point.results.append(result)
                return result
        return None

    def _name(self, point: Point) -> str:
        return f"{self.axis.case.name} @ {point.label}"

    def _review(self, point: Point, result: Result) -> Result:
        if flaw := self.axis.mend(point, result):
            raise _Unsound(flaw)
        if result.outcome is Outcome.INCOMPLETE:
            self._lost += 1
            if self._lost <= MOST_LOST_RUNS:
                raise _Unsound(result.reason)
            cause = "; ".join([result.reason, *result.warnings])
            raise ReproError(f"{result.case}: {cause}. The same command resumes the search")
        if result.outcome.failed and _met_a_full_disk(result):
            raise ReproError(
                f"the disk filled up while {result.case} ran; free some, and the same command resumes"
            )
        return result


def _met_a_full_disk(result: Result) -> bool:
    """Its words only say how hard to look: it may have freed its files, or meant another device."""
    said = f"{result.cause and result.cause.message}\n{result.evidence.last_words}"
    wanted = 32 << 20 if "No space left on device" in said or "Disk quota exceeded" in said else 1 << 16
    for folder in (".", tempfile.gettempdir()):
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                os.posix_fallocate(file.fileno(), 0, wanted)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return True
    return False
