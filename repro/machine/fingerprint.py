"""The part of a machine's description that needs no driver loaded."""

import os
import pwd
import resource
from collections.abc import Mapping
from pathlib import Path

from repro.machine.cpu import read_cpu, total_memory
from repro.machine.driver_files import read_driver_files
from repro.machine.files import fields, read
from repro.machine.gpus import read_gpus
from repro.machine.variables import steering_variables
from repro.model import Fingerprint, Identity

_LIMITS = ("stack", "nofile", "memlock", "as", "data", "fsize", "cpu", "nproc", "core")


def take_fingerprint(environ: Mapping[str, str] = os.environ) -> Fingerprint:
    uname = os.uname()
    return Fingerprint(
        system=fields(read(Path("/etc/os-release")), "=").get("PRETTY_NAME", uname.sysname).strip('"'),
        kernel=uname.release,
        architecture=uname.machine,
        glibc=_glibc(),
        cpu=read_cpu(),
        memory=total_memory(),
        limits={name: resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[0] for name in _LIMITS},
        gpus=read_gpus(),
        driver_files=read_driver_files(environ),
        variables=steering_variables(environ, uname.nodename),
    )


def _glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "none").removeprefix("glibc ")
    except (OSError, ValueError):
        return "none"


def identify(name: str | None = None) -> Identity:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = os.environ.get("USER", "")
    return Identity(
        host=os.uname().nodename,
        user=user,
        home=os.path.expanduser("~"),
        name=(name or os.environ.get("REPRO_MACHINE", "")).strip(),
    )
