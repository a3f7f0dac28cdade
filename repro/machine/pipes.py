"""Looks into pipes without taking anything out."""

import fcntl
import os
import select
import stat
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from repro.machine import procfs

ROOMY = 1 << 20


def enlarge(pipe: int) -> None:
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, ROOMY)


def waiting_bytes(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def is_read_end(descriptor: int) -> bool:
    return stat.S_ISFIFO(os.fstat(descriptor).st_mode) and is_read_only(descriptor)


def is_read_only(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def is_abandoned(pipe: int, wait: float = 0) -> bool:
    """Whether nobody holds its other end."""
    poller = select.poll()
    poller.register(pipe, 0)
    return bool(poller.poll(wait * 1000))


@contextmanager
def output_pipe(pid: int, descriptor: int) -> Iterator[int | None]:
    """A writing end of the pipe that a process has there, if it is one."""
    path, pipe = f"/proc/{pid}/fd/{descriptor}", None
    with suppress(OSError):
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK) if os.readlink(path).startswith("pipe:") else None
    try:
        yield pipe
    finally:
        if pipe is not None:
            os.close(pipe)


def writers_without_a_reader(pid: int) -> Iterator[int]:
    """This process, if nobody reads its output any more, and those above it that write to the same pipe."""
    for descriptor in (1, 2):
        with output_pipe(pid, descriptor) as pipe:
            name = procfs.link(pid, f"fd/{descriptor}") if pipe is not None and is_abandoned(pipe) else None
        writer = pid
        while name in (procfs.link(writer, "fd/1"), procfs.link(writer, "fd/2")):
            yield writer
            writer = procfs.parent_of(writer)
