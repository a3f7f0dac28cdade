"""How each kind of workload starts. Each function gets the notes and the workload's file."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from repro.engine.worker._repro_notes import Notes


def script(notes: Notes, path: str) -> None:
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(sys.modules["__main__"]))


def _ours(name: str) -> Any:
    """Our folder has left the path by now."""
    sys.path.insert(0, os.path.dirname(__file__))
    try:
        return __import__(name)
    finally:
        del sys.path[0]


def _as_with_m(name: str, *first: str) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd()
    sys.argv[:1] = ["-m", *first]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[1:] = ["-m", name, *sys.argv[1:]]
    # A spawned process would run that file again.
    del sys.modules["__main__"].__file__


def module(notes: Notes, path: str, name: str) -> None:
    _as_with_m(name)
    __import__("runpy")._run_module_as_main(name)


def tests(notes: Notes, path: str, node: str) -> None:
    run = _ours("_repro_tests").run
    _as_with_m("pytest", node)
    run(notes)


def notebook(notes: Notes, path: str, cells: list[tuple[int, str, bool, bool]]) -> None:
    _ours("_repro_cells").run(notes, path, cells)
