"""When a case last moved: new output, or a change in its sampled Python frames."""

import math
import os
import time
from collections.abc import Callable

from repro.evidence.programs import kind_of
from repro.machine import procfs
from repro.machine.files import fields

LONGEST_INTERVAL = 5.0
SAMPLES_PER_LIMIT = 20
# Sampling aims at this share of the time.
DUTY = 0.05


def output_elsewhere(pid: int) -> int:
    """Grows with output that has not reached us: in a file, in a filter such as `grep`, or with a parent."""
    amount = sum(procfs.file_size(pid, f"fd/{descriptor}") for descriptor in (1, 2))
    counts, parent = fields(procfs.read(pid, "io")), procfs.parent_of(pid)
    if kind_of(pid) == "other" and procfs.ends(pid, 0):
        amount += int(counts.get("rchar", 0))
    if (
        parent != os.getpid()
        and kind_of(parent) == "python"
        and procfs.ends(pid, 1) not in ([], procfs.ends(parent, 1))
    ):
        amount += int(counts.get("wchar", 0))
    return amount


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
