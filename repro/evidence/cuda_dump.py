"""Which kernels a process has running, from the dump that CUDA's driver writes when it is asked for one.

The tables are those of the toolkit's `cudacoredump.h`.
"""

import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from repro.evidence.demangling import demangled_kernel
from repro.machine.driver_files import find_library

OLDEST_DRIVER = 580
"""From this one on, being ready to dump is known to change no error."""
_LEFT_OUT = ("nonrelocated_elf_images", "global_memory", "shared_memory", "local_memory", "constbank_memory")
_IMAGE, _GRIDS, _MODULES = (0x8000_0000 + kind for kind in (7, 12, 16))
_GRID = struct.Struct("24xQQ")


def readiness(folder: str, env: Mapping[str, str]) -> dict[str, str]:
    """The variables with which each process opens a pipe in the folder, on which to be asked."""
    version = (
        os.path.realpath(find_library("libcudadebugger.so.1", env)).partition(".so.")[2].partition(".")[0]
    )
    # Another tool, or a GPU that is shared through MPS, may not bear it.
    taken = any(name.startswith(("CUDA_INJECTION", "CUDA_MPS")) or "COREDUMP" in name for name in env)
    if taken or os.path.exists("/tmp/nvidia-mps") or not version.isdecimal() or int(version) < OLDEST_DRIVER:
        return {}
    return {
        "CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1",
        # That alone would turn this on too, and a failed assert would become another error.
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "0",
        "CUDA_COREDUMP_PIPE": f"{folder}/%p.pipe",
        "CUDA_COREDUMP_FILE": f"{folder}/%p.dump",
        "CUDA_COREDUMP_GENERATION_FLAGS": ",".join(f"skip_{part}" for part in _LEFT_OUT),
    }


def ask(folder: str, pid: int) -> bool:
    """Whether it was listening. If so, it aborts once the dump is written."""
    with suppress(OSError), open(os.open(f"{folder}/{pid}.pipe", os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
        pipe.write(b"1\n")
        return True
    return False


def running_kernels(folder: str, pid: int) -> set[str]:
    """Empty if the dump is missing or unfinished."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    names = set()
    with suppress(OSError, ELFError), Path(folder, f"{pid}.dump").open("rb") as file:
        sections: list[Any] = list(ELFFile(file).iter_sections())
        # An image belongs to a row of a table of modules, and a grid names its module and its code's address.
        images: dict[object, Any] = {
            (each["sh_link"], each["sh_info"]): each for each in sections if each["sh_type"] == _IMAGE
        }
        modules = {struct.unpack_from("Q", row)[0]: place for place, row in _rows(sections, _MODULES)}
        for address, module in {_GRID.unpack_from(row) for _, row in _rows(sections, _GRIDS)}:
            image = images.get(modules.get(module))
            table: Any = image and ELFFile(BytesIO(image.data())).get_section_by_name(".symtab")
            functions = (
                s for s in (table.iter_symbols() if table else ()) if s["st_info"]["type"] == "STT_FUNC"
            )
            names |= {demangled_kernel(each.name) for each in functions if each["st_value"] == address}
    return names


def _rows(sections: list[Any], kind: int) -> Iterator[tuple[object, bytes]]:
    for number, table in enumerate(sections):
        if table["sh_type"] == kind:
            data, size = table.data(), table["sh_entsize"]
            yield from (((number, at // size), data[at : at + size]) for at in range(0, len(data), size))
