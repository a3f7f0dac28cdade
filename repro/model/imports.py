"""What a script imports from outside the standard library and its own folder."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from repro.errors import ReproError
from repro.model.header import statements
from repro.model.notebook import read_code
from repro.model.packages import WELL_KNOWN_IMPORTS
from repro.model.workload import PytestTest, Script, Workload

MOST_FILES = 2000
_CATCHES_IMPORT = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


class Imports(Struct):
    certain: set[str] = set()
    """At the top of the script: it cannot run without them."""
    possible: set[str] = set()
    """In a function, a branch or a neighbouring module."""
    guarded: set[str] = set()
    """Only under an `except ImportError`."""
    files: list[Path] = []
    """The script and the neighbouring modules that it imports."""


def find_imports(workload: Workload) -> Imports:
    found, folders, seen = Imports(), workload.import_folders(), {*sys.stdlib_module_names, "__main__"}
    script = workload.script.resolve() if workload.script and workload.source() is not None else None
    found.files += filter(None, [script, *workload.loaded_with()])

    def note(name: str, names: set[str]) -> None:
        if name not in seen and (own := _own_files(name, folders)):
            seen.add(name)
            found.files += own[: max(MOST_FILES - len(found.files), 0)]
        elif name not in seen:
            names.add(name)

    for name in workload.tools():
        note(name, found.certain)
    for file in found.files:
        source = read_code(file)
        for name, top, guarded in _imports(source):
            certain = top and file == script and "sys.path" not in source
            # pytest's settings may add to the path.
            certain &= not isinstance(workload, PytestTest)
            note(name, found.guarded if guarded else found.certain if certain else found.possible)
    found.possible -= found.certain
    found.guarded -= found.certain | found.possible
    return found


def own_code(workload: Workload) -> str:
    """Its words, the programs among them and their neighbouring modules, as far as they can be read."""
    texts = [" ".join(workload.plain_words(""))]
    named = (
        Path(workload.cwd or "", word) for word in workload.named_files() if word.endswith((".py", ".sh"))
    )
    for each in (workload, *(Script(str(script), env=workload.env) for script in set(named))):
        with suppress(ReproError):
            texts += map(read_code, find_imports(each).files)
    return "\n".join(texts)


def _own_files(name: str, folders: list[Path]) -> list[Path]:
    for folder in folders:
        if (module := folder / f"{name}.py").is_file():
            return [module]
        # A folder without __init__.py loses to an installed package of its name.
        package = (folder / name / "__init__.py").is_file() or name not in WELL_KNOWN_IMPORTS
        if package and (modules := sorted((folder / name).rglob("*.py"))):
            return modules
    return []


def _imports(source: str) -> Iterator[tuple[str, bool, bool]]:
    """Each top-level name, whether it is imported unconditionally, and whether a failure is caught."""
    pending: list[tuple[ast.AST, bool, bool]] = [(node, True, False) for node in statements(source)]
    if not pending:
        # The target's Python may be newer than ours: read the import lines one by one.
        lines = re.findall(r"^[ \t]*((?:import|from) .*)", source.replace("(", "_"), re.MULTILINE)
        pending = [(node, False, False) for line in lines for node in statements(line)]
    while pending:
        node, top, guarded = pending.pop()
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], top, guarded) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0], top, guarded
        tried = node.body if isinstance(node, ast.Try) and any(map(_catches_import, node.handlers)) else []
        pending += [(child, False, guarded or child in tried) for child in ast.iter_child_nodes(node)]


def _catches_import(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or any(
        isinstance(node, ast.Name) and node.id in _CATCHES_IMPORT for node in ast.walk(handler.type)
    )
