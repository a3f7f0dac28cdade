"""Where the supervisor cannot read its frames, each Python process reports them, in files in one folder.

`PID.crash` and `PID.frames` hold faulthandler's dumps, `PID.listener` the thread that writes the latter
when asked, `PID.maps` the libraries at exit, and `events` what ptrace would have shown.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# The first waits for the GIL, which makes it safe. The second works when the GIL is never released.
ASK_FRAMES = _signal.SIGRTMAX - 3
FORCE_FRAMES = _signal.SIGRTMAX - 2


def _append(path: str, data: bytes) -> None:
    try:
        with open(path, "ab") as file:
            file.write(data)
    except OSError:
        pass


def _listen(base: str, frames: int, ready: _thread.LockType) -> None:
    _signal.pthread_sigmask(_signal.SIG_SETMASK, set(_valid_signals()) - {FORCE_FRAMES})
    _append(base + ".listener", os.readlink("/proc/thread-self").rpartition("/")[2].encode() + b"\n")
    ready.release()
    while True:
        _signal.sigwaitinfo([ASK_FRAMES])
        faulthandler.dump_traceback(frames, all_threads=True)


def _valid_signals() -> list[int]:
    return [*range(1, 32), *range(_signal.SIGRTMIN, _signal.SIGRTMAX + 1)]


def _note(folder: str, what: bytes, pid: int, status: int = 0) -> None:
    _append(folder + "/events", b"%s %d %d %d\n" % (what, pid, status, os.getpid()))


def announce(folder: str) -> None:
    """Waits until the supervisor has seen who started us. It cannot once we are gone."""
    _note(folder, b"started", os.getpid())
    for _ in range(100):
        if os.path.exists(f"{folder}/{os.getpid()}.welcome"):
            return
        time.sleep(0.005)


def _at_exit(folder: str) -> None:
    error = getattr(sys, "last_value", None)
    # pytest keeps a failed test's exception there too, but that one was caught below the outermost frame.
    uncaught = error and not (error.__traceback__ and error.__traceback__.tb_frame.f_back)
    if uncaught and not isinstance(error, (BrokenPipeError, KeyboardInterrupt)):
        _note(folder, b"raised", os.getpid(), 1 << 8)
    if callable(_signal.getsignal(_signal.SIGTERM)):
        _note(folder, b"obedient", os.getpid())
    with open("/proc/self/maps", "rb") as maps:
        _append(f"{folder}/{os.getpid()}.maps", maps.read())


def _start(folder: str) -> None:
    base = f"{folder}/{os.getpid()}"
    try:
        crash, frames = (
            os.open(base + name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) for name in (".crash", ".frames")
        )
    except OSError:
        return
    faulthandler.enable(crash, all_threads=True)
    faulthandler.register(FORCE_FRAMES, frames, all_threads=True)
    ready = _thread.allocate_lock()
    ready.acquire()
    _thread.start_new_thread(_listen, (base, frames, ready))
    ready.acquire(timeout=1)


def install(folder: str) -> None:
    def noting_status(wait: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            reaped = wait(*args, **kwargs)
            if reaped[0] and not (os.WIFSTOPPED(reaped[1]) or os.WIFCONTINUED(reaped[1])):
                _note(folder, b"reaped", *reaped[:2])
            return reaped

        return wrapper

    def noting_exec(execute: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if isinstance(args[0], int) or os.access(args[0], os.X_OK):
                _note(folder, b"replaced", os.getpid())
            return execute(*args, **kwargs)

        return wrapper

    for name in ("wait", "waitpid", "wait3", "wait4"):
        setattr(os, name, noting_status(getattr(os, name)))
    for name in ("execv", "execve"):
        setattr(os, name, noting_exec(getattr(os, name)))
    atexit.register(_at_exit, folder)
    os.register_at_fork(after_in_child=lambda: _start(folder))
    _start(folder)
