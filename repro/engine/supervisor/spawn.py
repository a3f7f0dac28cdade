"""Starts a process for the supervisor, held at a gate until it is being traced."""

import os
import resource
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from repro.engine.channel import Request, pass_gate
from repro.engine.worker._repro_notes import Notes
from repro.machine import linux, pipes, procfs

WORKER = Path(__file__).parents[1] / "worker"


class Ends(NamedTuple):
    """The descriptors that a new process gets."""

    notes: int
    gate: int
    out: int
    err: int


def write_job(notes: Notes, request: Request, reports: str = "", **extra: Any) -> None:
    job = {"script": request.script, "args": request.args, "writable": request.limits.writable}
    notes.write("job", job | {"start": request.start, "reports": reports} | extra)


def spawn(request: Request, ends: Ends, keep: Sequence[int] = ()) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            _become(request, ends, keep)
        except BaseException as error:
            os.write(ends.err, os.fsencode(f"cannot start {request.program}: {error}\n"))
        finally:
            os._exit(127)
    return pid


def _become(request: Request, ends: Ends, keep: Sequence[int]) -> NoReturn:
    os.setsid()
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(ends.out, 1)
    os.dup2(ends.err, 2)
    _copy_inputs(ends)
    os.chdir(request.cwd)
    linux.forbid_core_file(0)
    for name, soft in request.limits.resources.items():
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        resource.setrlimit(kind, (soft, resource.getrlimit(kind)[1]))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    report_folder, _ = pass_gate(ends.gate) or ("", "")
    if request.kind == "command":
        env = (
            with_our_site(request.env) | {"REPRO_SELF_REPORTS": report_folder}
            if report_folder
            else request.env
        )
        os.execve("/bin/sh", ["sh", "-c", request.program], env)
    for descriptor in (ends.notes, *keep):
        os.set_inheritable(descriptor, True)
    # The script's name is there for `ps`.
    argv = [request.program, str(WORKER / "boot.py"), str(ends.notes), request.script]
    os.execve(request.program, argv, request.env)


def _copy_inputs(ends: Ends) -> None:
    """What the user's shell gave us to read must be whole for the next run too."""
    for descriptor in set(procfs.numbers(os.getpid(), "fd")).difference(ends):
        with suppress(OSError):
            if not (os.get_inheritable(descriptor) and pipes.is_read_only(descriptor)):
                continue
            if os.path.isfile(path := f"/proc/self/fd/{descriptor}"):
                copy = os.open(path, os.O_RDONLY)
                os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(copy, descriptor)
            elif pipes.is_read_end(descriptor) and pipes.is_abandoned(descriptor):
                copy, writer = os.pipe()
                pipes.enlarge(writer)
                if linux.copy_pipe(descriptor, writer, pipes.ROOMY) == pipes.waiting_bytes(descriptor):
                    os.dup2(copy, descriptor)


def with_our_site(env: dict[str, str]) -> dict[str, str]:
    """Every Python that gets these variables starts with `worker/site/sitecustomize.py`."""
    ours = str(WORKER / "site")
    theirs = [folder for folder in env.get("PYTHONPATH", "").split(os.pathsep) if folder != ours]
    return env | {"PYTHONPATH": os.pathsep.join([ours, *theirs * bool(env.get("PYTHONPATH"))])}
