"""PyTorch's Flight Recorder, which knows the number and the sizes of each collective.

Gloo's can be dumped only from inside, so a thread of each rank is made to call the function that does it.
That thread never goes back to its work: this is only for a job that is about to be killed.
"""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec import Struct

from repro.evidence.collectives import waits_for_a_gpu
from repro.evidence.waits import is_paused
from repro.machine import linux, procfs
from repro.model import Collective, Process

DUMP_SECONDS = 3.0
LARGEST_DUMP = 256 << 20
# The class whose threads show that a backend is in use, its library, and its dump as a C++ name.
_RECORDERS = (
    ("ProcessGroupGloo", "libtorch_cpu.so", "18dump_fr_trace_json"),
    ("ProcessGroupNCCL", "libtorch_cuda.so", "20dump_nccl_trace_json"),
)


class _Entry(Struct):
    profiling_name: str
    collective_seq_id: int = 0
    p2p_seq_id: int = 0
    is_p2p: bool = False
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    state: str = ""
    retired: bool = False


class _Dump(Struct):
    entries: list[_Entry] = []


def pending_in(dump: bytes) -> list[Collective]:
    found = []
    for entry in msgspec.json.decode(dump, type=_Dump).entries:
        if not entry.retired and entry.state != "completed":
            backend, _, name = entry.profiling_name.partition(":")
            name = "barrier" if "barrier" in name else name.strip("_").partition(" ")[0]
            tensors = [
                f"{kind}{size}" for kind, size in zip(entry.input_dtypes, entry.input_sizes, strict=False)
            ]
            more = f" and {len(tensors) - 3} more" * (len(tensors) > 3)
            number = entry.p2p_seq_id if entry.is_p2p else entry.collective_seq_id
            found.append(Collective(backend, name, number, ", ".join(tensors[:3]) + more))
    return found[:100]


def add_pending(
    ranks: Sequence[Process], hold: Callable[[list[int]], None], resume: Callable[[], None]
) -> None:
    """The ranks' native frames must have been read."""
    for backend, library, function in _RECORDERS:
        calls = {}
        for rank in ranks:
            users = [thread for thread in rank.threads if any(backend in f.function for f in thread.frames)]
            # It must not be in the middle of anything that the dump needs.
            idle = [
                each.tid for each in users if each.wait in ("lock", "sleep") and not waits_for_a_gpu(each)
            ]
            names = [f"_ZN4c10d{function}{abi}Ebb" for abi in ("B5cxx11", "")]
            dump, park = (
                idle and _address(rank.pid, library, names),
                idle and _address(rank.pid, "libc.so.6", ["pause"]),
            )
            if dump and park:
                hold([rank.pid])
                if text := linux.divert(idle[-1], dump, park, True, False):
                    calls[idle[-1]] = rank, text
        deadline = time.monotonic() + DUMP_SECONDS
        while calls and time.monotonic() < deadline:
            resume()
            time.sleep(0.005)
            for tid in list(filter(is_paused, calls)):
                rank, text = calls.pop(tid)
                with suppress(msgspec.DecodeError):
                    rank.pending += pending_in(_string_at(rank.pid, text))


def _string_at(pid: int, address: int) -> bytes:
    """Under either of C++'s two layouts, a string starts with the address of its text."""
    start, text = int.from_bytes(procfs.memory(pid, address, 8), "little"), b""
    while (part := procfs.memory(pid, start + len(text), 1 << 20)) and len(text) < LARGEST_DUMP:
        text += part
        if b"\0" in part:
            break
    return text.partition(b"\0")[0]


def _address(pid: int, library: str, names: list[str]) -> int:
    pattern = rf"^(\w+)-\w+ \S+ 0+ \S+ (\d+) +(/.*/{re.escape(library)})$"
    found = re.search(pattern, procfs.read(pid, "maps"), re.MULTILINE)
    offset = found and max(_offset(found[3], found[2], name) for name in names)
    return int(found[1], 16) + offset if found and offset else 0


@lru_cache(maxsize=32)
def _offset(path: str, inode: str, name: str) -> int:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.hash import GNUHashSection

    with suppress(OSError, ELFError), open(path, "rb") as file:
        for table in ELFFile(file).iter_sections("SHT_GNU_HASH"):
            if isinstance(table, GNUHashSection) and (symbol := table.get_symbol(name)):
                return int(symbol["st_value"])
    return 0
