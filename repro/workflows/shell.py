"""A case as a shell command line, to paste."""

import shlex
import sys
from collections.abc import Mapping

from repro.environments.cache.kernel_caches import without_kernel_caches
from repro.model import Case, Command
from repro.secrets import scrubbed

ULIMIT_FLAGS = {"stack": "-s", "as": "-v", "data": "-d", "memlock": "-l", "nofile": "-n", "nproc": "-u"}
_COUNTS = ("nofile", "nproc")


def _ulimit(name: str, value: int) -> str:
    amount = "unlimited" if value < 0 else value if name in _COUNTS else value >> 10
    return f"ulimit -S {ULIMIT_FLAGS[name]} {amount}"


def assignments(env: Mapping[str, str | None]) -> list[str]:
    """The words that go in front of a program."""
    unset = [word for name, value in env.items() if value is None for word in ("-u", shlex.quote(name))]
    shown = ((name, value) for name, value in env.items() if value is not None)
    return ["env"] * bool(unset) + unset + [f"{name}={shlex.quote(value)}" for name, value in shown]


def harness_command(case: Case, *options: str, python: str = "", limits: bool = False) -> str:
    """Runs the case with `repro run`. `python` is named unless it is the harness's own."""
    workload, about = scrubbed(case.workload), case.description
    words = ["repro", "run", *["--locate"] * case.aided, *workload.harness_words(about.variant), *options]
    words += ["--full-size"] * about.full_size
    chosen = python not in ("", sys.executable) and not isinstance(workload, Command)
    words += ["--python", python] if chosen else []
    for name in ("timeout", "stall") if limits else ():
        words += [f"--{name}", f"{limit:.4g}"] if (limit := getattr(case.limits, name)) else []
    words += ["--", *workload.args[-len(about.given_args) :]] if about.given_args else []
    return " ".join([*assignments(without_kernel_caches(workload.env)), scrubbed(shlex.join(words))])


def shell_command(case: Case, python: str = "python") -> str:
    """Runs the case without the harness, and leaves the shell as it was. It holds no secret."""
    workload = scrubbed(case.workload)
    limits = [_ulimit(name, value) for name, value in case.limits.resources.items() if name in ULIMIT_FLAGS]
    words = assignments(without_kernel_caches(workload.env))
    if isinstance(workload, Command) and not (words or limits):
        return workload.line
    line = " ".join([*words, shlex.join(workload.plain_words(python))])
    return f"({' && '.join([*limits, line])})" if limits else line
