"""Whether a signal may still end a wait. Linux lists handlers and POSIX timers, but no pending alarm."""

import ast
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from repro.errors import ReproError
from repro.evidence.programs import kind_of, shell_source
from repro.evidence.symbols import is_system
from repro.machine import procfs
from repro.model import Process, Script
from repro.model.header import statements
from repro.model.imports import find_imports
from repro.model.notebook import read_code, split_cell

# A call, Python's ways to name the function, and Perl's statement.
_SETS_AN_ALARM = re.compile(
    r"\b(u?alarm|setitimer)\(|(\bsignal\.|from signal import[\s\w,(]*)(alarm|setitimer)|\balarm ([\d$]|shift)"
)
_CTRL_C = re.compile("KeyboardInterrupt|BaseException")
# Libraries catch these to report a fault or to redraw. The C library keeps 32 and 33 for itself.
_CAUGHT_BY_LIBRARIES = {
    *(signal.Signals[f"SIG{name}"] for name in "SEGV BUS FPE ILL ABRT TRAP SYS PIPE XFSZ WINCH".split()),  # noqa: SIM905
    *(32, 33),
}
_INTERPRETER_DATA = re.compile(
    r"^(\w+)-(\w+) rw.* \S*/(?:lib)?python[\d.]*[a-z]*(?:\.so[\d.]*)?(?: \(deleted\))?\n"
    r"(?:\2-(\w+) rw.* 0 *\n)?",
    re.MULTILINE,
)


def expects_a_signal(pid: int, ours: int) -> bool:
    """Whether it has a timer, or a handler besides Python's default for Ctrl-C and the one that is `ours`."""
    if kind_of(pid) == "shell":
        # A shell with an exit trap catches every signal, but runs a trap only between commands or in `wait`.
        source = shell_source(pid)
        return bool(re.search(r"\btrap\b", source) and re.search(r"\b(wait|read)\b", source))
    caught = procfs.signals(pid, "SigCgt") - {signal.SIGCHLD, ours}
    if handlers := python_handlers(pid):
        caught -= {n for n in _CAUGHT_BY_LIBRARIES if n > 31 or handlers[n] == handlers[signal.SIGKILL]}
        caught -= {signal.SIGINT} if _is_default(pid, handlers[signal.SIGINT]) else set()
    else:
        caught -= _CAUGHT_BY_LIBRARIES
    return bool(caught or procfs.read(pid, "timers"))


def python_handlers(pid: int) -> Sequence[int]:
    """The address of each signal's handler. The kernel sees one C function behind them all.

    CPython keeps a flag and a pointer for each signal in its static data. The table is known by its shape:
    None for the C library's two signals, amid a row of SIG_DFL.
    """
    for start, end, further in _INTERPRETER_DATA.findall(procfs.read(pid, "maps")):
        size = min(int(further or end, 16) - int(start, 16), 16 << 20)
        words = memoryview(procfs.memory(pid, int(start, 16), size)).cast("Q")
        # Every 19th word is sure to hit the row of real-time signals once.
        rows = (at for at in range(128, len(words) - 64, 19) if words[at] and words[at] == words[at + 2])
        for first in (
            first for at in rows if words[at] == words[at + 4] for first in range(at - 68, at - 128, -2)
        ):
            table = words[first : first + 128 : 2].tolist()
            shaped = not table[0] and 0 != table[32] == table[33] != table[34] != 0
            if shaped and {table[signal.SIGKILL], table[signal.SIGSTOP]} == set(table[34:56]):
                return table
    return ()


def _is_default(pid: int, handler: int) -> bool:
    """A built-in function points to its definition, and that to its name."""
    name = b"default_int_handler\0"
    definitions = memoryview(procfs.memory(pid, handler, 48).ljust(48, b"\0")).cast("Q")
    names = (int.from_bytes(procfs.memory(pid, each, 8), "little") for each in definitions)
    return any(procfs.memory(pid, address, len(name)) == name for address in names)


def code_expects_a_signal(processes: Sequence[Process], command: str) -> bool:
    """An alarm without a handler, and a wait for Ctrl-C or SIGCHLD, show only in the code."""
    for line in (command, *(procfs.read(process.pid, "cmdline") for process in processes)):
        if _SETS_AN_ALARM.search(line) or "KeyboardInterrupt" in line:
            return True
    lines: dict[tuple[Path, bool], set[int]] = {}
    for process in processes:
        folder = procfs.link(process.pid, "cwd")
        for frame in (frame for thread in process.threads for frame in thread.frames):
            if frame.kind == "python" and not is_system(frame):
                lines.setdefault((Path(folder, frame.file), "-packages/" not in frame.file), set()).add(
                    frame.line
                )
    for (file, own), numbers in lines.items():
        with suppress(ReproError):
            beside = find_imports(Script(split_cell(str(file))[0])).files if own else []
            sources = list(map(read_code, dict.fromkeys([file.resolve(), *beside])))
            if own and (_catches_ctrl_c(sources[0], numbers) or "SIGCHLD" in sources[0]):
                return True
            if any(_SETS_AN_ALARM.search(re.sub(r"(?m)(^|\s)# .*", "", source)) for source in sources):
                return True
    return False


def _catches_ctrl_c(source: str, lines: set[int]) -> bool:
    """Around any of these lines. If we cannot parse it, we can only look for the word."""
    tree = statements(source)
    for node in (node for statement in tree for node in ast.walk(statement)):
        if isinstance(node, ast.Try | ast.With):
            around = any(node.lineno <= line <= (node.body[-1].end_lineno or 0) for line in lines)
            if around and any(guard is None or _CTRL_C.search(ast.unparse(guard)) for guard in _guards(node)):
                return True
    return not tree and bool(_CTRL_C.search(source))


def _guards(node: ast.Try | ast.With) -> list[ast.expr | None]:
    if isinstance(node, ast.With):
        return [item.context_expr for item in node.items]
    return [handler.type for handler in node.handlers if not isinstance(handler.body[-1], ast.Raise)]
