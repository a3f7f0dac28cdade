"""Whether a process outside a job could end one of its waits."""

import os
import re
import socket
import struct
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from repro.evidence.programs import kind_of
from repro.evidence.waits import Wait
from repro.machine import linux, procfs
from repro.model import Process, Thread

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, UNIX_DIAG_PEER = 4, 20, 2
# These make pipes and locks for a process's own children, and hand them to nobody else.
_OWN_PLUMBING = re.compile(r"/lib(64)?/python[\d.]+t?/(multiprocessing/|concurrent/|asyncio/|subprocess\.py)")


def outsider_can_wake(waits: dict[int, Wait], pids: Collection[int]) -> bool:
    if any(wait.kind == "file_lock" for wait in waits.values()) and not _file_locks_held_within(pids):
        return True
    if any(wait.in_transfer and _may_time_out(tid, wait.descriptors[0]) for tid, wait in waits.items()):
        return True
    ends = {_other_end(tid, descriptor) for tid, wait in waits.items() for descriptor in wait.descriptors}
    memory = {wait.shared_memory for wait in waits.values()} - {""}
    outsiders = set(procfs.all_pids()).difference(pids)
    if memory and any(inode in procfs.read(pid, "maps") for pid in outsiders for inode in memory):
        return True
    return bool(ends) and (not ends <= _open_ends(pids) or bool(ends & _open_ends(outsiders)))


def unseen_outsider_can_wake(processes: Sequence[Process], waits: dict[int, Wait]) -> bool:
    """One that we cannot read, or that has yet to receive it, may hold a copy of what the job waits on."""
    pids = {process.pid for process in processes}
    plumbing = {thread.tid for process in processes for thread in process.threads if _is_plumbing(thread)}
    for tid, wait in waits.items():
        foreign_lock = wait.shared_memory and "/_multiprocessing." not in procfs.read(tid, "maps")
        # A standard stream was made by the parent, for this process.
        if (
            (max(wait.descriptors, default=0) > 2 or foreign_lock)
            and tid not in plumbing
            and kind_of(tid) == "python"
        ):
            return _is_blind(pids)
    return False


def _is_plumbing(thread: Thread) -> bool:
    files = (f.file for f in thread.frames if f.kind == "python" and not f.file.endswith("/selectors.py"))
    return bool(_OWN_PLUMBING.search(next(files, "")))


def _is_blind(pids: Collection[int]) -> bool:
    own = _open_ends(pids)
    peers = (_unix_peer(int(end[8:-1])) for end in own if end.startswith("socket:"))
    if any(peer and f"socket:[{peer}]" not in own for peer in peers):
        return True
    # Those above us have started the job, and the kernel's threads open nothing.
    above = procfs.ancestry(os.getpid())
    for pid in (visible := procfs.all_pids()):
        hidden = 1 not in visible or not (procfs.is_readable(pid) or pid in above or not procfs.words(pid))
        if hidden:
            return True
        sockets = (
            fd for fd in procfs.numbers(pid, "fd") if procfs.link(pid, f"fd/{fd}").startswith("socket:")
        )
        if any(re.search(r"scm_fds:\s*[1-9]", procfs.read(pid, f"fdinfo/{fd}")) for fd in sockets):
            return True
    return False


def _open_ends(pids: Iterable[int]) -> set[str]:
    return {end for pid in pids for fd in procfs.numbers(pid, "fd") for end in procfs.ends(pid, fd)}


def _other_end(tid: int, descriptor: int) -> str:
    """As `procfs.ends` names it. Empty for what the kernel, a driver or the network can make ready."""
    match [end.partition(" ") for end in procfs.ends(tid, descriptor)]:
        case [(pipe, " ", side)]:
            return f"{pipe} {'write' if side == 'read' else 'read'}"
        case [(name, "", _)] if peer := _unix_peer(int(name[8:-1])):
            return f"socket:[{peer}]"
    return ""


def _may_time_out(tid: int, descriptor: int) -> bool:
    if not procfs.link(tid, f"fd/{descriptor}").startswith("socket:"):
        return False
    try:
        copy = linux.copy_descriptor(int(procfs.status(tid).get("Tgid", tid)), descriptor)
    except OSError:
        return True
    with socket.socket(fileno=copy) as end:
        limits = (
            end.getsockopt(socket.SOL_SOCKET, name, 16) for name in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO)
        )
        return any(map(any, limits))


def _unix_peer(inode: int) -> int:
    body = struct.pack("BBHIIIII", socket.AF_UNIX, 0, 0, ~0 & 0xFFFFFFFF, inode, 4, 0xFFFFFFFF, 0xFFFFFFFF)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as diag:
            diag.send(struct.pack("IHHII", 16 + len(body), SOCK_DIAG_BY_FAMILY, 1, 0, 0) + body)
            reply = diag.recv(4096)
    except OSError:
        return 0
    kind, socket_type, attribute, peer = struct.unpack_from("4xH10xxB14x2xHI", reply.ljust(40, b"\0"))
    connected = kind == SOCK_DIAG_BY_FAMILY and socket_type == socket.SOCK_STREAM
    return int(peer) if connected and attribute == UNIX_DIAG_PEER else 0


def _file_locks_held_within(pids: Collection[int]) -> bool:
    locks = re.findall(r"^\d+: +(->)? *\w+ +\w+ +\w+ +(-?\d+) (\S+)", Path("/proc/locks").read_text(), re.M)
    wanted = {file for waiting, pid, file in locks if waiting and int(pid) in pids}
    holders = {int(pid) for waiting, pid, file in locks if not waiting and file in wanted}
    return bool(holders) and holders <= set(pids)
