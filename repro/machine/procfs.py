"""Reads /proc. A process can vanish at any moment, and then reads as empty."""

import os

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


def is_shell(pid: int) -> bool:
    return os.path.basename(link(pid, "exe")) in ("sh", "dash", "bash", "zsh", "ksh")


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


def cpu_seconds(tid: int) -> float:
    return sum(map(int, stat(tid)[11:13])) / os.sysconf("SC_CLK_TCK")


def has_signal(status: dict[str, str], field: str, number: int) -> bool:
    return bool(int(status.get(field, "0"), 16) >> (number - 1) & 1)


def memory(pid: int, address: int, size: int) -> bytes:
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, address)
    except (OSError, OverflowError):
        return b""


def label(pid: int, root: int) -> str:
    """A process's part in its case."""
    if pid == root:
        return "main process"
    variables = dict(entry.partition("=")[::2] for entry in read(pid, "environ").split("\0"))
    for name in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"):
        if variables.get(name, "").isdigit():
            return f"rank {variables[name]}"
    return f"child process {read(pid, 'comm').strip()}".strip()
