"""Finds the drivers' libraries as their loaders would, without loading them."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from repro.machine.files import read
from repro.model import Api, DriverFile

_LIBRARIES: dict[str, Api] = {
    "libcuda.so.1": "CUDA",
    "libze_loader.so.1": "Level Zero",
    "libze_intel_gpu.so.1": "Level Zero",
    "libze_intel_gpu_legacy1.so.1": "Level Zero",
    # Intel's kernel compiler is upgraded apart from the driver that calls it.
    "libigc.so.1": "Level Zero",
    "libigc.so.2": "Level Zero",
}
_ELF_32, _ELF_64 = b"\x7fELF\x01", b"\x7fELF\x02"


def read_driver_files(environ: Mapping[str, str] = os.environ) -> tuple[DriverFile, ...]:
    found = [file for name, api in _LIBRARIES.items() if (file := _driver_file(api, name, environ)).path]
    # A driver for 32-bit programs is registered in the same folder.
    libraries = (
        library
        for library in _opencl_libraries(environ)
        if find_library(library, environ) or not find_library(library, environ, _ELF_32)
    )
    found += (_driver_file("OpenCL", library, environ) for library in libraries)
    return tuple(dict.fromkeys(found))


def find_intel_drivers(environ: Mapping[str, str]) -> list[str]:
    """For Level Zero."""
    return list(filter(None, (find_library(name, environ) for name in _LIBRARIES if "intel_gpu" in name)))


def find_library(name: str, environ: Mapping[str, str], kind: bytes = _ELF_64) -> str:
    return next((path for path in _candidates(name, environ) if _starts_with(path, kind)), "")


def _opencl_libraries(environ: Mapping[str, str]) -> list[str]:
    """The registered OpenCL drivers, by the rules of ocl-icd, then those that Khronos's loader adds."""
    default = Path(environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    chosen = environ.get("OCL_ICD_VENDORS") or str(default)
    if os.path.isdir(chosen) or chosen == str(default):
        libraries = [read(file) for file in sorted(Path(chosen).glob("*.icd"))]
    elif chosen.endswith(".icd"):
        libraries = [read(default / chosen) or read(Path(chosen))]
    else:
        libraries = [chosen]
    libraries += environ.get("OCL_ICD_FILENAMES", "").split(":")
    return list(dict.fromkeys(library.splitlines()[0] for library in libraries if library))


def _driver_file(api: Api, library: str, environ: Mapping[str, str]) -> DriverFile:
    found = find_library(library, environ)
    path = Path(os.path.realpath(found) if found else library)
    name, _, version = path.name.partition(".so")
    if not found:
        return DriverFile(api=api, name=name, version="missing", path="", size=0, registered_as=library)
    return DriverFile(
        api=api, name=name, version=version.lstrip("."), path=str(path), size=path.stat().st_size
    )


def _candidates(library: str, environ: Mapping[str, str]) -> Iterator[str]:
    if "/" in library:
        yield library
        return
    for folder in environ.get("LD_LIBRARY_PATH", "").split(":"):
        if folder:
            yield f"{folder}/{library}"
    yield from (path for path in _linker_cache() if path.endswith(f"/{library}"))
    for folder in (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib"):
        yield f"{folder}/{library}"


@cache
def _linker_cache() -> list[str]:
    return re.findall(r"\0(/[^\0]+)", read(Path("/etc/ld.so.cache")))


def _starts_with(path: str, start: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(start)) == start
    except OSError:
        return False
