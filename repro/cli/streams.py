"""Standard streams whose failure is never mistaken for a case's."""

import io
import os
import sys
from typing import Any

from repro.errors import ReproError


class _Stream(io.FileIO):
    _broken = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._broken else super().write(data)
        except OSError as error:
            self._broken = True
            # After `| head` the run goes on, is stored, and gives its own status.
            if isinstance(error, BrokenPipeError):
                return len(data)
            raise ReproError(f"cannot write the output: {error.strerror}") from error


def harden() -> None:
    for descriptor in range(3):
        # A file that we open must not become a standard stream.
        if not os.path.lexists(f"/proc/self/fd/{descriptor}"):
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    if sys.stdout is None:
        raise ReproError("standard output is closed; to discard it, send it to /dev/null")
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115
    sys.stderr = sys.stderr or open(2, "w", closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(_Stream(stream.fileno(), "w", closefd=False)),
            encoding=stream.encoding,
            errors="backslashreplace",
            line_buffering=True,
        )
        for stream in (sys.stdout, sys.stderr)
    )
