"""Keeps the head and tail of a case's output, however much there is."""

import os

from repro.engine.channel import Channel, Output

ECHO_BACKLOG = 2 << 20
HEAD = TAIL = 256 << 10
STREAM_TAIL = 8 << 10


class OutputLog:
    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0
        self._stream_tails = {1: b"", 2: b""}

    def add(self, descriptor: int, data: bytes) -> None:
        self._size += len(data)
        self._stream_tails[descriptor] = (self._stream_tails[descriptor] + data[-STREAM_TAIL:])[-STREAM_TAIL:]
        room = HEAD - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[max(room, len(data) - TAIL) :])[-TAIL:]

    def text(self) -> str:
        dropped = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out]\n".encode() if dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")

    def stream_tail(self, descriptor: int) -> str:
        return self._stream_tails[descriptor].decode(errors="replace")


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
