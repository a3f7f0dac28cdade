"""Confines this process's writes with Landlock."""

from __future__ import annotations

import os

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
WRITE_FILE, REFER, TRUNCATE = 1 << 1, 1 << 13, 1 << 14
CHANGE_FOLDER = sum(1 << bit for bit in range(4, 13))
PR_SET_NO_NEW_PRIVS = 38
# Before this version of the interface, truncating a file cannot be denied.
OLDEST_ABI = 3
SCOPE_SIGNAL, SCOPE_ABI = 2, 6


def _call(function: str, *args: int | bytes | None) -> int:
    import ctypes

    wide = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), "Landlock: " + os.strerror(ctypes.get_errno()))
    return result


def _abi() -> int:
    try:
        return _call("syscall", CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def available() -> bool:
    return _abi() >= OLDEST_ABI


def confine(writable: list[str]) -> None:
    everything = WRITE_FILE | CHANGE_FOLDER | REFER | TRUNCATE
    # Newer kernels can also keep signals inside the case.
    scope = SCOPE_SIGNAL if _abi() >= SCOPE_ABI else 0
    handled = b"".join(field.to_bytes(8, "little") for field in (everything, 0, scope))
    ruleset = _call("syscall", CREATE_RULESET, handled, len(handled), 0)
    # CUDA does not start unless it can name its threads.
    for path in filter(os.path.exists, [*writable, "/proc/self/task"]):
        rights = everything if os.path.isdir(path) else WRITE_FILE | TRUNCATE
        target = os.open(path, os.O_PATH)
        _call("syscall", ADD_RULE, ruleset, 1, rights.to_bytes(8, "little") + target.to_bytes(4, "little"), 0)
        os.close(target)
    _call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
