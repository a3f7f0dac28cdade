"""Keeps the workers of one run from using a GPU at the same time."""

import errno
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from repro.machine.visibility import uses_gpu
from repro.model import Case, Fingerprint

POLL_SECONDS = 0.02


@contextmanager
def gpu_lock(case: Case, machine: Fingerprint, run: str) -> Iterator[None]:
    """A case whose GPU is not known waits for all of them."""
    with ExitStack() as held:
        if uses_gpu(case):
            own = case.description.gpu
            for address in [own] if own else [gpu.address for gpu in machine.gpus] or ["unknown"]:
                _bind(held.enter_context(socket.socket(socket.AF_UNIX)), f"\0repro-{run}-{address}")
        yield


def _bind(lock: socket.socket, name: str) -> None:
    """An abstract socket's name is a lock that needs no shared folder and dies with its holder."""
    while True:
        try:
            return lock.bind(name)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        time.sleep(POLL_SECONDS)
