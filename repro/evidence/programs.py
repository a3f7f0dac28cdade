"""What a process runs, and who started it."""

import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from repro.evidence.backtrace import INTERPRETER
from repro.machine import procfs

Kind = Literal["shell", "python", "other"]
LARGEST_SHELL_SCRIPT = 1 << 20
_SHELLS = ("sh", "dash", "bash", "zsh", "ksh", "mksh", "ash")
# Where bash and dash keep their script open.
_SCRIPT_DESCRIPTORS = (255, 10)


class Ancestor(Struct, frozen=True):
    """A process above another. A shell stands for its subshells too."""

    pid: int
    kind: Kind
    started: tuple[str, ...] = ()
    """The command line with which it started the next one down. Empty if that is a subshell."""
    source: str = ""
    """A shell's script or `-c` text, if it can be read. For a Python, the start of its command line."""
    piped: bool = False
    """The next one down wrote into a pipe that this shell made."""


def kind_of(pid: int) -> Kind:
    program = procfs.link(pid, "exe").removesuffix(" (deleted)")
    name = os.path.basename(program)
    if name in _SHELLS or (name == "busybox" and procfs.read(pid, "comm").strip() in _SHELLS):
        return "shell"
    return "python" if INTERPRETER.search(program) else "other"


def has_python(pid: int) -> bool:
    """As its program, or embedded in it."""
    return "python" in procfs.read(pid, "maps")


def is_job(words: Sequence[str]) -> bool:
    """Whether a Python runs a script, a module or tests, unlike a one-line query or a tool such as pip."""
    program = re.sub(r"^(-[WX] ?\S+ |-[bBdEIOPqsSuv]+ )*", "", " ".join(words[1:10]))
    tools = re.escape(os.path.dirname("".join(words[:1])) or "/bin")
    return bool(words) and not re.match(rf"-\w*c |-m ?pip\b|{tools}/(?!pytest|torchrun)[\w-]+( |$)", program)


def is_subshell(pid: int) -> bool:
    return kind_of(pid) == "shell" and procfs.words(pid) == procfs.words(procfs.parent_of(pid))


def shell_source(pid: int) -> str:
    while is_subshell(pid):
        pid = procfs.parent_of(pid)
    words = procfs.words(pid)[1:]
    operands = (at for at, word in enumerate(words) if word[:1] not in "-+" and words[at - 1][-1:] != "o")
    first = next(operands, 0 if len(words) == 1 else len(words))
    options = "".join(word[1:] for word in words[:first] if re.fullmatch(r"-[A-Za-z]+", word))
    prelude = "set -e\n" * ("e" in options) + "set -o pipefail\n" * ("pipefail" in words[:first])
    if "c" in options:
        return prelude + _with_sourced("".join(words[first : first + 1]), [f"/proc/{pid}/cwd"])
    for descriptor in _SCRIPT_DESCRIPTORS:
        path = f"/proc/{pid}/fd/{descriptor}"
        with suppress(OSError):
            if stat.S_ISREG((info := os.stat(path)).st_mode) and info.st_size <= LARGEST_SHELL_SCRIPT:
                folders = [f"/proc/{pid}/cwd", os.path.dirname(os.readlink(path))]
                return prelude + _with_sourced(procfs.read(pid, f"fd/{descriptor}"), folders)
    return ""


def _with_sourced(source: str, folders: Sequence[str]) -> str:
    """After the files that it sources, which may define its functions. A path's variables are dropped."""
    texts = []
    for word in re.findall(r"(?m)(?:^|[;&(]|then) *(?:source|\.) +([^;&|#\n]+)", source)[:20]:
        name = re.sub(r".*[$)}][^/]*/|[\"']| .*", "", word.strip())
        for path in (os.path.join(folder, name) for folder in folders):
            with suppress(OSError):
                if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_SHELL_SCRIPT:
                    texts.append(Path(path).read_text("utf-8", "replace"))
                    break
    return "\n".join([*texts, source])


def ancestors(pid: int, root: int, first_words: Mapping[int, tuple[str, ...]]) -> Iterator[Ancestor]:
    """From its parent up to the root; for an orphan, as far as they go. A process may have replaced the
    program that it was started with, which is then in `first_words`."""
    while pid != root:
        started = () if is_subshell(pid) else first_words.get(pid) or procfs.words(pid)
        below, piped = pid, False
        while below == pid or is_subshell(pid):
            parent, out = procfs.parent_of(pid), procfs.link(pid, "fd/1")
            if parent in (0, 1, os.getpid()):
                return
            pid, piped = parent, piped or (out.startswith("pipe:") and out != procfs.link(parent, "fd/1"))
        if (kind := kind_of(pid)) == "shell":
            yield Ancestor(pid, kind, started, shell_source(pid), piped)
        else:
            yield Ancestor(pid, kind, source=" ".join(procfs.words(pid)[1:3]))


def interpreter_of(pid: int, variables: Mapping[str, str]) -> str:
    """The path by which a Python was started, which selects its environment. It finds it in the same way."""
    name = "".join(procfs.words(pid)[:1])
    found = name if "/" in name else shutil.which(name, path=variables.get("PATH"))
    return os.path.normpath(os.path.join(procfs.link(pid, "cwd"), found or procfs.link(pid, "exe")))
