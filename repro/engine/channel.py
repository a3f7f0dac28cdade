"""The messages between the controller and its supervisor, and how they travel."""

import os
import pickle
import socket
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from repro.engine.verdict.observation import Observation, Start
from repro.model import Limits, Process

PATIENCE = 30.0
"""The seconds without progress after which a person is told where a job stands."""


class Request(Struct, kw_only=True):
    kind: Start
    limits: Limits
    trace: bool = True
    self_report: bool = False
    """Have Python frames come from the processes themselves, even under ptrace."""
    echo: bool = False
    wants_mailbox: bool = False
    """Its processes have something to tell: it runs under the aids, or it could use a GPU."""
    mailbox: str = ""
    """The folder, which the supervisor fills in."""
    program: str = ""
    """The interpreter, or the command line."""
    script: str = ""
    """Or whichever file stands for the workload in its backtraces."""
    start: tuple[Any, ...] = ("script",)
    """A function of `worker/_repro_workloads.py`, and its arguments."""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    preload: tuple[str, ...] | None = None
    """When set, fork from a server that has imported these."""
    results: str = ""
    """The folder in which the parts of a job on several machines find each other."""
    patience: float = PATIENCE
    pid: int = 0
    """For a function: the controller's child, which waits at the gate."""


def open_gate(gate: int, report_folder: str, mailbox: str) -> None:
    os.write(gate, os.fsencode(f"{report_folder}\0{mailbox}"))


def pass_gate(gate: int) -> list[str]:
    """Waits until it is opened, and returns the two folders; nothing if it never will be."""
    folders = os.read(gate, 8192)
    return os.fsdecode(folders).split("\0") if folders else []


class Output(Struct):
    descriptor: int
    data: bytes


class Backtraces(Struct):
    processes: list[Process]


class Exiting(Struct):
    """A forked script is over, and only its interpreter's exit is left."""


class Stalled(Struct):
    """The case has not moved for a while, and goes on."""

    observation: Observation


class Provisional(Struct):
    """The verdict's facts, sent ahead in case reading a damaged process takes the supervisor down."""

    observation: Observation


class Channel:
    """Length-prefixed messages on a stream socket. Sending never blocks: see `backlog`."""

    def __init__(self, connection: socket.socket, decode: Callable[[bytearray], Any] = pickle.loads) -> None:
        self.connection = connection
        self.closed = False
        self.backlog = bytearray()
        self._decode = decode
        self._received = bytearray()

    def send(self, message: object, *, wait: bool = False) -> None:
        data = pickle.dumps(message)
        self.backlog += len(data).to_bytes(4, "little") + data
        self.flush(wait=wait)

    def flush(self, *, wait: bool = False) -> None:
        flags = socket.MSG_NOSIGNAL | (0 if wait else socket.MSG_DONTWAIT)
        try:
            while self.backlog:
                del self.backlog[: self.connection.send(self.backlog, flags)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.backlog.clear()

    def fill(self) -> None:
        """Take what has arrived."""
        try:
            data = self.connection.recv(1 << 18, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._received += data
        self.closed = not data

    def take(self) -> Any:
        """The next whole message, or None."""
        end = 4 + int.from_bytes(self._received[:4], "little")
        if len(self._received) < end:
            return None
        message = self._decode(self._received[4:end])
        del self._received[:end]
        return message
