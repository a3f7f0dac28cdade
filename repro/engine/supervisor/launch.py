"""Gets a case's main process to the gate: fresh, from a fork server, or forked by the controller."""

import os
from contextlib import ExitStack, suppress
from typing import NamedTuple

from repro.engine.channel import Request, open_gate
from repro.engine.supervisor.servers import Servers, Waiter
from repro.engine.supervisor.spawn import Ends, spawn, write_job
from repro.engine.worker._repro_notes import Notes, new_notes
from repro.machine import procfs
from repro.machine.linux import forbid_core_file
from repro.machine.pipes import enlarge


class FunctionEnds(NamedTuple):
    """What we share with the controller for the children that it forks."""

    notes: int
    gate: int


class Launch(ExitStack):
    def __init__(self, request: Request, servers: Servers, shared: FunctionEnds, wait: Waiter) -> None:
        super().__init__()
        self.request = request
        self._servers = servers
        self._server = None if request.preload is None else servers.find(request, wait)
        self.pipes: dict[int, int] = {}
        """Our end of each output pipe, to the descriptor that it is in the case."""
        self.import_output: list[tuple[int, bytes]] = []
        if request.kind == "function":
            self.pid, self._gate = request.pid, shared.gate
            self.notes = Notes(shared.notes)
            forbid_core_file(self.pid)
        else:
            self.pid = self._start()
        self.callback(self.notes.close)
        self.servers = {server.pid for server in servers.running}
        """Children of ours that are no part of the case."""
        self.forked = request.kind == "function" or self._server is not None

    def _start(self) -> int:
        gate, self._gate = os.pipe()
        self.callback(os.close, self._gate)
        ends = Ends(new_notes(), gate, self._output_pipe(1), self._output_pipe(2))
        self.notes = Notes(ends.notes)
        pid = self._server and self._server.fork(ends)
        if self._server and pid:
            self.import_output = self._server.import_output()
        elif self._server:
            self._servers.drop(self._server)
            self._server = None
        pid = pid or spawn(self.request, ends)
        for descriptor in ends:
            os.close(descriptor)
        return pid

    def _output_pipe(self, descriptor: int) -> int:
        ours, theirs = os.pipe()
        self.callback(os.close, ours)
        os.set_blocking(ours, False)
        enlarge(ours)
        self.pipes[ours] = descriptor
        return theirs

    def release(self, report_folder: str) -> None:
        """Lets the process start. With a folder, it writes its own backtraces there."""
        write_job(self.notes, self.request, report_folder)
        with suppress(BrokenPipeError):
            open_gate(self._gate, report_folder, self.request.mailbox)

    def reported_status(self) -> int | None:
        """Without ptrace, only a parent learns a status. This gets it for a root that is not our child."""
        if self._server:
            return self._server.child_status()
        stat = procfs.stat(self.pid) if self.forked else []
        return int(stat[49]) if stat[:1] == ["Z"] else None
