"""Copies of a script with its leading imports in another order."""

import tokenize
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import libcst as cst

from repro.disk import replace_file, writing
from repro.engine.controller.preload import INERT
from repro.model.header import read_source
from repro.secrets import scrubbed_source
from repro.workflows.reduce.layout import code, is_docstring, is_import, sole


def import_orders(script: Path, folder: Path) -> Iterator[tuple[str, str, str]]:
    """Each order's name, its script, and a script made in the same way with the order unchanged."""
    script = script.resolve()
    try:
        module = cst.parse_module(read_source(script))
        # Printing a tree recurses, and parsing one does not.
        code(module)
    except (cst.ParserSyntaxError, RecursionError):
        return
    start = len(list(takewhile(_must_lead, module.body)))
    imports = [
        line for statement in takewhile(is_import, module.body[start:]) for line in _one_each(statement)
    ]
    rest = module.body[start + len(list(takewhile(is_import, module.body[start:]))) :]
    # The copy must find what lies beside the original.
    home = cst.parse_statement(
        f"import sys as _sys; _sys.path[0] = {str(script.parent)!a}; "
        f"_sys.argv[0] = __file__ = {str(script)!a}"
    )

    def write(number: int, order: Sequence[cst.BaseStatement]) -> str:
        path = folder / f"import-order-{number}" / script.name
        source = module.with_changes(body=[*module.body[:start], home, *order, *rest]).code
        with writing(folder):
            replace_file(path, source.encode(_encoding(script)))
        return str(path)

    for number, (name, order) in enumerate(_orders(imports), 1):
        yield name, write(number, order), write(0, imports)


def keep_copy(copy: Path, folder: Path) -> str:
    """For a person to run, once the scratch folder is gone."""
    path = folder / copy.parent.name / copy.name
    with writing(folder):
        replace_file(path, scrubbed_source(read_source(copy)).encode(_encoding(copy)))
    return str(path)


def _encoding(script: Path) -> str:
    """The copy keeps the original's coding line, and so its encoding."""
    with tokenize.open(script) as file:
        return file.encoding


def _must_lead(statement: cst.BaseStatement) -> bool:
    return is_docstring(statement) or (is_import(statement) and _package(statement) == "__future__")


def _one_each(statement: cst.BaseStatement) -> list[cst.BaseStatement]:
    """`import a, b` as two lines."""
    small = sole(statement)
    if isinstance(small, cst.Import) and len(small.names) > 1:
        aliases = (alias.with_changes(comma=cst.MaybeSentinel.DEFAULT) for alias in small.names)
        return [cst.SimpleStatementLine([cst.Import([alias])]) for alias in aliases]
    return [statement]


def _package(statement: cst.BaseStatement) -> str:
    small = sole(statement)
    name = small.names[0].name if isinstance(small, cst.Import) else getattr(small, "module", None)
    return code(name).partition(".")[0] if name else "."


def _orders(imports: Sequence[cst.BaseStatement]) -> Iterator[tuple[str, list[cst.BaseStatement]]]:
    """Each package first. Most of the standard library loads nothing that could clash, and stays put."""
    packages = list(dict.fromkeys(name for name in map(_package, imports) if name not in INERT))
    for package in packages[1:]:
        order = sorted(imports, key=lambda statement: _package(statement) != package)
        yield f"{package} imported before {packages[0]}", order
    if len(packages) > 2:
        order = sorted(imports, key=lambda statement: _package(statement) == packages[0])
        yield f"{packages[0]} imported last", order
