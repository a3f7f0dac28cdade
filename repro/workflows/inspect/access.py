"""Whether we may read a process, and what to run if not."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from repro.machine import procfs
from repro.machine.files import read

_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


def how_to_read(pid: int, asked: Sequence[int]) -> str:
    again = shlex.join([sys.executable, "-m", "repro", "inspect", *map(str, asked)])
    owner, scope = procfs.status(pid).get("Uid", "0").split()[0], read(_YAMA)
    if scope == "3":
        return "this machine forbids ptrace until it is rebooted; start the job with `repro run`"
    if os.geteuid() == 0:
        return "this container lacks the right; start it with --cap-add SYS_PTRACE, or inspect from its host"
    if owner != str(os.geteuid()):
        return f"it belongs to another user; run: sudo {again}"
    lasting = ", or allow it once for all: sudo sysctl kernel.yama.ptrace_scope=0" * (scope in ("1", "2"))
    return f"run: sudo {again}{lasting}"


def why_not_held(pid: int, asked: Sequence[int]) -> str:
    if (tracer := procfs.status(pid).get("TracerPid", "0")) != "0":
        return f"pid {tracer} traces it already; if that is `repro run`'s supervisor, send SIGUSR1 to `repro`"
    if procfs.status(os.getpid()).get("Seccomp") == "2":
        return how_to_read(pid, asked)
    return "a thread is blocked in the kernel, or in a call that holding it would disturb"
