"""What a fault's address means in the guarded heap of `engine/worker/aids/heap.c`."""

import re
import struct
from bisect import bisect_right
from collections.abc import Sequence
from mmap import PAGESIZE
from typing import NamedTuple

from repro.machine import procfs
from repro.model import Frame, Misuse

AIDS = "/librepro_aids"
_SLOT = struct.Struct("9Q")
_LIVE, _FREED = 1, 2


class _Slot(NamedTuple):
    start: int
    block: int
    span: int
    size: int
    state: int
    moves: int
    allocated: int
    freed: int
    later: int


def site_text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("unicode_escape", "replace")


def misuse_at(pid: int, address: int, frames: Sequence[Frame]) -> Misuse | None:
    """`frames` are those of the thread that faulted there."""
    slot = _slot_at(pid, address)
    if slot is None or slot.state not in (_LIVE, _FREED):
        return None
    allocated, freed = (site_text(procfs.memory(pid, site, 248)) for site in (slot.allocated, slot.freed))
    if slot.state == _FREED:
        if not slot.block - PAGESIZE <= address < slot.block + slot.size + PAGESIZE:
            # A wild pointer that has nothing to do with this block.
            return None
        again = address == slot.block and any(AIDS in frame.file for frame in frames[:1])
        return Misuse(
            "double free" if again else "use after free", slot.size, allocated=allocated, freed=freed
        )
    if address < slot.block:
        return Misuse("underrun", slot.size, slot.block - address, allocated=allocated)
    distance, readable = address - slot.block - slot.size, address < slot.start + slot.span - PAGESIZE
    return Misuse("overrun", slot.size, distance, readable, allocated) if distance >= 0 else None


def _slot_at(pid: int, address: int) -> _Slot | None:
    found = re.search(r"^(\w+)-.* /memfd:repro-heap", procfs.read(pid, "maps"), re.MULTILINE)
    if not found:
        return None
    table = int(found[1], 16)

    def slot(index: int) -> _Slot:
        data = procfs.memory(pid, table + 8 + index * _SLOT.size, _SLOT.size)
        return _Slot._make(_SLOT.unpack(data.ljust(_SLOT.size, b"\0")))

    count = int.from_bytes(procfs.memory(pid, table, 4), "little")
    index = bisect_right(range(count), address, key=lambda index: slot(index).start) - 1
    return slot(index) if index >= 0 and address < slot(index).start + slot(index).span else None
