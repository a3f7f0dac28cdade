"""What a fault's address means in the guarded heap of `engine/worker/aids/heap.c`."""

import re
import struct
from bisect import bisect_right
from collections.abc import Sequence
from mmap import PAGESIZE
from typing import NamedTuple

from repro.evidence.symbols import is_allocator
from repro.machine import procfs
from repro.model import Frame, Misuse
from repro.model.evidence import MisuseKind

AIDS = "/librepro_aids"
_SLOT = struct.Struct("9Q")
_LIVE, _FREED = 1, 2
_FARTHEST = 1 << 30
"""Beyond the last block. An address further out is a wild pointer, which earlier damage may have made."""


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
    # Such as glibc's own `free`, called past the aids. It reads a header that our blocks lack.
    if any(AIDS not in frame.file and is_allocator(frame) for frame in frames[:1]):
        return None
    slot = _slot_before(pid, address)
    if slot is None or address >= slot.start + slot.span + _FARTHEST:
        return None
    allocated, freed = (site_text(procfs.memory(pid, site, 248)) for site in (slot.allocated, slot.freed))
    before, past = slot.block - address, address - slot.block - slot.size
    if slot.state == _FREED and max(before, past) < 64:
        again = address == slot.block and any(AIDS in frame.file for frame in frames[:1])
        kind: MisuseKind = "double free" if again else "use after free"
        return Misuse(kind, slot.size, allocated=allocated, freed=freed)
    if slot.state != _LIVE or max(before, past) > max(slot.size, PAGESIZE):
        # It may as well have come from any other block.
        return Misuse("stray", 0)
    if before > 0:
        return Misuse("underrun", slot.size, before, allocated=allocated)
    readable = address < slot.start + slot.span - PAGESIZE
    return Misuse("overrun", slot.size, past, readable, allocated) if past >= 0 else None


def _slot_before(pid: int, address: int) -> _Slot | None:
    found = re.search(r"^\w+-(\w+) .* /memfd:repro-heap", procfs.read(pid, "maps"), re.MULTILINE)
    if not found:
        return None
    table = int(found[1], 16)

    def slot(index: int) -> _Slot:
        data = procfs.memory(pid, table + 8 + index * _SLOT.size, _SLOT.size)
        return _Slot._make(_SLOT.unpack(data.ljust(_SLOT.size, b"\0")))

    count = int.from_bytes(procfs.memory(pid, table, 4), "little")
    index = bisect_right(range(count), address, key=lambda index: slot(index).start) - 1
    return slot(index) if index >= 0 else None
