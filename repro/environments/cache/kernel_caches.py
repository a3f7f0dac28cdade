"""Keeps compiled kernels apart per environment and driver: a shared cache has caused and hidden failures."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from repro.digest import digest
from repro.machine.driver_files import read_driver_files
from repro.model import Case
from repro.scratch import held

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


def with_kernel_caches(case: Case, root: Path, identity: str) -> Case:
    """The variables that the case sets itself stay as they are."""
    folder = root / "kernels" / f"{identity}-{digest(read_driver_files(case.workload.variables()))}"
    ours = {name: str(folder / part) for name, part in VARIABLES.items()}
    return case.with_env(ours | case.workload.env)


@contextmanager
def kernel_caches_held(case: Case) -> Iterator[bool]:
    """Makes its folders, and keeps them from being pruned. Says whether it has any."""
    env = case.workload.env
    ours = [Path(env[name] or "") for name in env.keys() - without_kernel_caches(env).keys()]
    with ExitStack() as stack:
        # A read-only home must not stop a run; the libraries cannot write their own caches there either.
        with suppress(OSError):
            for folder in {path.parent for path in ours}:
                stack.enter_context(held(folder))
                os.utime(folder)
            for path in ours:
                path.mkdir(exist_ok=True)
        yield bool(ours)


def without_kernel_caches(env: Mapping[str, str | None]) -> dict[str, str | None]:
    """For a command that is shown to a person."""
    return {
        n: value for n, value in env.items() if not (n in VARIABLES and "/repro-v1/kernels/" in (value or ""))
    }
