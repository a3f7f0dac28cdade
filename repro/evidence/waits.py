"""What a thread waits on, from the system call that it sleeps in."""

import math
import os
import re
import struct
import time
from collections.abc import Collection
from typing import NamedTuple

from repro.machine import linux, procfs
from repro.model import WaitKind

_NUMBERS = {  # x86-64, aarch64
    "futex": (202, 98),
    "wait4": (61, 260),
    "waitid": (247, 95),
    "read": (0, 63),
    "readv": (19, 65),
    "recvfrom": (45, 207),
    "recvmsg": (47, 212),
    "write": (1, 64),
    "writev": (20, 66),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "poll": (7, None),
    "ppoll": (271, 73),
    "select": (23, None),
    "pselect6": (270, 72),
    "epoll_wait": (232, None),
    "epoll_pwait": (281, 22),
    "nanosleep": (35, 101),
    "clock_nanosleep": (230, 115),
    "pause": (34, None),
    "rt_sigsuspend": (130, 133),
    "rt_sigtimedwait": (128, 137),
    "ioctl": (16, 29),
    "flock": (73, 32),
    "fcntl": (72, 25),
    "accept4": (288, 242),
    "connect": (42, 203),
    "exit": (60, 93),
    "restart_syscall": (219, 128),
}
_NAMES = {str(numbers[0 if linux.X86_64 else 1]): name for name, numbers in _NUMBERS.items()}
_FUTEX_WAITS = {0, 6, 9, 11, 13}
_FUTEX_PRIVATE, _FUTEX_REALTIME = 128, 256
_TAKES_ALL = 0x100
SPIN_SAMPLE_SECONDS = 0.1


class Wait(NamedTuple):
    kind: WaitKind
    text: str
    endless: bool = False
    """Only another thread or process can end it."""
    descriptors: tuple[int, ...] = ()
    """Whoever holds the other end of one of these can end it."""
    shared_memory: str = ""
    """So can whoever maps this."""
    in_transfer: bool = False
    """In a read or write, for which a socket can have its own time limit."""
    seconds: float = math.inf
    """At most this long from now, it ends by itself."""
    fragile: bool = False
    """Holding the thread would cut the call short, with a part of its work done."""
    forgets_its_time: bool = False
    """After a stop the call fails, or starts its whole time limit again."""


def wait_of(pid: int, tid: int) -> Wait:
    state = "".join(procfs.stat(tid)[:1])
    if state in ("Z", "X", ""):
        return Wait("other", "has exited", endless=state == "Z")
    if state == "R":
        return Wait("running", "running")
    if state == "D":
        return Wait("other", "blocked in the kernel, where no signal reaches it")
    if state != "S":
        return Wait("stopped", "stopped by a signal")
    number, *words = procfs.read(pid, f"task/{tid}/syscall").split() or ["running"]
    if len(words) < 6:
        return Wait("other", "blocked")
    call, args = _NAMES.get(number, f"number {number}"), [int(word, 16) for word in words]
    call = _restarted(tid, args) if call == "restart_syscall" else call
    fragile = call in ("write", "writev", "sendto", "sendmsg", "connect") or (
        call in ("recvfrom", "recvmsg") and bool(args[3 if call == "recvfrom" else 2] & _TAKES_ALL)
    )
    forgets = call in ("epoll_wait", "epoll_pwait", "rt_sigtimedwait")
    seconds = _seconds_left(tid, call, args)
    return _interpret(tid, call, args)._replace(seconds=seconds, fragile=fragile, forgets_its_time=forgets)


def _restarted(tid: int, args: list[int]) -> str:
    """A wait that goes on after a stop has a new number, and still the arguments of the old."""
    sleeps_in = procfs.read(tid, "wchan")
    if args[0] < 16:
        return "clock_nanosleep"
    return next((call for call in ("futex", "poll", "nanosleep") if call in sleeps_in), "restart_syscall")


def _seconds_left(tid: int, call: str, args: list[int]) -> float:
    def at(address: int, unit: float = 1e-9, clock: int | None = None) -> float:
        if len(data := procfs.memory(tid, address, 16) if address else b"") < 16:
            return math.inf
        seconds, parts = struct.unpack("qq", data)
        return float(seconds + parts * unit - (0 if clock is None else time.clock_gettime(clock)))

    match call:
        case "futex":
            clock = time.CLOCK_REALTIME if args[1] & _FUTEX_REALTIME else time.CLOCK_MONOTONIC
            return at(args[3], clock=clock if args[1] & 0x7F else None)
        case "clock_nanosleep":
            return at(args[2], clock=args[0] if args[1] and args[0] < 8 else None)
        case "nanosleep" | "ppoll" | "rt_sigtimedwait" | "pselect6":
            return at(args[{"nanosleep": 0, "pselect6": 4}.get(call, 2)])
        case "select":
            return at(args[4], 1e-6)
        case "poll" | "epoll_wait" | "epoll_pwait":
            milliseconds = args[2 if call == "poll" else 3] & 0xFFFFFFFF
            return math.inf if _negative(milliseconds) else milliseconds / 1000
    return math.inf


def _call_of(tid: int) -> str | None:
    return _NAMES.get(procfs.read(tid, "syscall").partition(" ")[0])


def is_paused(tid: int) -> bool:
    return _call_of(tid) == "pause"


def read_waits(pids: Collection[int]) -> dict[int, Wait]:
    """For each thread. It must not be held yet, or all would read as stopped."""
    owners = {tid: pid for pid in pids for tid in procfs.numbers(pid, "task")}
    waits = {tid: wait_of(pid, tid) for tid, pid in owners.items()}
    if running := {tid: procfs.cpu_seconds(tid) for tid, wait in waits.items() if wait.kind == "running"}:
        time.sleep(SPIN_SAMPLE_SECONDS)
        for tid, before in running.items():
            busy = procfs.cpu_seconds(tid) > before
            waits[tid] = Wait("spinning", "spinning") if busy else wait_of(owners[tid], tid)
    return waits


