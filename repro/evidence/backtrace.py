"""Reads a process's Python and native frames with pystack, and merges them.

For native frames the caller holds the threads through ptrace, and pystack is told not to attach. The
process never gets a SIGSTOP, and its parent sees nothing.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from repro.evidence.demangling import demangled
from repro.evidence.frames import tidy
from repro.machine import procfs
from repro.model import Frame, Thread

if TYPE_CHECKING:
    from pystack.types import NativeFrame, PyThread

INTERPRETER = re.compile(r"/(lib)?python[\d.]*[a-z]*(\.so[\d.]*)?$")
LONGEST_READ = 90
FINALIZE = "Py_FinalizeEx"
_START_UP = re.compile(r"_start$|__libc_start|_*(GI_+)?clone3?$|start_thread$")
_C_LIBRARY = re.compile(r"/lib(c|pthread)[.-]|/lib-dynload/")
_CALL = re.compile(r"(?i)vectorcall|fastcall|object_call|tpcall|call_function|cfunction_call")
_SIGRETURN_CODE = bytes.fromhex("48c7c00f0000000f05")  # mov $15, %rax; syscall
_SIGNAL_RETURN = ("__restore_rt", "__kernel_rt_sigreturn")


def load() -> None:
    import logging

    import pystack.engine

    logging.getLogger(pystack.__name__).setLevel(logging.CRITICAL + 1)


def _read(pid: int, *, native: bool, method: str = "AUTO", variables: bool = False) -> list[PyThread]:
    from pystack.engine import NativeReportingMode, StackMethod, get_process_threads

    load()
    mode = NativeReportingMode.ALL if native else NativeReportingMode.OFF
    # Nothing interrupts pystack, so an alarm ends the supervisor; the controller has the verdict by then.
    earlier = signal.alarm(0)
    signal.alarm(earlier or LONGEST_READ)
    try:
        return list(
            get_process_threads(
                pid, stop_process=False, native_mode=mode, locals=variables, method=StackMethod[method]
            )
        )
    except Exception:
        # The process may not be Python, or be damaged or changing.
        return []
    finally:
        signal.alarm(earlier)


def _read_native(pid: int) -> list[PyThread]:
    """One of these methods does not find the interpreter, and so cannot trip over its frames."""
    threads = _read(pid, native=True, method="DEBUG_OFFSETS") or _read(pid, native=True, method="BSS")
    for thread in threads:
        thread.frame = None
    return threads


def unwinds_whole(pid: int, tid: int) -> bool:
    """Whether a thread's native frames lead back to its start."""
    frames = next((thread.native_frames for thread in _read_native(pid) if thread.tid == tid), [])
    return len(frames) > 2 and any(
        _START_UP.match(frame.symbol) or (frame.symbol == "???" and "/libc." in frame.library)
        for frame in frames[:2]
    )


def read_arguments(pid: int, file_ending: str) -> dict[str, str]:
    """The whole numbers among those of the Python calls in one file, by "function.name", as text."""
    frames = (frame for thread in _read(pid, native=False, variables=True) for frame in thread.frames)
    return {
        f"{frame.code.scope}.{name}": value
        for frame in frames
        if frame.code.filename.endswith(file_ending)
        for name, value in frame.arguments.items()
        if value.isdecimal()
    }


def overlay(pid: int, reported: list[Thread]) -> list[Thread]:
    """Puts the native frames on top of the Python frames that a process reported itself."""
    threads = {thread.tid: thread for thread in _convert(pid, _read_native(pid))}
    for thread in reported:
        if thread.tid in threads:
            thread.frames = threads.pop(thread.tid).frames + thread.frames
    return [*reported, *threads.values()]


def read_threads(pid: int, *, native: bool) -> list[Thread]:
    threads = (_read(pid, native=True) or _read_native(pid)) if native else []
    return _convert(pid, threads or _read(pid, native=False))


def _convert(pid: int, threads: list[PyThread]) -> list[Thread]:
    native = any(thread.native_frames for thread in threads)
    return convert(threads, library_code(pid) if native else [], partial(procfs.memory, pid), pid)


def convert(
    threads: list[PyThread], code: list[range], memory: Callable[[int, int], bytes], pid: int = 0
) -> list[Thread]:
    """`code` is where libraries are mapped, and `memory` takes an address and a size."""
    threads = [thread for thread in threads if thread.tid]
    for frame in (frame for thread in threads for frame in thread.native_frames[-40:]):
        # libdw gives an address in generated code to the nearest library.
        if frame.symbol == "???" and not any(frame.address in span for span in code):
            frame.library = "???"
        # A stripped C library has no symbol for it.
        elif frame.symbol == "???" and _SIGRETURN_CODE in memory(frame.address, 10):
            frame.symbol = _SIGNAL_RETURN[0]
    return [Thread(tid=t.tid, name=t.name or "", frames=tidy(_merge(t), pid)) for t in threads]


def library_code(pid: int) -> list[range]:
    pattern = r"^(\w+)-(\w+) ..x. \S+ \S+ \d+ +(?!/dev/zero|/memfd:)/"
    spans = re.findall(pattern, procfs.read(pid, "maps"), re.MULTILINE)
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def _merge(thread: PyThread) -> list[Frame]:
    """Innermost first. Each call of the interpreter's loop gives way to the Python frames that it ran."""
    from pystack.types import NativeFrame, frame_type

    runs: list[list[Frame]] = []
    for frame in thread.all_frames:
        if frame.is_entry or not runs:
            runs.append([])
        if not frame.is_shim:
            code = frame.code
            line, _, column, _ = code.location
            runs[-1].insert(
                0, Frame("python", _legible(code.scope), _legible(code.filename), line, column=column)
            )
    merged: list[Frame] = []
    on_top = True
    for native in _below_handlers(thread.native_frames[::-1]):
        in_interpreter = bool(INTERPRETER.search(native.library))
        in_system = in_interpreter or bool(_C_LIBRARY.search(native.library))
        kind = frame_type(native, thread.python_version or (3, 7)) if in_interpreter else None
        on_top = on_top and in_system and kind is not NativeFrame.FrameType.EVAL
        if kind is NativeFrame.FrameType.EVAL:
            merged += runs.pop() if runs else []
        elif _START_UP.match(native.symbol) or (in_system and native.symbol.endswith("(inlined)")):
            continue
        # The interpreter's own calls only matter where it is the one that faults or waits.
        elif not in_interpreter or native.symbol == FINALIZE or (on_top and not _CALL.search(native.symbol)):
            merged.append(_native_frame(native))
    return merged + [frame for run in reversed(runs) for frame in run]


def _below_handlers(frames: list[NativeFrame]) -> list[NativeFrame]:
    """faulthandler and DataLoader workers catch a fault and raise it again. Start where it happened."""
    symbols = [frame.symbol for frame in frames[:40]]
    for index, symbol in enumerate(symbols):
        raised_again = any(re.search("raise|kill|gsignal", above) for above in symbols[:index])
        if symbol in _SIGNAL_RETURN and raised_again and not any("abort" in s for s in symbols[:index]):
            return frames[index + 1 :]
    return frames


def _legible(name: str) -> str:
    """pystack misreads text that is not ASCII."""
    return name if name.isprintable() else "???"


def _native_frame(frame: NativeFrame) -> Frame:
    symbol = "" if frame.symbol == "???" else demangled(frame.symbol.partition("@")[0])
    library = "" if frame.library == "???" else frame.library
    return Frame("native", symbol[:400], library)
