"""Keeps a script that is being cut up looking as if a person wrote it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from repro.model.header import header_lines

WIDTH = 88
Inherit = Callable[[cst.CSTNode, cst.CSTNode], None]
"""Is told each new node and the one that it replaces."""
_EMPTY = cst.Module([])
_SHEBANG = re.compile(r"\A#!.*")


def code(node: cst.CSTNode) -> str:
    return _EMPTY.code_for_node(node)


def sole(statement: cst.CSTNode) -> cst.BaseSmallStatement | None:
    """What a simple line holds, if it holds one thing."""
    if isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1:
        return statement.body[0]
    return None


def is_import(statement: cst.CSTNode) -> bool:
    return isinstance(sole(statement), cst.Import | cst.ImportFrom)


def is_docstring(statement: cst.CSTNode) -> bool:
    small = sole(statement)
    return isinstance(small, cst.Expr) and isinstance(small.value, cst.SimpleString | cst.ConcatenatedString)


def assignment(target: str | cst.BaseAssignTargetExpression, value: cst.BaseExpression) -> cst.BaseStatement:
    target = cst.Name(target) if isinstance(target, str) else target
    return cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(target)], value)])


def plain(module: cst.Module, inherit: Inherit) -> cst.Module:
    """One statement a line and no comments, which would soon be untrue; the shebang and the header stay."""
    found, lines = header_lines(module.code)
    block = [f"# {line}".rstrip() for line in ("/// script", *lines, "///")] if found else []
    kept = [*_SHEBANG.findall(module.code), *block]
    header = [cst.EmptyLine(comment=cst.Comment(line)) for text in kept for line in text.split("\n")]
    return module.visit(_Plain(inherit)).with_changes(header=header, footer=[], has_trailing_newline=True)


def blank_lines(body: Sequence[cst.BaseStatement]) -> list[bool]:
    """Which top-level statements get a blank line above: after the imports, and around definitions."""
    definitions = cst.FunctionDef | cst.ClassDef
    return [
        before is not None
        and (
            isinstance(before, definitions)
            or isinstance(statement, definitions)
            or (is_import(before) and not is_import(statement))
        )
        for before, statement in zip([None, *body], body, strict=False)
    ]


def joined(line: cst.SimpleStatementLine) -> cst.SimpleStatementLine:
    """A statement that spans several lines goes on one as soon as it fits."""
    if "\n" not in code(line).strip():
        return line
    short = cst.ensure_type(line.visit(_Join()), cst.SimpleStatementLine)
    return short if len(code(short)) <= WIDTH else line


class _Plain(cst.CSTTransformer):
    def __init__(self, inherit: Inherit) -> None:
        self._inherit = inherit

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        new: Any = super().on_leave(original_node, updated_node)
        if isinstance(original_node, cst.BaseStatement):
            self._inherit(new.nodes[-1] if isinstance(new, cst.FlattenSentinel) else new, original_node)
        return new

    def leave_EmptyLine(self, original_node: Any, updated_node: Any) -> cst.RemovalSentinel:
        return cst.RemovalSentinel.REMOVE

    def leave_TrailingWhitespace(self, original_node: Any, updated_node: Any) -> cst.TrailingWhitespace:
        return cst.TrailingWhitespace()

    def leave_SimpleStatementLine(self, original_node: Any, updated_node: Any) -> Any:
        return cst.FlattenSentinel(self._lines(updated_node.body))

    def leave_SimpleStatementSuite(self, original_node: Any, updated_node: Any) -> cst.IndentedBlock:
        return cst.IndentedBlock(self._lines(updated_node.body))

    @staticmethod
    def _lines(body: Sequence[cst.BaseSmallStatement]) -> list[cst.SimpleStatementLine]:
        bare = (small.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for small in body)
        return [joined(cst.SimpleStatementLine([small])) for small in bare]


class _Join(cst.CSTTransformer):
    def leave_ParenthesizedWhitespace(self, original_node: Any, updated_node: Any) -> cst.SimpleWhitespace:
        return cst.SimpleWhitespace(" ")

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node: Any = super().on_leave(original_node, updated_node)
        tight = cst.SimpleWhitespace("")
        if isinstance(node, cst.LeftParen | cst.LeftSquareBracket | cst.LeftCurlyBrace):
            return node.with_changes(whitespace_after=tight)
        if isinstance(node, cst.RightParen | cst.RightSquareBracket | cst.RightCurlyBrace):
            return node.with_changes(whitespace_before=tight)
        if isinstance(node, cst.Call):
            args = [arg.with_changes(whitespace_after_arg=tight) for arg in _no_last_comma(node.args)]
            return node.with_changes(args=args, whitespace_before_args=tight)
        if isinstance(node, cst.List | cst.Tuple | cst.Set | cst.Dict):
            return node.with_changes(elements=_no_last_comma(node.elements))
        return node


def _no_last_comma(items: Sequence[Any]) -> list[Any]:
    return [*items[:-1], *(item.with_changes(comma=cst.MaybeSentinel.DEFAULT) for item in items[-1:])]
