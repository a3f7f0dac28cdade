"""Finds the callers of code that has no unwinding tables: a wild pointer's target, or generated code."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from repro.evidence.backtrace import library_code, unwinds_whole
from repro.machine import linux, procfs

DEEPEST_SEARCH, MOST_TRIES = 16 << 10, 8
# A return address follows a call: opcode E8, or FF /2 in each of its forms.
_CALL = re.compile(
    rb"(?s)(?:\xe8.{4}|\xff(?:[\xd0-\xd7\x10-\x13\x16\x17]|[\x14\x50-\x53\x55-\x57].|\x54.."
    rb"|[\x15\x90-\x93\x95-\x97].{4}|[\x14\x94].{5}))\Z"
)


@contextmanager
def as_if_returned(pid: int, tid: int, registers: Sequence[int]) -> Iterator[bool]:
    """If a held thread had these registers outside every library, it seems to be back in its caller."""
    present = linux.registers(tid) if registers else []
    code = library_code(tid) if present else []
    if not present or any(registers[linux.PC] in span for span in code):
        yield False
        return

    def unwinds_from(address: int, stack: int) -> bool:
        """Earlier calls have left such addresses too, but those lead nowhere."""
        returned = list(registers)
        returned[linux.PC], returned[linux.SP] = address, stack
        return linux.set_registers(tid, returned) and unwinds_whole(pid, tid)

    try:
        candidates = islice(_return_addresses(tid, registers[linux.SP] & ~7, code), MOST_TRIES)
        found = any(unwinds_from(*candidate) for candidate in candidates)
        if not found:
            linux.set_registers(tid, present)
        yield found
    finally:
        linux.set_registers(tid, present)


def _return_addresses(tid: int, top: int, code: Sequence[range]) -> Iterator[tuple[int, int]]:
    """Each with the stack pointer after the return."""
    for depth, address in enumerate(memoryview(procfs.memory(tid, top, DEEPEST_SEARCH)).cast("Q"), 1):
        if any(address in span for span in code) and _CALL.search(procfs.memory(tid, address - 7, 7)):
            yield address, top + 8 * depth
