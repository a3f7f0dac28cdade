"""Whether a process has an alarm pending, which /proc does not show."""

import os
import signal

from repro.engine.supervisor.tracer import Tracer
from repro.machine import linux, procfs

RAX, RSI, RDI, ORIG_RAX, RIP, RSP = 10, 13, 14, 15, 16, 19
GETITIMER = 36
SYSCALL_INSTRUCTION = b"\x0f\x05"
SYSCALL_STOP = (signal.SIGTRAP | 0x80) << 8 | 0x7F


def may_ring(pid: int, tracer: Tracer) -> bool:
    """The process must be frozen if it is traced. When in doubt, True."""
    if procfs.read(pid, "timers"):
        return True
    tid = next((tid for tid, owner in tracer.threads.items() if owner == pid), None)
    if tid is None or not linux.X86_64:
        return procfs.has_signal(procfs.status(pid), "SigCgt", signal.SIGALRM)
    return not tracer.is_merely_frozen(tid) or _ask(tid, tracer) != bytes(16)


def _ask(tid: int, tracer: Tracer) -> bytes:
    """Has a thread that we interrupted in a system call make one more, and returns the time left."""
    saved = linux.registers(tid)
    if not saved or saved[ORIG_RAX] < 0 or procfs.memory(tid, saved[RIP] - 2, 2) != SYSCALL_INSTRUCTION:
        return b""
    answer = saved[RSP] - 256  # below the red zone
    call = dict(enumerate(saved)) | {RAX: GETITIMER, RDI: signal.ITIMER_REAL, RSI: answer}
    linux.set_registers(tid, list((call | {ORIG_RAX: -1, RIP: saved[RIP] - 2}).values()))
    status = _resume(tid, linux.SYSCALL)
    if status == SYSCALL_STOP:
        status = _resume(tid, linux.SYSCALL)
    after = linux.registers(tid)
    linux.set_registers(tid, saved)
    left = b""
    if status == SYSCALL_STOP:
        left = procfs.memory(tid, answer + 16, 16) if after and after[RAX] == 0 else b""
        # The kernel restarts the interrupted call only on its way out of a signal stop.
        linux.ptrace(linux.INTERRUPT, tid)
        status = _resume(tid, linux.CONT)
    tracer.hold_again(tid, status)
    return left


def _resume(tid: int, request: int) -> int:
    linux.ptrace(request, tid)
    return os.waitpid(tid, linux.WAIT_ALL)[1]