def leaves_alone(tid: int) -> bool:
    """Whether a thread at its exit stop ends only itself, as in `pthread_exit`."""
    return _call_of(tid) == "exit"


def _interpret(tid: int, call: str, args: list[int]) -> Wait:
    match call:
        case "futex":
            return _futex(tid, address=args[0], operation=args[1], timed=args[3] != 0)
        case "wait4" | "waitid":
            return Wait("child", "blocked until a child process ends", endless=True)
        case "read" | "readv" | "recvfrom" | "recvmsg":
            return _transfer("reading", tid, args[0])
        case "write" | "writev" | "sendto" | "sendmsg":
            return _transfer("writing", tid, args[0])
        case "poll" | "ppoll":
            entries = procfs.memory(tid, args[0], 8 * min(args[1], 4096))
            watched = [fd for fd, _ in struct.iter_unpack("ii", entries) if fd >= 0]
            return _poll(tid, watched, timed=not _negative(args[2]) if call == "poll" else args[2] != 0)
        case "select" | "pselect6":
            sets = [int.from_bytes(procfs.memory(tid, at, (args[0] + 7) // 8), "little") for at in args[1:4]]
            watched = [fd for fd in range(args[0]) if any(bits >> fd & 1 for bits in sets)]
            return _poll(tid, watched, timed=args[4] != 0)
        case "epoll_wait" | "epoll_pwait":
            listed = re.findall(r"^tfd:\s*(\d+)", procfs.read(tid, f"fdinfo/{args[0]}"), re.MULTILINE)
            return _poll(tid, list(map(int, listed)), timed=not _negative(args[3]))
        case "flock" | "fcntl":
            return Wait("file_lock", f"blocked on a file lock on {_name(tid, args[0])}", endless=True)
        case "ioctl":
            return Wait("other", f"blocked in a request to {_name(tid, args[0])}")
        case "nanosleep" | "clock_nanosleep":
            return Wait("sleep", "sleeping")
        case "pause" | "rt_sigsuspend" | "rt_sigtimedwait":
            return Wait("signal", "blocked until a signal comes")
    return Wait("other", f"blocked in system call {call}")


def _negative(value: int) -> bool:
    return bool(value & 1 << 31)


def _name(tid: int, descriptor: int) -> str:
    target = procfs.link(tid, f"fd/{descriptor}")
    kind = target.partition(":")[0]
    return f"a {kind}" if kind in ("pipe", "socket") else target


def _transfer(verb: str, tid: int, descriptor: int) -> Wait:
    text = f"blocked {verb} {_name(tid, descriptor)}"
    return Wait("descriptor", text, True, (descriptor,), in_transfer=True)


def _poll(tid: int, watched: list[int], *, timed: bool) -> Wait:
    if not watched:
        return Wait("sleep", "sleeping")
    names = ", ".join(sorted({_name(tid, descriptor) for descriptor in watched})[:3])
    text = f"blocked polling {names}" + ", with a time limit" * timed
    return Wait("descriptor", text, not timed, tuple(watched))


def _futex(tid: int, address: int, operation: int, timed: bool) -> Wait:
    if operation & 0x7F not in _FUTEX_WAITS:
        return Wait("running", "running")
    if timed and _in_interpreter_data(tid, address):
        return Wait("gil", "blocked on the GIL", endless=True)
    if timed:
        return Wait("lock", "blocked on a lock, with a time limit")
    inode, path = ("", "") if operation & _FUTEX_PRIVATE else _shared_mapping(tid, address)
    if inode and _has_public_name(inode, path):
        return Wait("lock", "blocked on a lock in shared memory")
    return Wait("lock", "blocked on a lock", endless=True, shared_memory=inode)


def _shared_mapping(tid: int, address: int) -> tuple[str, str]:
    """The device and inode, as `maps` gives them, and the path."""
    for line in procfs.read(tid, "maps").splitlines():
        span, access, _, device, inode, *name = line.split(maxsplit=5)
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end and "s" in access:
            return f" {device} {inode} ", "".join(name)
    return "", ""


def _has_public_name(inode: str, path: str) -> bool:
    """Whether any program could still map this memory."""
    if not re.fullmatch(r"/dev/shm/sem\.[^/]*", path):
        return not path.startswith(("/dev/zero", "[anon"))
    # sem_open maps a temporary name, so look for the inode. multiprocessing's names are private.
    links = [entry.name for entry in os.scandir("/dev/shm") if entry.inode() == int(inode.split()[1])]
    return any(not name.startswith("sem.mp-") for name in links)


def _in_interpreter_data(tid: int, address: int) -> bool:
    """The GIL's condition variable is static data; a script's locks are on the heap."""
    pattern = r"^(\w+)-\S+ \S+ 0+ .*/(?:lib)?python[\d.]*[a-z]?(?:\.so[\d.]*)?$"
    for start in re.findall(pattern, procfs.read(tid, "maps"), re.MULTILINE):
        base = int(start, 16)
        image = procfs.memory(tid, base, 4096)
        if image.startswith(b"\x7fELF"):
            offset, count = struct.unpack_from("32xQ16xH", image)
            segments = struct.iter_unpack("I12xQ16xQ8x", image[offset : offset + 56 * count])
            loaded = [(at, at + size) for kind, at, size in segments if kind == 1]
            if base <= address < base + max(loaded)[1] - min(loaded)[0]:
                return True
    return False
