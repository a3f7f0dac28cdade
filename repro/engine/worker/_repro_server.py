"""The fork server: does the heavy imports once, then forks a child for each case."""

from __future__ import annotations

import _socket
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

WARM_POOL = "TORCH_WARM_POOL"
DEVICES = ("/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/accel", "/dev/dxg")
# Drivers that start threads or sessions as they load, with no device node to show for it.
DRIVERS = ("libpocl", "libigdrcl", "libintelocl", "libnvidia-opencl", "libamdocl", "libze_intel_gpu")


def _send(channel: _socket.socket, *message: Any) -> None:
    data = marshal.dumps(message, 2)
    channel.sendall(len(data).to_bytes(4, "little") + data)


def _refuse(channel: _socket.socket, safe: int) -> NoReturn:
    """`safe` says how many of the imports were harmless."""
    if "weakref" in sys.modules:
        # Removes the temporary folders that the imports made.
        sys.modules["weakref"].finalize._exitfunc()
    _send(channel, "refused", safe)
    os._exit(0)


class _UserModuleGuard:
    """Refuses to serve when a library's import would pick up a file from beside the script."""

    def __init__(self, channel: _socket.socket) -> None:
        self._channel = channel
        self._folder = sys.path[0]
        self.safe = 0

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        files = (name + ".py", name + "/__init__.py")
        if path is None and any(os.path.exists(os.path.join(self._folder, file)) for file in files):
            _refuse(self._channel, self.safe)


def _unsafe_to_fork() -> bool:
    """A child would lack our threads and child processes, and share our devices."""
    with open("/proc/self/maps", errors="replace") as file:
        maps = file.read()
    files = (os.path.realpath("/proc/self/fd/" + descriptor) for descriptor in os.listdir("/proc/self/fd"))
    return (
        len(sys._current_frames()) > 1
        or _has_children()
        or any(path.startswith(DEVICES) for path in files)
        or any(driver in maps for driver in DRIVERS)
    )


def _has_children() -> bool:
    try:
        return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    except ChildProcessError:
        return False


def _reseed() -> None:
    """`random` does this by itself after a fork."""
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def serve(preload: list[str], descriptor: int) -> int:
    """Returns only in a child, with the descriptor of its notes."""
    os.set_inheritable(descriptor, False)
    channel = _socket.socket(fileno=descriptor)
    guard = _UserModuleGuard(channel)
    sys.meta_path.insert(0, guard)
    steps = []
    if _unsafe_to_fork():
        _refuse(channel, -1)
    # Inductor would start idle compile workers as IPEX is imported. It starts them on first use too.
    postponed = WARM_POOL not in os.environ
    os.environ.setdefault(WARM_POOL, "0")
    for position, name in enumerate(preload):
        guard.safe = position
        if name not in sys.modules:
            __import__(name)
            if _unsafe_to_fork():
                _refuse(channel, position)
            steps.append((name, [str(module) for module in sys.modules]))
    sys.meta_path.remove(guard)
    if postponed:
        del os.environ[WARM_POOL]
    _send(channel, "ready", steps)
    del steps
    while True:
        request, extras, _, _ = channel.recvmsg(1, _socket.CMSG_SPACE(16))
        if not request:
            os._exit(0)
        notes, gate, out, err = memoryview(extras[0][2]).cast("i")
        pid = os.fork()
        if pid == 0:
            break
        for inherited in (notes, gate, out, err):
            os.close(inherited)
        _send(channel, "forked", pid)
        _send(channel, "status", os.waitpid(pid, 0)[1])
    channel.close()
    os.setsid()
    os.dup2(out, 1)
    os.dup2(err, 2)
    _reseed()
    if not os.read(gate, 1):
        os._exit(1)
    for inherited in (gate, out, err):
        os.close(inherited)
    return notes
