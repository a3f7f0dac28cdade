"""The runtimes that a process has mapped, with their versions."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from repro.model import Library

_RUNTIMES = {
    "OpenMP": r"lib(gomp|iomp5|omp)\b",
    "MKL": r"libmkl_",
    "oneDNN": r"lib(dnnl|mkldnn)\b",
    "SYCL": r"lib(sycl|ur_loader|ur_adapter|pi_level_zero|pi_opencl)",
    "Level Zero": r"libze_",
    "OpenCL": r"lib(OpenCL|pocl|igdrcl|intelocl|nvidia-opencl|amdocl\d*)\b",
    "CUDA": r"lib(cuda|cudart|cublas|cudnn|nccl)\b",
}
# What these libraries link statically, by their build's defaults on x86-64.
_LINKED_IN = {"libtorch_cpu.so": ("oneDNN", "MKL"), "libintel-ext-pt-cpu.so": ("oneDNN",)}
_NAMES = "|".join([*_RUNTIMES.values(), *map(re.escape, _LINKED_IN)])
_ANY = re.compile(_NAMES)
# One process needs at most one library from each of these families.
_ONE_OF = re.compile(
    r"lib(?:(gomp|iomp5|omp)|mkl_core|dnnl|sycl|ze_loader|ze_intel_gpu|pocl|cudart)(?=[.-][\da-f]*[.-]?s?o)"
)


def mapped_libraries(maps: str) -> list[Library]:
    paths = {line[line.index("/") :] for line in maps.splitlines() if " r-x" in line and "/lib" in line}
    return libraries_among(paths)


def libraries_among(paths: Iterable[str]) -> list[Library]:
    return [library for path in sorted(set(paths)) for library in _identify(path.removesuffix(" (deleted)"))]


@lru_cache(maxsize=4096)
def _identify(path: str) -> tuple[Library, ...]:
    name = os.path.basename(path)
    if not _ANY.match(name):
        return ()
    if name in _LINKED_IN:
        return tuple(
            Library(runtime, path, f"built into {_owner(path) or name}") for runtime in _LINKED_IN[name]
        )
    runtime = next(runtime for runtime, pattern in _RUNTIMES.items() if re.match(pattern, name))
    number, owner = name.partition(".so.")[2], _owner(path)
    return (
        Library(runtime, path, ", ".join(filter(None, [number, owner and f"from {owner}"])) or "unknown"),
    )


def _owner(path: str) -> str:
    """The wheel that installed a file, as "name version"."""
    site, found, inside = path.rpartition("-packages/")
    if not found:
        return ""
    stem = re.split(r"[./]", inside)[0].lower()
    for info in Path(f"{site}-packages").glob("*.dist-info"):
        record = info / "RECORD"
        alike = info.name.lower().startswith(stem) and record.exists()
        if alike and os.fsencode(inside) in record.read_bytes():
            return info.stem.replace("-", " ", 1)
    return ""


def clashes(libraries: list[Library]) -> Iterator[str]:
    """A line for each runtime of which one process has two copies."""
    families: dict[str, list[Library]] = {}
    for library in libraries:
        found = _ONE_OF.match(os.path.basename(library.path))
        # Every stock torchvision brings a private CUDA runtime, to no harm.
        if found and "/torchvision.libs/" not in library.path:
            families.setdefault("OpenMP" if found[1] else found[0], []).append(library)
    for copies in families.values():
        if len(copies) > 1:
            paths = ", ".join(copy.path for copy in copies)
            yield f"{len(copies)} copies of {copies[0].runtime} are loaded: {paths}"
