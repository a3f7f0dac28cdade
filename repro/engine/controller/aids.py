"""Builds the library in `worker/aids`, and the variables that load it into a case."""

import glob
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from repro.errors import ReproError
from repro.evidence.heap import AIDS
from repro.machine.driver_files import find_intel_drivers
from repro.scratch import scratch_folder

SOURCES = Path(__file__).parents[1] / "worker" / "aids"
# Without -fno-builtin a compiler may turn our allocator's own code into calls of it.
_OPTIONS = ("-O2", "-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-builtin", "-pthread")
# These need no library: CUDA's driver, and SYCL's older and newer adapters, wait for each launch.
_SYNCHRONOUS = {"CUDA_LAUNCH_BLOCKING": "1", "ZE_SERIALIZE": "2", "UR_L0_SERIALIZE": "2"}
_ALLOCATOR = re.compile(r"lib(je|tc|mi|tbb)malloc[^/]*$")


class Aids(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._built: dict[tuple[str, ...], str] = {}

    def close(self) -> None:
        super().close()
        self._built.clear()

    def variables(self, env: Mapping[str, str], python: str) -> tuple[dict[str, str], str]:
        """And what is missing from them, if anything."""
        try:
            return _SYNCHRONOUS | self._loading(env, python), ""
        except ReproError as error:
            return _SYNCHRONOUS, f"--locate could not guard the heap or name GPU kernels: {error}"

    def _loading(self, env: Mapping[str, str], python: str) -> dict[str, str]:
        library = self._build(("sites.c", "heap.c", "calls.c", "cuda.c", "opencl.c"))
        if "asan" in env.get("LD_PRELOAD", ""):
            raise ReproError("AddressSanitizer is preloaded, and does not work beside another allocator")
        # Another allocator would keep C++'s `new` for itself.
        preloaded = [
            name for name in re.split("[: ]", env.get("LD_PRELOAD", "")) if not _ALLOCATOR.search(name)
        ]
        loading = {
            "LD_PRELOAD": ":".join(filter(None, [library, *preloaded])),
            "OPENCL_LAYERS": ":".join(filter(None, [library, env.get("OPENCL_LAYERS")])),
            "CUDA_INJECTION64_PATH": library,
            "REPRO_AIDS": library,
        }
        if cupti := _find_cupti(env, python):
            loading["REPRO_CUPTI"] = cupti
        if drivers := find_intel_drivers(env):
            wrapped = (self._build(("level_zero.c",), library, os.path.abspath(each)) for each in drivers)
            loading["ZE_ENABLE_ALT_DRIVERS"] = ",".join(wrapped)
            # A newer loader would call the driver directly.
            loading["ZE_ENABLE_LOADER_DRIVER_DDI_PATH"] = "0"
        return loading

    def _build(self, sources: tuple[str, ...], *libraries: str) -> str:
        if (key := (*sources, *libraries)) in self._built:
            return self._built[key]
        compilers = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
        compiler = next((words for words in compilers if words and shutil.which(words[0])), None)
        if compiler is None:
            raise ReproError(
                "it needs a C compiler, and there is no cc, gcc or clang; install one, or set CC"
            )
        folder = self.enter_context(scratch_folder())
        if os.statvfs(folder).f_flag & os.ST_NOEXEC or set(str(folder)) & set(" :,"):
            raise ReproError(
                f"no library can be preloaded from {folder.parent}; set TMPDIR to another folder"
            )
        target = f"{folder}{AIDS}{'_driver' * bool(libraries)}.so"
        files = [str(SOURCES / source) for source in sources]
        command = [*compiler, *_OPTIONS, *files, "-o", target, "-Wl,--no-as-needed", *libraries, "-ldl"]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            said = done.stderr.splitlines()
            raise ReproError(
                f"{compiler[0]} failed: {next((s for s in said if 'error' in s), ' '.join(said))}"
            )
        self._built[key] = target
        return target


def _find_cupti(env: Mapping[str, str], python: str) -> str:
    """In the environment's wheels or conda packages, or else in the toolkit."""
    prefix, toolkit = Path(python).parents[1], env.get("CUDA_HOME") or "/usr/local/cuda"
    folders = [
        *(
            f"{glob.escape(str(prefix))}/{inside}"
            for inside in ("lib/python*/*-packages/nvidia/*/lib", "lib")
        ),
        *(f"{glob.escape(toolkit)}/{inside}" for inside in ("lib64", "extras/CUPTI/lib64")),
    ]
    return next((found for folder in folders for found in glob.glob(f"{folder}/libcupti.so*")), "")
