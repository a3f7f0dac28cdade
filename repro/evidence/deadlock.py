"""Proves that every thread of every process waits on the others."""

import re
import socket
import struct
from collections.abc import Collection
from pathlib import Path

from repro.evidence.timers import awaits_a_timer
from repro.evidence.waits import Wait, wait_of
from repro.machine import linux, procfs

STILL_SECONDS = 0.6
FEWEST_LOOKS = 4
# A thread that waits for the GIL wakes every 5 ms, and goes straight back to sleep.
GIL_WAITER_CPU_SECONDS = 0.05
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, UNIX_DIAG_PEER = 4, 20, 2


class DeadlockProof:
    """One look is not atomic; but if no thread was scheduled between looks, all slept at one moment."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._switches: dict[int, str] = {}
        self._gil_cpu = 0.0
        self._since = 0.0
        self._looks = 0

    def holds(self, pids: Collection[int], ignored: Collection[int], now: float) -> bool:
        waits = _endless_waits(pids, ignored)
        if not waits:
            self.reset()
            return False
        for_gil = [tid for tid, wait in waits.items() if wait.kind == "gil"]
        switches = {tid: "" if tid in for_gil else _switches(tid) for tid in waits}
        gil_cpu, allowed = sum(map(procfs.cpu_seconds, for_gil)), GIL_WAITER_CPU_SECONDS * len(for_gil)
        if switches != self._switches or gil_cpu - self._gil_cpu > allowed:
            self._switches, self._gil_cpu, self._since, self._looks = switches, gil_cpu, now, 0
        self._looks += 1
        if self._looks < FEWEST_LOOKS or now - self._since < STILL_SECONDS:
            return False
        self.reset()
        return not _outsider_can_wake(waits, pids) and not any(
            awaits_a_timer(pid, waits.get(pid)) for pid in pids
        )


def _endless_waits(pids: Collection[int], ignored: Collection[int]) -> dict[int, Wait]:
    waits = {}
    for pid in pids:
        for tid in procfs.numbers(pid, "task"):
            if tid not in ignored:
                waits[tid] = wait_of(pid, tid)
                if not waits[tid].endless:
                    return {}
    return waits


def _switches(tid: int) -> str:
    status = procfs.status(tid)
    return f"{status.get('voluntary_ctxt_switches')} {status.get('nonvoluntary_ctxt_switches')}"


def _outsider_can_wake(waits: dict[int, Wait], pids: Collection[int]) -> bool:
    if any(wait.kind == "file_lock" for wait in waits.values()) and not _file_locks_held_within(pids):
        return True
    if any(wait.in_transfer and _may_time_out(tid, wait.descriptors[0]) for tid, wait in waits.items()):
        return True
    ends = {_other_end(tid, descriptor) for tid, wait in waits.items() for descriptor in wait.descriptors}
    memory = {wait.shared_memory for wait in waits.values()} - {""}
    outsiders = set(procfs.all_pids()).difference(pids)
    if memory and any(inode in procfs.read(pid, "maps") for pid in outsiders for inode in memory):
        return True
    return bool(ends) and (not ends <= _open_files(pids) or bool(ends & _open_files(outsiders)))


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


def _open_files(pids: Collection[int]) -> set[str]:
    return {procfs.link(pid, f"fd/{fd}") for pid in pids for fd in procfs.numbers(pid, "fd")} - {""}


def _other_end(tid: int, descriptor: int) -> str:
    """As /proc names it. Empty for what the kernel, a driver or the network can make ready."""
    target = procfs.link(tid, f"fd/{descriptor}")
    if target.startswith("socket:"):
        peer = _unix_peer(int(target[8:-1]))
        return f"socket:[{peer}]" if peer else ""
    return target if target.startswith("pipe:") else ""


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
