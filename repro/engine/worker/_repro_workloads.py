"""How each kind of workload starts. Each function gets the notes and the workload's file."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from repro.engine.worker._repro_notes import Notes
    from repro.engine.worker._repro_script import note_exception
else:
    from _repro_script import note_exception

SKIP_STATUS, NO_TESTS = 77, 5


def script(notes: Notes, path: str) -> None:
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(sys.modules["__main__"]))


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


class _Tests:
    """A plugin of pytest's. Under xdist several tests run at once, and in other processes."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._running: list[str] = []
        self.failed: dict[str, BaseException] = {}
        self.crashed: list[str] = []
        self.skipped = "no test was collected"
        self.ran = False
        # pytest would turn it on for itself. Its dump would bury the last words, or take the place of ours.
        self._faulthandler = vars(__import__("faulthandler"))
        self._enable, self._faulthandler["enable"] = self._faulthandler["enable"], lambda *_, **__: None

    def pytest_sessionstart(self) -> None:
        self._faulthandler["enable"] = self._enable

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running.append(nodeid)
        self._notes.set_step("".join(self._running[:1]))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._running = [each for each in self._running if each != nodeid]
        self._notes.set_step("".join(self._running[:1]))

    def pytest_runtest_logreport(self, report: Any) -> None:
        when = getattr(report, "when", "")
        if report.failed:
            self.failed.setdefault(report.nodeid, RuntimeError(str(report.longrepr)))
        if report.failed and when == "???":
            self.crashed.append(report.nodeid)
            self.pytest_runtest_logfinish(report.nodeid)
        if report.skipped and isinstance(report.longrepr, tuple):
            self.skipped = report.longrepr[2]
        elif when == "call":
            self.ran = True

    pytest_collectreport = pytest_runtest_logreport

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        # Only the first is kept, since it holds on to all that its frames do.
        if not set(self.failed) - {report.nodeid}:
            error = call.excinfo.value
            self.failed[report.nodeid] = (report.when == "collect" and error.__cause__) or error


def tests(notes: Notes, path: str, node: str) -> None:
    _as_with_m("pytest", node)
    pytest, seen = __import__("pytest"), _Tests(notes)
    sys.argv[0] = os.path.join(pytest.__path__[0], "__main__.py")
    status = int(pytest.main(sys.argv[1:], plugins=[seen]))
    if status and seen.failed:
        first = (seen.crashed or list(seen.failed))[0]
        notes.set_step(first if len(seen.crashed) < 2 else "")
        note_exception(notes, seen.failed[first])
        notes.write("tests", list(seen.failed)[:10_000], status)
    elif status in (0, NO_TESTS) and not seen.ran:
        print(seen.skipped)
        status = SKIP_STATUS
    sys.exit(status)


def _plain_cells() -> Callable[[str, str], None]:
    import ast
    import builtins
    import linecache

    vars(builtins)["display"] = lambda *values, **_: print(*map(repr, values), sep="\n")
    names = vars(sys.modules["__main__"])

    def run_cell(code: str, file: str) -> None:
        linecache.cache[file] = (len(code), None, code.splitlines(True), file)
        tree = ast.parse(code, file)
        # Jupyter shows the last expression's value, and that may be what crashes.
        shown = tree.body and isinstance(tree.body[-1], ast.Expr) and not code.rstrip().endswith(";")
        last = ast.Interactive([tree.body.pop()] if shown else [])
        exec(compile(tree, file, "exec", dont_inherit=True), names)
        exec(compile(last, file, "single", dont_inherit=True), names)

    return run_cell


def _ipython_cells() -> Callable[[str, str], None]:
    core = __import__("IPython.core.interactiveshell").core
    config = __import__("traitlets.config").config.Config({"HistoryManager": {"enabled": False}})
    # It would print each error before we do, and borrow the packages of whichever environment is active.
    silent = dict.fromkeys(("showtraceback", "showsyntaxerror", "init_virtualenv"), lambda *_, **__: None)
    kind: Any = type("Shell", (core.interactiveshell.InteractiveShell,), silent)
    shell = kind.instance(config=config, user_module=sys.modules["__main__"])

    def run_cell(code: str, file: str) -> None:
        shell.compile.get_code_name = lambda *_: file
        shell.run_cell(code, store_history=True).raise_error()

    return run_cell


def notebook(notes: Notes, path: str, cells: list[tuple[int, str, bool, bool]], ipython: bool) -> None:
    os.chdir(os.path.dirname(path))
    # A figure would open a window, and wait for it to be closed.
    os.environ.setdefault("MPLBACKEND", "agg")
    del sys.modules["__main__"].__file__
    run_cell = _ipython_cells() if ipython else _plain_cells()
    for number, code, may_raise, installs in cells:
        notes.set_step(str(number))
        if installs:
            print(f"repro: cell {number} may not install packages; use --with", file=sys.stderr)
        try:
            run_cell(code, f"{path}#{number}")
        except Exception:
            if not may_raise:
                raise
    notes.set_step("")
