"""Temporary folders that do not outlive their process for long, however it ends."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from repro.errors import ReproError

# Where the temporary folder is shared between machines, their locks may not be.
_PREFIX = f"repro-scratch-{os.uname().nodename}-"


def remove(path: str | Path) -> None:
    """Also what was made read-only. Links are never followed."""
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(os.path.join(path, name))
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


@contextmanager
def locked(folder: str | Path, kind: int) -> Iterator[None]:
    """The kernel gives the lock up when we die."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


def remove_if_idle(folder: str | Path) -> bool:
    with suppress(OSError), locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
        remove(folder)
        return True
    return False


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps `remove_if_idle` from it."""
    with ExitStack() as stack:
        while True:
            # Until it is locked, another run may remove it at any moment.
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
            # Some cluster file systems have no locks. Nothing is idle there.
            with suppress(OSError):
                stack.enter_context(locked(folder, fcntl.LOCK_SH))
            if os.path.lexists(folder):
                break
        yield


@contextmanager
def scratch_folder() -> Iterator[Path]:
    import tempfile

    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    except OSError as error:
        raise ReproError(f"cannot write temporary files: {error.strerror}") from error
    with held(folder):
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove(folder)


def remove_abandoned() -> None:
    """Those of runs that were killed."""
    import tempfile

    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in entries:
            if entry.name.startswith(_PREFIX) and entry.stat(follow_symlinks=False).st_uid == os.getuid():
                remove_if_idle(entry.path)
