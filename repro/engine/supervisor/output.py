"""Keeps the head and tail of a case's output, however much there is."""

import os
import re
import time
from contextlib import suppress

from repro.engine.channel import Channel, Output
from repro.machine import procfs
from repro.machine.pipes import output_pipe, waiting_bytes

ECHO_BACKLOG = 2 << 20
HEAD = TAIL = 256 << 10
STREAM_TAIL = 16 << 10
FORWARD_SECONDS = 0.1


def _whole_words(cut: bytes) -> bytes:
    """Without the broken line, or else word, at its start: a part of a secret could not be recognised."""
    return re.sub(rb"\A(?:[^\n]{0,1000}\n|\S{0,1000}\s)", b"", cut)


def _tail_text(tail: bytes) -> str:
    return (_whole_words(tail) if len(tail) == STREAM_TAIL else tail).decode(errors="replace")


class OutputLog:
    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0
        self._stream_tails = {0: b"", 1: b"", 2: b""}

    def add(self, descriptor: int, data: bytes) -> None:
        self._size += len(data)
        for each in (0, descriptor):
            self._stream_tails[each] = (self._stream_tails[each] + data[-STREAM_TAIL:])[-STREAM_TAIL:]
        room = HEAD - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[max(room, len(data) - TAIL) :])[-TAIL:]

    def text(self) -> str:
        dropped = self._size - len(self._head) - len(self._tail)
        head, tail = self._head, self._tail
        if dropped:
            head, tail = _whole_words(head[::-1])[::-1], _whole_words(tail)
        dropped = self._size - len(head) - len(tail)
        gap = f"\n[{dropped:,} bytes left out]\n".encode() if dropped else b""
        return (head + gap + tail).decode(errors="replace")

    def stream_tail(self, descriptor: int) -> str:
        """0 stands for both."""
        return _tail_text(self._stream_tails[descriptor])


class Pipes:
    """Reads a case's streams into a log, and on to the controller if it shows them."""

    def __init__(self, pipes: dict[int, int], echo: Channel | None) -> None:
        self.log = OutputLog()
        self._pipes = pipes
        self._echo = echo
        self._unshown = 0

    def read(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, 1 << 20)
        except BlockingIOError:
            return False
        if data:
            self.take(self._pipes[pipe], data)
        else:
            del self._pipes[pipe]
        return bool(data)

    def take(self, descriptor: int, data: bytes) -> None:
        self.log.add(descriptor, data)
        if self._echo and data:
            # A slow terminal must not slow the case: that could turn a pass into a timeout.
            if len(self._echo.backlog) > ECHO_BACKLOG:
                self._unshown += len(data)
            else:
                self._report_unshown()
                self._echo.send(Output(descriptor, data))

    def last_words(self, pid: int, below_a_shell: bool) -> str:
        """The end of what a dying process's standard error leads to, before others add to it."""
        if os.path.isfile(path := f"/proc/{pid}/fd/2"):
            with suppress(OSError), open(path, "rb") as file:
                file.seek(max(procfs.file_size(pid, "fd/2") - STREAM_TAIL, 0))
                return _tail_text(file.read(STREAM_TAIL))
        ours = {procfs.link(os.getpid(), f"fd/{pipe}"): stream for pipe, stream in self._pipes.items()}
        if (stream := ours.get(procfs.link(pid, "fd/2"))) is None:
            with output_pipe(pid, 2) as pipe:
                if pipe is None or not below_a_shell:
                    return ""
                # Its words are on their way through `tee`.
                deadline = time.monotonic() + FORWARD_SECONDS
                while waiting_bytes(pipe) and time.monotonic() < deadline:
                    time.sleep(0.002)
                time.sleep(0.005)
        self.drain()
        return self.log.stream_tail(stream or 0)

    def drain(self) -> None:
        """Bounded, since a process that cannot be killed may still write."""
        for pipe in list(self._pipes):
            for _ in range(4):
                if not self.read(pipe):
                    break
        self._report_unshown()

    def _report_unshown(self) -> None:
        if self._echo and self._unshown:
            self._echo.send(Output(2, f"\n[{self._unshown:,} bytes not shown]\n".encode()))
            self._unshown = 0
