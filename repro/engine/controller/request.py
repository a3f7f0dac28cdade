"""What the supervisor is told of a case."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import replace

from repro.engine.channel import Request
from repro.errors import ReproError, working_folder
from repro.evidence.ranks import ranks_in
from repro.machine.driver_files import find_intel_drivers, find_library
from repro.model import Command, Limits, Module, Notebook, PytestTest, Script, Workload
from repro.model.imports import own_code
from repro.model.notebook import read_cells

Fork = bool | Literal["auto"]
"""`auto` forks only where there is an import to save."""
# These would not be there under plain `python`, and one changes with every item.
_SET_BY_PYTEST = re.compile(r"PYTEST_(CURRENT_TEST|VERSION|XDIST_(WORKER|TESTRUNUID))")
# In a command's place: after a separator, assignments and wrappers.
_RUNS_A_DEBUGGER = re.compile(
    r"(^|[;&|(\n])\s*((\w+=\S*|exec|env|time|nice|timeout \S+)\s+)*(\S*/)?"
    r"(gdb|lldb|cuda-gdb|gdb-oneapi|strace|ltrace|rr|py-spy|pystack|sudo)\s"
)
# These turn on PyTorch's Flight Recorder, which older releases leave off.
_RECORDER = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_DISTRIBUTED = re.compile(
    r"\b(torch\.distributed|init_process_group|torchrun|accelerate launch|deepspeed|mpirun|mpiexec|srun)\b"
)


def may_trace(env: dict[str, str], command: str = "") -> bool:
    """A process has only one tracer. Debuggers and LeakSanitizer need to be it, and sudo refuses any."""
    sanitized = any(name in env.get("LD_PRELOAD", "") for name in ("asan", "lsan"))
    return env.get("REPRO_PTRACE") != "0" and not sanitized and not _RUNS_A_DEBUGGER.search(command)


def needs_self_report(*paths: str) -> bool:
    """pystack cannot read the frames of a file whose path is not ASCII."""
    return not all((path + os.path.realpath(path)).isascii() for path in paths)


def could_use_a_gpu(env: Mapping[str, str]) -> bool:
    """Through a driver that can be asked about its faults."""
    return bool(find_library("libcuda.so.1", env) or find_intel_drivers(env))


def _is_distributed(workload: Workload, source: str | None) -> bool:
    """A script's neighbours are not read: that would cost every short case its time."""
    text = source if isinstance(workload, Script) else own_code(workload)
    return bool(_DISTRIBUTED.search(text or ""))


def request_for(workload: Workload, limits: Limits, python: str, *, fork: Fork) -> Request:
    env = {n: v for n, v in workload.variables().items() if n in workload.env or not _SET_BY_PYTEST.match(n)}
    # Or a Python that prints steadily would look silent, and lose its last words in a crash.
    env["PYTHONUNBUFFERED"] = env.get("PYTHONUNBUFFERED", "").strip("0") or "1"
    source = workload.source()
    if not env.keys() & _RECORDER and (ranks_in(env) or _is_distributed(workload, source)):
        env[_RECORDER[0]] = "2000"
    cwd = os.path.normpath(os.path.join(working_folder(), workload.cwd or "."))
    if not os.path.isdir(cwd):
        raise ReproError(f"the working folder {cwd} does not exist")
    request = Request(kind="script", limits=limits, program=python, args=workload.args, env=env, cwd=cwd)
    request.wants_mailbox = could_use_a_gpu(env)
    if limits.writable is not None and not isinstance(workload, Script):
        raise ReproError("only a script's writes can be confined")
    if isinstance(workload, Command):
        line = workload.line
        trace, self_report = may_trace(env, line), needs_self_report(python, line, cwd)
        return replace(request, kind="command", program=line, trace=trace, self_report=self_report)
    request.script, request.start = _start(workload)
    request.trace = may_trace(env)
    request.self_report = needs_self_report(python, os.path.join(cwd, request.script))
    if fork and isinstance(workload, Script):
        from repro.engine.controller.preload import preloadable

        preload = preloadable(source or "", workload.args, workload.import_folders())
        request.preload = preload if preload or fork is True else None
    return request


def _start(workload: Workload) -> tuple[str, tuple[Any, ...]]:
    match workload:
        case Module(name):
            return str(workload.script or name), ("module", name)
        case PytestTest():
            return os.path.abspath(workload.script), ("tests", workload.id)
        case Notebook():
            cells = read_cells(workload.script)
            code = [(cell.number, cell.code, cell.may_raise, cell.installs) for cell in cells]
            return os.path.abspath(workload.script), ("notebook", code)
        case Script(path):
            return path, ("script",)
    raise TypeError(workload)
