"""A case as a shell command line, to paste."""

import shlex

from repro.environments.cache.kernel_caches import without_kernel_caches
from repro.machine.variables import is_secret
from repro.model.case import Case

ULIMIT_FLAGS = {"stack": "-s", "as": "-v", "data": "-d", "memlock": "-l", "nofile": "-n", "nproc": "-u"}
_COUNTS = ("nofile", "nproc")


def _ulimit(name: str, value: int) -> str:
    amount = "unlimited" if value < 0 else value if name in _COUNTS else value >> 10
    return f"ulimit -S {ULIMIT_FLAGS[name]} {amount}"


def shell_command(case: Case, python: str = "python") -> str:
    """Runs the case without the harness, and leaves the shell as it was."""
    case = without_kernel_caches(case)
    unset = [word for name, value in case.env.items() if value is None for word in ("-u", name)]
    words = ["env", *map(shlex.quote, unset)] if unset else []
    words += [
        f"{name}={'REMOVED' if is_secret(name) else shlex.quote(value)}"
        for name, value in case.env.items()
        if value is not None
    ]
    if case.script is not None:
        words.append(shlex.join([python, case.script, *case.args]))
    elif words or case.limits:
        words.append(shlex.join(["sh", "-c", case.command or ""]))
    line = " ".join(words) or case.command or ""
    limits = [_ulimit(name, value) for name, value in case.limits.items() if name in ULIMIT_FLAGS]
    return f"({' && '.join([*limits, line])})" if limits else line
