"""Helpers for tests that watch real processes."""

import ctypes
import glob
import os
import shutil
import struct
import sys
import time

import psutil
import pytest
from programs import PRELUDE

from repro.model.case import Case, Description, Limits
from repro.model.workload import Command, Script
from repro.workflows.options import start_search


def make_case(name, script=None, command="", **fields):
    """Each field goes to the part that has it."""

    def own(kind):
        return {key: fields.pop(key) for key in kind.__struct_fields__ if key in fields}

    limits, description = Limits(**own(Limits)), Description(**own(Description))
    return Case(name, Script(script, **fields) if script else Command(command, **fields), limits, description)


def one_case(script, variant=None):
    return start_search(script, {"variant": variant})[1]


def run(engine, script, source, python=sys.executable, *, fork=False, **fields):
    path = script(PRELUDE + source + "\n")
    return engine.run(
        make_case(name=path.name, script=str(path), **{"timeout": 60, **fields}), python, fork=fork
    )


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def find_python(version):
    root = os.environ.get("PYENV_ROOT", os.path.expanduser("~/.pyenv"))
    found = glob.glob(f"{root}/versions/{version}.*/bin/python") or [shutil.which(f"python{version}")]
    return found[0] if found[0] and "shims" not in found[0] else pytest.skip(f"no Python {version} here")


def deny_ptrace():
    """For `preexec_fn`: a seccomp filter like a container's, on ptrace and process_vm_readv."""
    denied = {"x86_64": (101, 310), "aarch64": (117, 270)}[os.uname().machine]
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    program = [(load_number, 0, 0, 0), (jump_if_equal, 2, 0, denied[0]), (jump_if_equal, 1, 0, denied[1])]
    program += [(give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x00050001)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0
