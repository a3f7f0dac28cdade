"""Reads /proc. A process can vanish at any moment, and then reads as empty."""

import os
import re
from collections.abc import Iterable

from repro.machine.files import fields


def read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def is_readable(pid: int) -> bool:
    """Another user's process is not, nor is one that guards its secrets."""
    try:
        os.readlink(f"/proc/{pid}/cwd")
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def words(pid: int) -> tuple[str, ...]:
    return tuple(read(pid, "cmdline").split("\0")[:-1])


def variables(pid: int) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in read(pid, "environ").split("\0")[:-1])


def ends(pid: int, descriptor: int) -> list[str]:
    """A descriptor as `socket:[7]`, `pipe:[8] read` or `pipe:[8] write`. It may be both, or none of these."""
    target = link(pid, f"fd/{descriptor}")
    if not target.startswith("pipe:"):
        return [target] if target.startswith("socket:") else []
    access = int(fields(read(pid, f"fdinfo/{descriptor}")).get("flags", "2"), 8) & os.O_ACCMODE
    return [
        f"{target} {side}"
        for side, lacks in (("read", os.O_WRONLY), ("write", os.O_RDONLY))
        if access != lacks
    ]


def mapped_file(pid: int, address: int) -> str:
    for start, end, path in re.findall(r"^(\w+)-(\w+) (?:\S+ +){4}(/.*)", read(pid, "maps"), re.MULTILINE):
        if int(start, 16) <= address < int(end, 16):
            return str(path)
    return ""


def memory_in_use(pid: int, field: str = "VmRSS") -> int:
    """In bytes. `VmHWM` is its peak."""
    return int(read(pid, "status").partition(f"\n{field}:")[2][:20].partition("kB")[0] or 0) * 1024


def scheduled(tid: int) -> tuple[float, float]:
    """The seconds for which a thread has run, and has waited for a core."""
    ran, waited, *_ = *read(tid, "schedstat").split(), 0, 0
    return int(ran) / 1e9, int(waited) / 1e9


def file_size(pid: int, name: str) -> int:
    try:
        return os.stat(f"/proc/{pid}/{name}").st_size
    except OSError:
        return 0


def numbers(pid: int, folder: str) -> list[int]:
    """The entries of `task` or `fd`."""
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/{folder}")))
    except OSError:
        return []


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def status(tid: int) -> dict[str, str]:
    return fields(read(tid, "status"))


def stat(tid: int) -> list[str]:
    """The fields from the third, the state, on."""
    return read(tid, f"task/{tid}/stat").rpartition(")")[2].split()


def parent_of(pid: int) -> int:
    return int("".join(stat(pid)[1:2]) or 0)


def ancestry(pid: int) -> set[int]:
    """It and all those above it."""
    found = set()
    while pid and pid not in found:
        found.add(pid)
        pid = parent_of(pid)
    return found


def cpu_seconds(tid: int) -> float:
    return sum(map(int, stat(tid)[11:13])) / os.sysconf("SC_CLK_TCK")


def signals(tid: int, *masks: str) -> set[int]:
    """Those in any of these masks of its status, such as `SigCgt`."""
    text, found = read(tid, "status"), set()
    for mask in masks:
        bits = bin(int(text.partition(f"\n{mask}:\t")[2][:16] or "0", 16))[:1:-1]
        found |= {bit.end() for bit in re.finditer("1", bits)}
    return found


def memory(pid: int, address: int, size: int) -> bytes:
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, address)
    except (OSError, OverflowError):
        return b""


def written(pid: int, tid: int = 0) -> int:
    """The bytes that a thread has written. Without one, all of a process's, with its reaped children's."""
    return int(fields(read(pid, f"task/{tid}/io" if tid else "io")).get("wchar", 0))


def children(pid: int, tid: int) -> list[int]:
    """Those that one thread has started."""
    return list(map(int, read(pid, f"task/{tid}/children").split()))


def family(roots: Iterable[int]) -> set[int]:
    """These and all their living descendants, but never we or ours."""
    below: dict[int, list[int]] = {}
    stats = {pid: stat(pid) for pid in all_pids() if pid != os.getpid()}
    for pid, facts in stats.items():
        below.setdefault(int("".join(facts[1:2]) or 0), []).append(pid)
    found = [root for root in roots if stats.get(root)]
    for pid in found:
        found += below.pop(pid, [])
    return {pid for pid in found if stats[pid][0] != "Z" or len(numbers(pid, "task")) > 1}
