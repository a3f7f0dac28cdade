"""Refuses a path that is no script, and says what to type instead."""

import ast
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from repro.errors import ReproError
from repro.model.header import read_source, statements

_PYTHON_SUFFIXES = (".py", ".pyw")


def require_script(path: str, typed: Sequence[str]) -> None:
    """`typed` are all the words that stand for the workload."""
    if not os.path.exists(path):
        raise ReproError(f"cannot read {path}: No such file or directory{_instead(path, typed)}")
    if not path.endswith(_PYTHON_SUFFIXES) and os.path.isfile(path) and not _is_python(Path(path)):
        raise ReproError(f"{path} is not a Python script; {_for_other_file(path, typed)}")
    source = read_source(Path(path))
    top = statements(source) if re.search(r"(?m)^from +\.", source) else []
    if any(isinstance(each, ast.ImportFrom) and each.level for each in top) and "__package__" not in source:
        raise ReproError(
            f"{path} is part of a package; from the folder above that, give -m {module_name(path)}"
        )


def module_name(path: str) -> str:
    file = Path(os.path.abspath(path)).with_suffix("")
    packages = [folder for folder in file.parents if (folder / "__init__.py").exists()]
    top = next((folder for folder in file.parents[1:] if folder not in packages), file.parent)
    return ".".join(file.relative_to(top).parts).removesuffix(".__main__")


def _is_python(path: Path) -> bool:
    """JSON and much YAML are valid Python, and do nothing."""
    try:
        source = read_source(path)
    except ReproError:
        return False
    if source.startswith("#!"):
        return bool(re.search(r"python|\buv\b", source.partition("\n")[0]))
    nodes = (node for statement in statements(source) for node in ast.walk(statement))
    code = ast.Import | ast.ImportFrom | ast.Call | ast.Raise
    if path.suffix:
        return any(isinstance(node, code) for node in nodes)
    return not source.strip() or any(isinstance(node, code | ast.Assign) for node in nodes)


def as_command(words: Sequence[str]) -> str:
    return f"give --command {shlex.quote(shlex.join(words))}"


def _for_other_file(path: str, typed: Sequence[str]) -> str:
    if re.fullmatch(r"core(\..*)?|.*\.core", os.path.basename(path)):
        return f"for a core file, use `repro inspect {shlex.quote(path)}`"
    if path != typed[0]:
        return "a script's own arguments go after --"
    if os.access(path, os.X_OK):
        return as_command([os.path.join(".", path), *typed[1:]])
    if path.endswith((".sh", ".bash", ".sbatch", ".slurm")):
        return as_command(["bash", *typed])
    return "give a .py file, a .ipynb file, FILE::TEST, -m MODULE or --command LINE"


def _instead(path: str, typed: Sequence[str]) -> str:
    if path != typed[0]:
        return "" if path.endswith(_PYTHON_SUFFIXES) else "; a script's own arguments go after --"
    if is_program(path):
        return f"; to run a program, {as_command(typed)}"
    if " " in path and is_program(path.split()[0]):
        return f"; to run a command line, give --command {shlex.quote(path)}"
    if os.path.isfile(path.partition(":")[0]):
        return f"; a test's id has two colons: {shlex.quote(path.replace(':', '::', 1))}"
    if os.path.isfile(path.replace(".", "/") + ".py"):
        return f"; to run a module, give -m {path}"
    return ""


def is_program(word: str) -> bool:
    return bool(shutil.which(word) or re.fullmatch(r"python[\d.]*|pytest|torchrun|mpirun|srun", word))
