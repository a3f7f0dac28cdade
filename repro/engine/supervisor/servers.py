"""The supervisor's fork servers: one for each interpreter, imports, variables, limits and folders."""

import marshal
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from repro.engine.channel import Channel, Request
from repro.engine.supervisor.spawn import Ends, spawn, write_job
from repro.engine.worker._repro_notes import Notes, new_notes
from repro.evidence.deadlock import DeadlockProof
from repro.machine import procfs
from repro.machine.cpu import available_memory

MOST_SERVERS = 8
MEMORY_SHARE = 0.25
LONGEST_START = 120.0
LOOK_SECONDS = 0.15
NO_ANSWER = ("refused", -1)
Steps = Sequence[tuple[str, frozenset[str]]]
Waiter = Callable[[int, float], bool]


def imports_match(steps: Steps, wanted: Sequence[str]) -> bool:
    """Whether importing `wanted` would load just what these steps did, in the same order."""
    remaining, loaded = list(steps), frozenset[str]()
    for name in wanted:
        if name not in loaded:
            if not remaining or remaining[0][0] != name:
                return False
            loaded = remaining.pop(0)[1]
    return not remaining


def _setting(request: Request) -> tuple[object, ...]:
    folder = os.path.dirname(os.path.realpath(os.path.join(request.cwd, request.script)))
    return request.program, request.cwd, folder, request.env, request.limits.resources


class Server:
    def __init__(self, request: Request) -> None:
        self.setting = _setting(request)
        self.steps: Steps = []
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours, marshal.loads)
        self._logs = [os.memfd_create("repro-import-output") for _ in range(2)]
        notes, open_gate = new_notes(), os.open(os.devnull, os.O_RDONLY)
        write_job(Notes(notes), request, preload=request.preload, socket=theirs.fileno())
        self.pid = spawn(request, Ends(notes, open_gate, *self._logs), keep=[theirs.fileno()])
        theirs.close()
        os.close(notes)
        os.close(open_gate)

    def receive(self, wait: Waiter, seconds: float) -> tuple[Any, ...]:
        while (message := self.channel.take()) is None:
            if self.channel.closed or not wait(self.channel.connection.fileno(), seconds):
                return NO_ANSWER
            self.channel.fill()
        return tuple(message)

    def await_imports(self, wait: Waiter, limit: float) -> tuple[Any, ...]:
        proof, started = DeadlockProof(), time.monotonic()
        while (waited := time.monotonic() - started) < limit:
            message = self.receive(wait, LOOK_SECONDS)
            # A wait that ends early without a message was interrupted.
            if message is not NO_ANSWER or time.monotonic() - started - waited < LOOK_SECONDS:
                return message
            if proof.holds([self.pid, *procfs.children(self.pid, self.pid)], (), waited):
                break
        return NO_ANSWER

    def import_output(self) -> list[tuple[int, bytes]]:
        """What the imports printed, which each child would have printed itself."""
        return [(number, os.pread(log, 1 << 20, 0)) for number, log in enumerate(self._logs, 1)]

    def fork(self, ends: Ends) -> int | None:
        try:
            socket.send_fds(self.channel.connection, [b"f"], ends)
        except OSError:
            return None
        # The status of the last child comes first if no one needed it.
        while (message := self.receive(_readable, 30))[0] == "status":
            pass
        return int(message[1]) if message[0] == "forked" else None

    def child_status(self) -> int | None:
        self.channel.fill()
        message = self.channel.take()
        return None if message is None else int(message[1])

    def stop(self) -> None:
        self.channel.fill()
        # Once it has died and been reaped, its number may be someone else's.
        if procfs.status(self.pid).get("PPid") == str(os.getpid()):
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
                os.killpg(self.pid, signal.SIGKILL)
        self.channel.connection.close()
        for log in self._logs:
            os.close(log)


def _readable(descriptor: int, seconds: float) -> bool:
    return bool(select.select([descriptor], [], [], seconds)[0])


class Servers:
    def __init__(self) -> None:
        self.running: list[Server] = []
        """Least recently used first."""
        self._refused: list[tuple[object, tuple[str, ...], int]] = []

    def find(self, request: Request, wait: Waiter) -> Server | None:
        """None when forking is not safe, or the imports fail: a fresh interpreter will show how."""
        setting, wanted = _setting(request), request.preload or ()
        for refused_setting, refused, safe in self._refused:
            if (refused_setting, refused) == (setting, wanted):
                # The child can do the rest of the imports itself.
                return self.find(replace(request, preload=wanted[:safe]), wait) if safe > 0 else None
        for server in self.running:
            if server.setting == setting and imports_match(server.steps, wanted):
                self.running.remove(server)
                self.running.append(server)
                return server
        self._make_room()
        server = Server(request)
        answer, detail = server.await_imports(
            wait, min(request.limits.timeout or LONGEST_START, LONGEST_START)
        )
        if answer == "ready":
            server.steps = [(name, frozenset(loaded)) for name, loaded in detail]
            self.running.append(server)
        else:
            server.stop()
            self._refused = [*self._refused[-100:], (server.setting, wanted, detail)]
        return self.find(request, wait)

    def drop(self, server: Server) -> None:
        self.running.remove(server)
        server.stop()

    def close(self) -> None:
        while self.running:
            self.drop(self.running[0])

    def _make_room(self) -> None:
        while self.running:
            used = sum(procfs.memory_in_use(server.pid) for server in self.running)
            if len(self.running) < MOST_SERVERS and used < MEMORY_SHARE * (used + available_memory()):
                return
            self.drop(self.running[0])
