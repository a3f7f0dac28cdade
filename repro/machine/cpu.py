"""The processor and the memory."""

import os
from functools import cache
from itertools import takewhile
from pathlib import Path

from repro.machine.files import fields, read
from repro.model import Cpu


def parse_cpu(cpuinfo: str) -> Cpu:
    info = fields(cpuinfo)
    arm = " ".join(info[name] for name in ("CPU implementer", "CPU part") if name in info)
    return Cpu(
        model=info.get("model name") or info.get("cpu") or arm or "unknown",
        microcode=info.get("microcode", ""),
        flags=tuple(sorted((info.get("flags") or info.get("Features", "")).split())),
        cores=len(os.sched_getaffinity(0)),
    )


@cache
def read_cpu() -> Cpu:
    # The kernel writes this file as it is read, which is slow on hundreds of cores.
    with open("/proc/cpuinfo", errors="replace") as file:
        return parse_cpu("".join(takewhile(str.strip, file)))


def _within_container(memory: int) -> int:
    limits = (read(Path("/sys/fs/cgroup", name)) for name in ("memory.max", "memory/memory.limit_in_bytes"))
    return min([memory, *(int(limit) for limit in limits if limit.isdigit())])


def total_memory() -> int:
    """In bytes, within a container's limit."""
    return _within_container(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def available_memory() -> int:
    """In bytes, within a container's limit."""
    import psutil

    return _within_container(psutil.virtual_memory().available)


def shared_memory() -> int:
    """The bytes that the whole machine has in /dev/shm and the like, which no process need have mapped."""
    return int(fields(read(Path("/proc/meminfo"))).get("Shmem", "0").split()[0]) * 1024
