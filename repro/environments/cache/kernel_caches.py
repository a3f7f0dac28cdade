"""Keeps compiled kernels apart per environment and driver: a shared cache has caused and hidden failures."""

import os
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from repro.digest import digest
from repro.machine.driver_files import read_driver_files
from repro.model.case import Case

VARIABLES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "PYTORCH_KERNEL_CACHE_PATH": "jiterator",
    "SYCL_CACHE_DIR": "sycl",
    "NEO_CACHE_DIR": "neo",
    "POCL_CACHE_DIR": "pocl",
    "CUDA_CACHE_PATH": "cuda",
}


def interpreter_identity(python: str) -> str:
    """Changes when a package is installed or removed there, without starting the interpreter."""
    path = Path(os.path.abspath(python))
    installed = sorted(info.name for info in path.parent.parent.glob("lib/python3*/site-packages/*-info"))
    return digest(str(path), installed)


def case_environ(case: Case) -> dict[str, str]:
    return {name: value for name, value in (os.environ | case.env).items() if value is not None}


def with_kernel_caches(case: Case, root: Path, identity: str, *, keep: Collection[str] = ()) -> Case:
    """The variables in `keep`, and those that the case sets, stay as they are."""
    folder = root / "kernels" / f"{identity}-{digest(read_driver_files(case_environ(case)))}"
    ours = {name: str(folder / part) for name, part in VARIABLES.items() if name not in keep}
    try:
        for path in ours.values():
            os.makedirs(path, exist_ok=True)
        os.utime(folder)
    except OSError:
        # A read-only home must not stop a run; the libraries cannot write their own caches there either.
        return case
    writable = case.writable and (*case.writable, str(folder))
    return replace(case, env={**ours, **case.env}, writable=writable)


def without_kernel_caches(case: Case) -> Case:
    """For a command that is shown to a person."""
    ours = {name for name in VARIABLES if "/repro-v1/kernels/" in (case.env.get(name) or "")}
    return replace(case, env={name: value for name, value in case.env.items() if name not in ours})
