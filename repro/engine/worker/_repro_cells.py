"""Runs a notebook's cells as the main program: with IPython if it is installed, or else as plain Python."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from repro.engine.worker._repro_notes import Notes


def _plain() -> Callable[[str, str], None]:
    import __future__

    import ast
    import builtins
    import linecache

    vars(builtins)["display"] = lambda *values, **_: print(*map(repr, values), sep="\n")
    names = vars(sys.modules["__main__"])

    def run_cell(code: str, file: str) -> None:
        linecache.cache[file] = (len(code), None, code.splitlines(True), file)
        tree = compile(code, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        # Jupyter shows the last expression's value, and that may be what crashes.
        shown = tree.body and isinstance(tree.body[-1], ast.Expr) and not code.rstrip().endswith(";")
        last = ast.Interactive([tree.body.pop()] if shown else [])
        flags = __future__.annotations.compiler_flag * (names.get("annotations") is __future__.annotations)
        exec(compile(tree, file, "exec", flags, dont_inherit=True), names)
        exec(compile(last, file, "single", flags, dont_inherit=True), names)

    return run_cell


def _with_ipython() -> Callable[[str, str], None]:
    core = __import__("IPython.core.interactiveshell").core
    config = __import__("traitlets.config").config.Config({"HistoryManager": {"enabled": False}})
    errors: list[BaseException] = []

    def keep(*_: object, **__: object) -> None:
        """Magics such as %run only show an error, and go on."""
        errors.extend(filter(None, [sys.exc_info()[1]]))

    # It would borrow the packages of whichever environment is active.
    methods = {
        "showtraceback": keep,
        "showsyntaxerror": keep,
        "init_virtualenv": lambda _: None,
        "ask_exit": lambda _: sys.exit(),
    }
    kind: Any = type("Shell", (core.interactiveshell.InteractiveShell,), methods)
    shell = kind.instance(config=config, user_module=sys.modules["__main__"])

    def run_cell(code: str, file: str) -> None:
        errors.clear()
        shell.compile.get_code_name = lambda *_: file
        shell.run_cell(code, store_history=True).raise_error()
        if errors:
            raise errors[0]

    return run_cell


def run(notes: Notes, path: str, cells: list[tuple[int, str, bool, bool]]) -> None:
    from importlib.util import find_spec

    os.chdir(os.path.dirname(path))
    # A figure would open a window, and wait for it to be closed.
    os.environ.setdefault("MPLBACKEND", "agg")
    del sys.modules["__main__"].__file__
    run_cell = _with_ipython() if find_spec("IPython") else _plain()
    for number, code, may_raise, installs in cells:
        notes.set_step(str(number))
        if installs:
            print(f"repro: cell {number} may not install packages; use --with", file=sys.stderr)
        try:
            run_cell(code, f"{path}#{number}")
        except SystemExit as stop:
            if stop.code or number == cells[-1][0]:
                raise
            raise RuntimeError("it exited before its last cell").with_traceback(stop.__traceback__) from None
        except Exception:
            if not may_raise:
                raise
    notes.set_step("")
