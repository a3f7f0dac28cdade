"""A folder in which a case's processes leave word of their GPUs, and of what the aids saw.

`notes` has a line for each finding, with tabs between its fields. `PID.calls` is the table of `aids/calls.c`.
"""

import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from repro.engine.channel import Request
from repro.engine.supervisor.spawn import with_our_site
from repro.engine.verdict.observation import Observation
from repro.engine.worker._repro_gpus import MAILBOX
from repro.evidence.demangling import demangled_kernel
from repro.evidence.heap import site_text
from repro.machine.files import read
from repro.model import GpuCall, Misuse
from repro.scratch import scratch_folder

_CALL = struct.Struct("iid16s64s64s248s3688s")
_UNDER_WAY = 2


class Mailbox(ExitStack):
    """One serves all of a supervisor's cases, since a fork server is tied to its variables."""

    _folder: Path | None = None

    def addressed(self, request: Request) -> Request:
        """Also empties it."""
        for file in self._folder.glob("*") if self._folder else ():
            file.unlink()
        if not request.wants_mailbox:
            return request
        self._folder = self._folder or self.enter_context(scratch_folder())
        folder, limits = str(self._folder), request.limits
        if limits.writable is not None:
            limits = replace(limits, writable=(*limits.writable, folder))
        return replace(
            request, mailbox=folder, limits=limits, env=with_our_site(request.env) | {MAILBOX: folder}
        )


def read_mailbox(folder: str, seen: Observation) -> None:
    seen.gpu_calls = [call for file in sorted(Path(folder).glob("*.calls")) for call in _calls(file)]
    for line in read(Path(folder, "notes")).splitlines():
        match line.split("\t"):
            case "fault", _, error:
                seen.gpu_error = seen.gpu_error or error
            case "padding", _, size, distance, *site:
                past, allocated = int(distance) >= 0, site_text("".join(site).encode())
                found = Misuse(
                    "overrun" if past else "underrun", int(size), abs(int(distance)), True, allocated
                )
                seen.damaged_padding = seen.damaged_padding or found
            case ["bypassed"]:
                seen.bypassed = True
            case "unguarded", _, _, _, site:
                seen.unguarded = seen.unguarded or site_text(site.encode())


def _calls(file: Path) -> Iterator[GpuCall]:
    for state, tid, since, *texts in _CALL.iter_unpack(file.read_bytes()):
        if state == _UNDER_WAY:
            api, function, error, recorded, kernel = map(site_text, texts)
            seconds = round(time.monotonic() - since, 1)
            yield GpuCall(
                int(file.stem), tid, api, function, demangled_kernel(kernel), recorded, error, seconds
            )
