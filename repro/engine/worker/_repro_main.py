"""Reads the job, then runs its script at once or as a fork server's child."""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from repro.engine.worker import _repro_script, _repro_workloads
    from repro.engine.worker._repro_notes import Notes
else:
    import _repro_script
    import _repro_workloads
    from _repro_notes import Notes

notes: Notes
"""The running script's. A test that runs in a fresh interpreter adds its own."""
_farewell: _Farewell


class _Farewell:
    """Freed as the interpreter shuts down, also if the script has cleared the exit handlers."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def __del__(self) -> None:
        self._notes.write("finalizing")


def _take(descriptor: int) -> tuple[Notes, dict[str, Any]]:
    notes = Notes(descriptor)
    os.close(descriptor)
    return notes, notes.read()[0][1]


def main() -> None:
    global notes, _farewell
    notes, job = _take(int(sys.argv[1]))
    # These are loaded while our folder is still on the path.
    if job.get("preload") is not None or job["reports"] or job["writable"] is not None:
        landlock, server, self_report = map(
            __import__, ("_repro_landlock", "_repro_server", "_repro_self_report")
        )
    del sys.path[0]
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(job["script"]))
    # Registered first, so it runs last: after the script's threads and exit handlers.
    atexit.register(lambda: notes.write("finalizing"))
    _repro_script.become(job["script"], job["args"])
    if job.get("preload") is not None:
        notes.close()
        notes, job = _take(server.serve(job["preload"], job["socket"]))
        _repro_script.become(job["script"], job["args"])
    # Keeps the mapping to the very end: freeing it closes a descriptor number that may have been reused.
    os.register_at_fork(before=notes.__repr__)
    _farewell = _Farewell(notes)
    if job["reports"]:
        self_report.install(job["reports"])
    if job["writable"] is not None:
        landlock.confine([*job["writable"], *filter(None, [job["reports"]])])
    kind, *details = job["start"]
    _repro_script.run(notes, getattr(_repro_workloads, kind), details)
