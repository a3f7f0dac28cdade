"""Which of a script's imports a fork server may do ahead of it."""

import ast
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from repro.model.header import statements

SAFE_TO_PRELOAD = {"numpy", "torch", "torchvision", "intel_extension_for_pytorch"}
# These load a system library or act when imported, so their place in the order can matter.
_ACTIVE = {"ssl", "sqlite3", "tkinter", "turtle", "curses", "readline", "dbm", "this", "antigravity"}
INERT = sys.stdlib_module_names - _ACTIVE


def preloadable(source: str, args: Sequence[str], user_folders: Sequence[Path]) -> tuple[str, ...]:
    """The heavy modules among the leading imports, each after its parents."""
    names: list[str] = []
    for name in _leading_imports(statements(source), args):
        root = name.partition(".")[0]
        files = (f"{folder}/{root}{ending}" for folder in user_folders for ending in (".py", "/__init__.py"))
        if (root not in SAFE_TO_PRELOAD and root not in INERT) or any(map(os.path.exists, files)):
            break
        if root in SAFE_TO_PRELOAD:
            names += accumulate(name.split("."), lambda parent, child: f"{parent}.{child}")
    return tuple(dict.fromkeys(names))


def _leading_imports(body: list[ast.stmt], args: Sequence[str]) -> Iterator[str]:
    """An empty name stands for any other code."""
    for statement in body:
        match statement:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Import(aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(str(module), _, 0):
                yield module
            case ast.If(ast.Compare(ast.Constant(flag), [ast.In()], [subject]), then, otherwise) if (
                ast.unparse(subject) == "sys.argv"
            ):
                yield from _leading_imports(then if flag in args else otherwise, args)
            case _:
                yield ""
