"""The supervisor process. It is in its own session, so it outlives the controller and cleans up after it."""

import os
import select
import signal
import socket
import sys
import time

from repro.engine.channel import Channel, Request
from repro.engine.supervisor.launch import FunctionEnds, Launch
from repro.engine.supervisor.mailbox import Mailbox
from repro.engine.supervisor.monitor import Monitor
from repro.engine.supervisor.servers import Servers
from repro.engine.supervisor.tracer import Tracer
from repro.machine import linux


class Supervisor:
    def __init__(self, connection: int, shared: FunctionEnds) -> None:
        for descriptor in (connection, *shared):
            os.set_inheritable(descriptor, False)
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._channel = Channel(socket.socket(fileno=connection))
        self._signals = linux.SignalQueue([signal.SIGCHLD, signal.SIGTERM, signal.SIGUSR1])
        self._servers = Servers()
        self._mailbox = Mailbox()
        self._shared = shared
        self._terminated = False

    def serve(self) -> None:
        try:
            while not self._channel.closed:
                if request := self._channel.take():
                    self._run(request)
                else:
                    self._wait(self._channel.connection.fileno(), 3600)
                    self._channel.fill()
        finally:
            self._servers.close()
            self._mailbox.close()

    def _run(self, request: Request) -> None:
        with Launch(self._mailbox.addressed(request), self._servers, self._shared, self._wait) as launch:
            if self._terminated:
                os.kill(os.getpid(), signal.SIGTERM)
            seen = Monitor(launch, self._channel, self._signals).run()
        self._terminated = False
        self._channel.send(seen, wait=True)

    def _wait(self, descriptor: int, seconds: float) -> bool:
        """Between cases. It gives up when the controller goes away or interrupts us."""
        deadline = time.monotonic() + seconds
        watched = [descriptor, self._signals.descriptor, self._channel.connection.fileno()]
        while (left := deadline - time.monotonic()) > 0:
            ready = select.select(watched, [], [], left)[0]
            received = {signal_.number for signal_ in self._signals.drain()}
            # Reaps what earlier cases left dying.
            list(Tracer().events())
            self._terminated |= signal.SIGTERM in received
            if descriptor in ready or watched[2] in ready or signal.SIGTERM in received:
                return descriptor in ready
        return False


def main() -> None:
    connection, notes, gate = map(int, sys.argv[-3:])
    Supervisor(connection, FunctionEnds(notes, gate)).serve()
    os._exit(0)
