"""Memory shared with the supervisor: its job first, then our notes on how far the script got.

A mapping keeps working when the script closes every descriptor, drops privileges or fills the disk.
"""

from __future__ import annotations

import marshal
import mmap
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SIZE = 8 << 20
STEP = 4096
"""The room at the end for the test or cell that is running."""


def new_notes() -> int:
    descriptor = os.memfd_create("repro-notes")
    os.ftruncate(descriptor, SIZE)
    return descriptor


class Notes:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, SIZE)
        self._getpid = os.getpid  # a script may mock it
        self._dumps = marshal.dumps  # this module may be emptied before the last note
        self._owner = os.getpid()
        self._end = 0

    def read(self) -> list[Any]:
        records: list[Any] = []
        self._end = 0
        while True:
            start = self._end + 4
            size = int.from_bytes(self._memory[self._end : start], "little")
            if not size:
                return records
            records.append(marshal.loads(self._memory[start : start + size]))
            self._end = start + size

    def write(self, *record: Any) -> None:
        # A process that the script forked also runs to the script's end.
        if self._getpid() == self._owner:
            data = self._dumps(record, 2)
            start = self._end + 4
            self._memory[start : start + len(data) + 4] = data + bytes(4)
            self._memory[self._end : start] = len(data).to_bytes(4, "little")
            self._end = start + len(data)

    def set_step(self, step: str) -> None:
        if self._getpid() == self._owner:
            self._memory[-STEP:] = step.encode(errors="replace")[:STEP].ljust(STEP, b"\0")

    def step(self) -> str:
        return self._memory[-STEP:].rstrip(b"\0").decode(errors="replace")

    def close(self) -> None:
        self._memory.close()
