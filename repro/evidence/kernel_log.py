"""What the kernel said about GPUs and memory while a case ran."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from repro.machine import procfs
from repro.machine.files import read
from repro.model import KernelLog

MOST_LINES = 50
_RESET = re.compile(
    r"GPU HANG: ecode|context reset due to GPU hang|Resetting \w+ for|Engine reset:|Timedout job:"
    r"|Fence expiration time out|Engine reset failed on|Engine memory (CAT|cat) error"
    r"|: Fault response: Unsuccessful|GT\d+: reset started|GuC Crash dump|Schedule disable failed to respond"
    r"|page fault \(src_id:|amdgpu.* pid \d+ thread |GPU reset|ring \S+ timeout|device wedged|NVRM: Xid"
)
# "device wedged, but ..." tells of a GPU that works again.
_WEDGED = re.compile(
    r"\b(i915|xe|amdgpu|drm)\b.*\bwedged\b(?!.*, but )|fallen off the bus|Failed to reset chip"
)
_OUT_OF_MEMORY = re.compile(r"[Oo]ut of memory: Kill|oom-kill:")

# The faults that name their process. NVIDIA's other numbers tell of repairs, or of a clean-up after a kill.
# i915's expired fence may only have waited behind another process. amdgpu names a process, then a thread.
_FAULT_OF = re.compile(
    r"Xid \(.*?\): (?P<xid>8|13|31|32|43|48|69|79|94|95|109|119|120), pid=(?P<nvidia>\d+)"
    r"|GPU HANG: ecode.* in .* \[(?P<hang>\d+)\]"
    r"|\[(?P<i915>\d+)\] context reset due to GPU hang"
    r"|Timedout job:.* in .* \[(?P<xe>\d+)\]"
    r"|page fault \(src_id:.*?(?:\)\n.*amdgpu.*)?[Pp]rocess .* pid (?P<amdgpu>\d+) thread "
    r"|(?P<xe_reset>GT\d+: reset started)"
)
_FIRST_PID_NAMESPACE = "pid:[4026531836]"


def fault_of(pids: Collection[int], lines: Iterable[str]) -> str:
    """The first that the log ascribes to one of these processes, in a few steady words."""
    reset = False
    for found in _FAULT_OF.finditer("\n".join(lines)):
        source = found.lastgroup or ""
        if source == "xe_reset":
            # From here on, xe times out whichever jobs were running, the innocent too.
            reset = True
        elif int(found[source]) in pids and not (reset and source == "xe"):
            words = {"nvidia": f"Xid {found['xid']}", "amdgpu": "a page fault on the GPU"}
            return words.get(source, "a reset after a GPU hang")
    return ""


def summarize(lines: Iterable[str]) -> KernelLog:
    kept = [line for line in lines if any(p.search(line) for p in (_RESET, _WEDGED, _OUT_OF_MEMORY))]
    return KernelLog(
        available=True,
        lines=tuple(kept[:MOST_LINES]),
        gpu_reset=any(map(_RESET.search, kept)),
        gpu_wedged=any(map(_WEDGED.search, kept)),
    )


def _oom_kills() -> int:
    """Any user may read this counter, unlike the log."""
    return int(read(Path("/proc/vmstat")).partition("\noom_kill ")[2].partition("\n")[0] or 0)


class KernelWindow:
    def __init__(self) -> None:
        self._oom_kills = _oom_kills()
        self._lines: list[str] = []
        self._log: int | None = None
        try:
            log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return
        # Containers bind /dev/null or a file in its place, which would read as a clean log.
        if os.fstat(log).st_rdev == os.makedev(1, 11):
            os.lseek(log, 0, os.SEEK_END)
            self._log = log
        else:
            os.close(log)

    def fault_of(self, pids: Collection[int]) -> str:
        """In a container the log has the host's numbers, and one of those may equal one of ours."""
        self._lines += _records(self._log) if self._log is not None else ()
        ours = self._lines and procfs.link(os.getpid(), "ns/pid") == _FIRST_PID_NAMESPACE
        return fault_of(pids, self._lines) if ours else ""

    def close(self) -> tuple[KernelLog, bool]:
        """The log, and whether the out-of-memory killer struck."""
        log = KernelLog()
        if self._log is not None:
            log = summarize([*self._lines, *_records(self._log)])
            os.close(self._log)
        return log, _oom_kills() > self._oom_kills


def _records(log: int) -> Iterator[str]:
    for _ in range(100_000):
        try:
            record = os.read(log, 8192)
        except BrokenPipeError:  # some were overwritten; the next read goes on
            continue
        except BlockingIOError:
            return
        yield record.decode(errors="replace").partition(";")[2].partition("\n")[0]
