"""Reads a core file: the signal, the backtraces, the libraries and the variables of its process."""

import os
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from repro.disk import reading
from repro.errors import ReproError
from repro.evidence import backtrace
from repro.evidence.readers import in_children
from repro.model import Thread

LONGEST_READ = 300
_AT_EXECFN = 31
_MOST_VARIABLES = 1 << 20
_UNPACKERS = {
    b"\x28\xb5\x2f\xfd": "zstd -dc",
    b"\x04\x22\x4d\x18": "lz4 -dc",
    b"\x1f\x8b": "gzip -dc",
    b"\xfd7zXZ": "xz -dc",
}


class Core(NamedTuple):
    pid: int
    parent: int
    signal: int
    fault_address: int | None
    threads: list[Thread]
    files: list[str]
    """Those that were mapped."""
    variables: dict[str, str]
    words: list[str]
    """Its arguments, and then its variables."""
    warnings: list[str]


def read_core(path: str) -> Core:
    if not os.path.isfile(path):
        raise ReproError(f"{path} is neither a process id nor a file")
    with reading(Path(path)), open(path, "rb") as file:
        _refuse_other_kinds(path, file.read(18))
        try:
            return _read(path, file)
        except (ELFError, struct.error, KeyError) as error:
            raise ReproError(f"{path} is a damaged core file, or was cut short: {error}") from error


def _refuse_other_kinds(path: str, head: bytes) -> None:
    for magic, program in _UNPACKERS.items():
        if head.startswith(magic):
            raise ReproError(f"{path} is compressed; run: {program} FILE > core && repro inspect core")
    if head.startswith(b"ProblemType"):
        raise ReproError(
            f"{path} is Apport's report; run: apport-unpack FILE crash && repro inspect crash/CoreDump"
        )
    if not (head.startswith(b"\x7fELF\x02") and head.endswith(b"\4\0")):
        raise ReproError(f"{path} is not a core file; to run a program, use `repro run`")


def _read(path: str, file: BinaryIO) -> Core:
    elf: Any = ELFFile(file)
    loads = [segment.header for segment in elf.iter_segments("PT_LOAD")]
    if any(each.p_offset + each.p_filesz > os.path.getsize(path) for each in loads):
        raise ReproError(f"{path} was cut short; before the next crash, run: ulimit -c unlimited")

    def memory(address: int, size: int) -> bytes:
        """Only what lies in one mapping."""
        for each in (each for each in loads if 0 <= address - each.p_vaddr < each.p_filesz):
            return os.pread(file.fileno(), size, each.p_offset + address - each.p_vaddr)
        return b""

    notes: dict[object, Any] = {}
    # The first thread is the one that got the signal.
    for note in (note for segment in elf.iter_segments("PT_NOTE") for note in segment.iter_notes()):
        notes.setdefault(note["n_type"], note)
    number, tid = struct.unpack_from("12xh18xi", notes["NT_PRSTATUS"]["n_descdata"])
    code, address = struct.unpack_from(
        "8xi4xQ", notes["NT_SIGINFO"]["n_descdata"] if "NT_SIGINFO" in notes else bytes(24)
    )
    process, mapped = notes["NT_PRPSINFO"]["n_desc"], notes["NT_FILE"]["n_desc"]
    files = list(map(os.fsdecode, mapped["filename"]))
    spans = [range(entry["vm_start"], entry["vm_end"]) for entry in mapped["Elf_Nt_File_Entry"]]
    # The kernel puts the arguments and variables just below the program's name, at the top of the stack.
    top = dict(struct.iter_unpack("QQ", notes["NT_AUXV"]["n_descdata"])).get(_AT_EXECFN, 0)
    bottom = max([top - _MOST_VARIABLES, *(each.p_vaddr for each in loads if each.p_vaddr <= top)])
    text = os.fsdecode(memory(bottom, top - bottom).rpartition(bytes(4))[2])
    variables = dict(re.findall(r"(?<![^\0])(\w+)=([^\0]*)", text))
    found = in_children(
        lambda _: _backtraces(path, dict(zip(spans, files, strict=True)), memory), [0], LONGEST_READ
    )
    threads, warnings = found.get(0, ([], ["its backtraces could not be read"]))
    for thread in threads:
        thread.faulted = thread.tid == tid
    sources = {frame.file for thread in threads for frame in thread.frames if frame.text}
    newer = (
        each
        for each in sorted(sources)
        if os.path.isfile(each) and os.path.getmtime(each) > os.path.getmtime(path)
    )
    warnings += [f"{each} has changed since, so its lines may be others" for each in newer][:3]
    fault = address if 0 < code < 0x80 else None
    return Core(
        process["pr_pid"],
        process["pr_ppid"],
        number,
        fault,
        threads,
        files,
        variables,
        text.split("\0"),
        warnings,
    )


def _backtraces(
    path: str, mapped: dict[range, str], memory: Callable[[int, int], bytes]
) -> tuple[list[Thread], list[str]]:
    from pystack.engine import CoreFileAnalyzer, NativeReportingMode, get_process_threads_for_core

    if not os.path.isfile(program := next(iter(mapped.values()))):
        return [], [
            f"its program, {program}, is not here; inspect it on the machine, or in the image, where it ran"
        ]
    analyzer, warnings = CoreFileAnalyzer(path, program), []
    stale = [str(file) for file in analyzer.missing_modules()]
    stale += [
        file for file, here, dumped in analyzer.extract_build_ids() if here and dumped and here != dumped
    ]
    if stale:
        warnings.append(
            f"{', '.join(sorted(stale)[:3])} is missing or has changed since, so its frames may be wrong"
        )
    with suppress(Exception):
        threads = list(get_process_threads_for_core(path, program, native_mode=NativeReportingMode.ALL))
        # pystack gives a core file's libraries without their folders.
        file_at = cache(
            lambda address: next((file for span, file in mapped.items() if address in span), "???")
        )
        for frame in (frame for thread in threads for frame in thread.native_frames):
            frame.library = file_at(frame.address)
        return backtrace.convert(threads, list(mapped), memory), warnings
    return [], [*warnings, f"there are no backtraces, since no Python could be read in {program}"]
