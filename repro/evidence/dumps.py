"""Reads faulthandler's dumps."""

import re

from repro.evidence.frames import python_frame, tidy
from repro.model import Thread

_HEADING = re.compile(r"^(Current thread|Thread) 0x.*\n((?:  .*\n)*)", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)', re.MULTILINE)


def parse(dump: str, *, main: int, faulted: int | None = None) -> list[Thread]:
    """faulthandler does not know the kernel's thread ids, but it lists the main thread last."""
    found = _HEADING.findall(dump.encode().decode("unicode_escape", "replace"))
    threads = []
    for index, (heading, body) in enumerate(found, 1):
        frames = tidy([python_frame(file, int(line), name) for file, line, name in _FRAME.findall(body)])
        thread = Thread(tid=main if index == len(found) else 0, frames=frames)
        if faulted is not None and heading == "Current thread":
            thread.tid, thread.faulted = faulted or thread.tid, True
        threads += [thread] if frames else []
    return threads
