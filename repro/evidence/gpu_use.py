"""Which GPUs a process has done work on. Listing them opens every one, so that does not count."""

import re

from repro.machine import procfs
from repro.machine.files import fields
from repro.machine.gpus import nvidia_address

# Only a context maps memory of the card's that it can both read and write.
_NVIDIA_CONTEXT = re.compile(r" rw-s .* /dev/nvidia(\d+)$", re.MULTILINE)


def gpus_used(pid: int) -> set[str]:
    """Their addresses."""
    files = {descriptor: procfs.link(pid, f"fd/{descriptor}") for descriptor in procfs.numbers(pid, "fd")}
    maps = procfs.read(pid, "maps") if "/dev/nvidiactl" in files.values() else ""
    used = set(map(nvidia_address, set(_NVIDIA_CONTEXT.findall(maps))))
    for descriptor in (descriptor for descriptor, file in files.items() if file.startswith("/dev/dri/")):
        used |= busy_card(procfs.read(pid, f"fdinfo/{descriptor}"))
    return used


def busy_card(fdinfo: str) -> set[str]:
    """The kernel counts each client's time on each engine: see its `drm-usage-stats`."""
    busy = re.search(r"^drm-(engine-(?!capacity)|cycles-)\S+:\s+[1-9]", fdinfo, re.MULTILINE)
    return {fields(fdinfo).get("drm-pdev", "")} - {""} if busy else set()
