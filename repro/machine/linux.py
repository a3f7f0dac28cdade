"""The system calls that Python does not wrap."""

import ctypes
import errno
import os
import resource
import signal
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

X86_64 = os.uname().machine == "x86_64"
EXIT_GROUP = 231 if X86_64 else 94
WAIT_ALL = 0x40000000

CONT, GETEVENTMSG, GETSIGINFO, SEIZE, INTERRUPT, LISTEN = 7, 0x4201, 0x4202, 0x4206, 0x4207, 0x4208
GETREGS, SETREGS = 12, 13
RESULT, THIRD, SECOND, FIRST, CALL, PC, SP = 10, 12, 13, 14, 15, 16, 19
"""Places among the registers: a result, three arguments, a system call's number, and the two pointers."""
_ERESTARTNOHAND, _MINUS = 514, 1 << 64
EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT, EVENT_STOP = 1, 2, 3, 4, 6, 128
_FOLLOWED = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT)
_EXITKILL = 1 << 20
SEIZE_OPTIONS = _EXITKILL | sum(1 << event for event in _FOLLOWED)

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_PTRACER = 1, 36, 0x59616D61

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def ptrace(request: int, tid: int, data: int = 0) -> bool:
    """False when it is denied, or the thread is gone: any thread can be killed at any moment."""
    return bool(_libc.ptrace(request, tid, None, data) == 0)


def _fetch(request: int, tid: int, size: int) -> bytes | None:
    buffer = ctypes.create_string_buffer(size)
    return buffer.raw if ptrace(request, tid, ctypes.addressof(buffer)) else None


def event_message(tid: int) -> int | None:
    data = _fetch(GETEVENTMSG, tid, 8)
    return None if data is None else int.from_bytes(data, "little")


class Origin(NamedTuple):
    address: int | None = None
    """Of a fault."""
    sender: int | None = None
    """0 for a process outside our namespace."""


def signal_origin(tid: int) -> Origin:
    """Of the signal that a thread has stopped for."""
    if (data := _fetch(GETSIGINFO, tid, 128)) is None:
        return Origin()
    code, detail = struct.unpack_from("8xi4xQ", data)
    return Origin(sender=detail & 0xFFFFFFFF) if code <= 0 else Origin(detail if code < 0x80 else None)


def registers(tid: int) -> list[int]:
    """Of a held thread, on x86-64."""
    data = _fetch(GETREGS, tid, 27 * 8) if X86_64 else None
    return memoryview(data or b"").cast("Q").tolist()


def set_registers(tid: int, values: list[int]) -> bool:
    buffer = (ctypes.c_ulong * len(values))(*values)
    return ptrace(SETREGS, tid, ctypes.addressof(buffer))


def restart_broken_call(tid: int) -> None:
    """A few calls, such as `epoll_wait`, fail with EINTR when their thread is held. This has one go on."""
    values = registers(tid)
    if values and values[RESULT] == _MINUS - errno.EINTR and values[CALL] != _MINUS - 1:
        values[RESULT] = _MINUS - _ERESTARTNOHAND
        set_registers(tid, values)


def divert(tid: int, function: int, then: int, first: int, second: int) -> int | None:
    """Has a held thread leave its work for good, to call a function that returns an object, `then` another.

    Returns the address that the object will have.
    """
    if not (values := registers(tid)):
        return None
    returned = (values[SP] - 4096) & ~15
    stack = struct.pack("9Q", *[then] * 9) + bytes(64)
    with suppress(OSError), open(f"/proc/{tid}/mem", "wb", buffering=0) as memory:
        os.pwrite(memory.fileno(), stack, returned - 72)
        values[FIRST], values[SECOND], values[THIRD] = returned, first, second
        values[CALL], values[PC], values[SP] = _MINUS - 1, function, returned - 72
        return returned if set_registers(tid, values) else None
    return None


def copy_pipe(source: int, target: int, size: int) -> int:
    """Without taking anything out of the source."""
    return int(_libc.tee(source, target, ctypes.c_size_t(size), os.SPLICE_F_NONBLOCK))


def prctl(option: int, value: int) -> None:
    _libc.prctl(option, value, 0, 0, 0)


def signal_thread(pid: int, tid: int, number: int) -> None:
    _libc.syscall(234 if X86_64 else 131, pid, tid, number)


def copy_descriptor(pid: int, descriptor: int) -> int:
    """Needs Linux 5.6, and the right to trace."""
    process = _libc.syscall(_PIDFD_OPEN, pid, 0)
    copy: int = _libc.syscall(_PIDFD_GETFD, process, descriptor, 0)
    if process >= 0:
        os.close(process)
    if copy < 0:
        raise OSError(ctypes.get_errno(), "pidfd_getfd")
    return copy


@cache
def _cores_are_piped() -> bool:
    return Path("/proc/sys/kernel/core_pattern").read_bytes().startswith(b"|")


def forbid_core_file(pid: int) -> None:
    """A core_pattern that pipes ignores a limit of 0, but stops at 1."""
    with suppress(OSError):
        hard = resource.prlimit(pid, resource.RLIMIT_CORE)[1]
        resource.prlimit(pid, resource.RLIMIT_CORE, (int(_cores_are_piped() and hard != 0), hard))


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


class Received(NamedTuple):
    number: int
    code: int
    pid: int
    status: int


class SignalQueue:
    """Blocks signals and delivers them through a descriptor, with their details."""

    def __init__(self, numbers: Iterable[int]) -> None:
        numbers = list(numbers)
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        mask = sum(1 << (number - 1) for number in numbers).to_bytes(128, "little")
        self.descriptor: int = _libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC)

    def drain(self) -> Iterator[Received]:
        try:
            data = os.read(self.descriptor, 128 * 16)
        except BlockingIOError:
            return
        yield from map(Received._make, struct.iter_unpack("I4xiI24xi84x", data))
