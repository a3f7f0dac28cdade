"""Puts off the download of large libraries that few scripts open.

A stand-in has the wheel's metadata and every file name, read from the archive's index by range requests.
`StandIns` notices the moment anything opens such a file; that run is then thrown away and made again with
the real wheel, so the verdict never rests on a stand-in.
"""

import ctypes
import os
import re
import struct
import zipfile
from collections.abc import Collection, Mapping
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from msgspec.structs import replace
from packaging.requirements import Requirement
from remotezip import RemoteZip, RemoteZipError
from urllib3.exceptions import HTTPError

from repro.environments.cache.cache import Cache
from repro.environments.indexes.access import TIMEOUT, open_session
from repro.environments.indexes.settings import Indexes
from repro.environments.resolve.lock import Lock, Requirements, Wheel

_TRITON = re.compile(r"(pytorch-)?triton(-xpu|-rocm)?")
_CUDA = re.compile(r"nvidia-(cudnn|cusolver)(-cu\d+)?")
_LOADED_WITH_TORCH = re.compile(r"nvidia/.*(/__init__\.py|/libcudnn\.so[.\d]*)|nvidia/__init__\.py")
_IN_OPEN = 0x20
_REQUESTS = {"timeout": TIMEOUT, "allow_redirects": True, "headers": {"Accept-Encoding": "identity"}}


class StandIns:
    """Chooses the stand-ins of one search, and learns from its runs which packages it cannot do without."""

    def __init__(self, needed: Collection[str]) -> None:
        self._needed = set(needed)
        self._events: BinaryIO | None = None
        self._watches: dict[int, str] = {}
        self._packages: set[str] = set()

    def lean(self, lock: Lock, requirements: Requirements, cache: Cache) -> Lock:
        """One that is built already, or else the quickest to build. A wrong guess costs one run."""

        def without(hollow: Collection[Wheel]) -> Lock:
            wheels = (replace(w, stand_in=True, size=0) if w in hollow else w for w in lock.wheels)
            return replace(lock, wheels=tuple(wheels))

        needed = self._needed.union(requirements.named, (Requirement(t).name for t in requirements.needed))
        idle = [wheel for wheel in lock.wheels if _is_rarely_opened(wheel) and wheel.name not in needed]
        usable = (without(some) for count in range(len(idle) + 1) for some in combinations(idle, count))
        built = next((each for each in usable if cache.entry(each.key).about()), None)
        return built or without([wheel for wheel in idle if not cache.wheels.has(wheel.key)])

    def watch(self, files: Mapping[str, str]) -> None:
        """Takes each hollow file's package. -1 stands for a watch that was refused, and for lost events."""
        libc = ctypes.CDLL(None)
        descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._events = open(descriptor, "rb", buffering=0) if descriptor >= 0 else None  # noqa: SIM115
        self._watches = {
            libc.inotify_add_watch(descriptor, os.fsencode(f), _IN_OPEN): n for f, n in files.items()
        }
        self._packages = set(files.values())

    def opened(self) -> set[str]:
        """The packages of which a file was opened since `watch`. They get no stand-in again."""
        seen = {-1} & self._watches.keys()
        if self._events:
            with self._events:
                seen |= {watch for watch, *_ in struct.iter_unpack("iIII", self._events.read() or b"")}
        opened = self._packages if -1 in seen else {self._watches[watch] for watch in seen}
        self._needed |= opened
        return opened


def _is_rarely_opened(wheel: Wheel) -> bool:
    idle = _TRITON.fullmatch(wheel.name) or (
        _CUDA.fullmatch(wheel.name) and not os.path.exists("/dev/nvidiactl")
    )
    return bool(idle) and wheel.url.startswith("http") and wheel.url.partition("?")[0].endswith(".whl")


def write_stand_in(wheel: Wheel, site: Path, indexes: Indexes) -> list[Path] | None:
    """Returns the files that are not real, or None when the server does not give parts of the wheel."""
    hollow = []
    with open_session(indexes, wheel.url) as session:
        try:
            with RemoteZip(wheel.url, session=session, support_suffix_range=False, **_REQUESTS) as archive:
                names = [info.filename for info in archive.infolist() if not info.is_dir()]
                real = {
                    n: archive.read(n) for n in names if ".dist-info/" in n or _LOADED_WITH_TORCH.fullmatch(n)
                }
        except (OSError, ValueError, zipfile.BadZipFile, RemoteZipError, HTTPError):
            return None
    if any(name.startswith("/") or ".." in PurePosixPath(name).parts or ".data/" in name for name in names):
        return None
    for name in names:
        path = site / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in real:
            path.write_bytes(real[name])
            continue
        hollow.append(path)
        path.write_text("raise ImportError('not fetched yet')\n" if path.suffix == ".py" else "")
        path.chmod(0o755)
        if path.suffix == ".py":
            # With bytecode cached, a later import would not open the watched file.
            (path.parent / "__pycache__").touch()
    return hollow
