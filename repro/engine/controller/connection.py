"""The controller's end of a supervisor process."""

import os
import select
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from repro.engine import channel
from repro.engine.channel import Backtraces, Channel, Exiting, Output, Provisional, Request, Stalled
from repro.engine.controller.inheritance import Inputs
from repro.engine.verdict.observation import Observation
from repro.engine.worker._repro_notes import new_notes
from repro.model import Process
from repro.observer import OutputListener

BacktraceListener = Callable[[list[Process]], None]

_START = "import sys; sys.path[:] = sys.argv[1:-3]; from repro.engine.supervisor.main import main; main()"
_open: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def request_backtraces(listener: BacktraceListener) -> None:
    """Have every running case's backtraces handed to `listener`. Safe in a signal handler."""
    for connection in list(_open):
        connection.listener = listener
        connection.process.send_signal(signal.SIGUSR1)


class Connection:
    def __init__(self, inputs: Inputs, results: str) -> None:
        self._results = results
        ours, theirs = socket.socketpair()
        self.notes = new_notes()
        self.gate, gate = os.pipe()
        passed = (theirs.fileno(), self.notes, gate)
        # The caller's folder could shadow what the supervisor imports.
        package_parent = str(Path(__file__).parents[3])
        path = [entry for entry in sys.path if entry.startswith(os.path.dirname(os.__file__))]
        path = [entry for entry in path if "-packages" not in entry]
        path += [entry for entry in (package_parent, *sys.path) if entry not in path]
        # Blocked from birth, so that an early signal waits for it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-S", "-c", _START, *path, *map(str, passed)],
                stdin=None if inputs.stdin else subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(*passed, *inputs.descriptors),
                start_new_session=True,
                # libdw would go to the network for symbols while the case is held.
                env=os.environ | {"DEBUGINFOD_URLS": ""},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
        os.close(gate)
        self.channel = Channel(ours)
        self.listener: BacktraceListener | None = None
        self.busy = False
        self._provisional: Observation | None = None
        self._finished: Observation | None = None
        _open.add(self)

    def send(self, request: Request) -> None:
        self._provisional = None
        self.channel.send(replace(request, results=self._results, patience=channel.PATIENCE), wait=True)
        self.busy = True

    def finish(self) -> None:
        """Wait for the case's end, and keep the observation for `receive`."""
        self._finished = self.receive()

    def receive(
        self,
        on_output: OutputListener | None = None,
        on_exiting: Callable[[], None] | None = None,
        on_stalled: Callable[[Observation], None] | None = None,
    ) -> Observation:
        if finished := self._finished:
            self._finished = None
            return finished
        poller = select.poll()
        poller.register(self.channel.connection, select.POLLIN)
        while True:
            match self.channel.take():
                case Observation() as seen:
                    self.busy = False
                    return seen
                case Provisional(seen):
                    self._provisional = seen
                case Output(descriptor, data) if on_output:
                    on_output(descriptor, data)
                case Stalled(seen) if on_stalled:
                    on_stalled(seen)
                case Exiting() if on_exiting:
                    on_exiting()
                case Backtraces(processes) if self.listener:
                    self.listener(processes)
                case None if self.channel.closed:
                    return self._last_known()
                case None:
                    poller.poll()
                    self.channel.fill()

    def _last_known(self) -> Observation:
        seen = self._provisional or Observation(stop="harness")
        seen.warnings.append(
            f"the supervisor ended with status {self.process.wait()}, so evidence is missing"
        )
        return seen

    def interrupt(self) -> None:
        self.process.terminate()

    def forget(self) -> None:
        """In a forked child: the supervisor must see the connection close when the controller dies."""
        self.channel.connection.close()
        _open.clear()

    def close(self) -> None:
        _open.discard(self)
        self.channel.connection.close()
        os.close(self.notes)
        os.close(self.gate)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
