"""One version of the script: its syntax tree, indexed, and the means to make the next version."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

import libcst as cst

from repro.workflows.reduce import layout

Changes = Mapping[Any, tuple[cst.CSTNode, ...]]
"""Each node, and what takes its place; nothing, to remove it."""
Node = TypeVar("Node", bound=cst.CSTNode)

_PUNCTUATION = (
    cst.BaseParenthesizableWhitespace,
    cst.TrailingWhitespace,
    cst.EmptyLine,
    cst.Comma,
    cst.Dot,
    cst.AssignEqual,
    cst.LeftParen,
    cst.RightParen,
)
_LISTS = ("args", "elements", "params", "kwonly_params", "names", "items", "bases")
_numbers = itertools.count()


class Program:
    def __init__(self, module: cst.Module, ids: Mapping[cst.CSTNode, int] | None = None) -> None:
        self.module = module
        index = _Index()
        module.visit(index)
        self.nodes, self.parent, self._spans = index.nodes, index.parent, index.spans
        known = ids or {}
        self.ids = {node: known[node] if node in known else next(_numbers) for node in self.nodes}
        """A node keeps its number from version to version, also when something inside it changes."""
        self._sums = [0.0, *itertools.accumulate(map(_own_weight, self.nodes))]

    @cached_property
    def source(self) -> str:
        return self.module.code

    @cached_property
    def lead(self) -> int:
        """How many statements the docstring and the leading imports take up."""
        leading = itertools.takewhile(
            lambda s: layout.is_import(s) or layout.is_docstring(s), self.module.body
        )
        return len(list(leading))

    def source_with(self, preamble: str, module: cst.Module | None = None) -> str:
        """The preamble goes after the leading imports, for the fork server and for `from __future__`."""
        body = list((module or self.module).body)
        body[self.lead : self.lead] = cst.parse_module(preamble).body
        return self.module.with_changes(body=body).code

    def all(self, kind: type[Node], within: cst.CSTNode | None = None) -> list[Node]:
        return [node for node in self.subtree(within or self.module) if isinstance(node, kind)]

    def subtree(self, node: cst.CSTNode) -> list[cst.CSTNode]:
        """The node and all inside it, in source order. It may be a new node that holds parts of this tree."""
        if node in self._spans:
            return self.nodes[slice(*self._spans[node])]
        inner = (child for child in node.children if not isinstance(child, _PUNCTUATION))
        return [node, *itertools.chain.from_iterable(map(self.subtree, inner))]

    def holds(self, outer: cst.CSTNode, inner: cst.CSTNode) -> bool:
        start, end = self._spans[outer]
        return start <= self._spans[inner][0] < end

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    @cached_property
    def statements(self) -> list[cst.BaseStatement]:
        return [n for n in self.nodes if isinstance(n, cst.BaseStatement) and self.statement(n) is n]

    def statement(self, node: cst.CSTNode) -> cst.BaseStatement:
        """The innermost statement around a node. An `elif` is part of its `if`."""
        while not isinstance(self.parent[node], cst.Module | cst.IndentedBlock | cst.Match):
            node = self.parent[node]
        return node if isinstance(node, cst.BaseStatement) else self.statement(self.parent[node])

    def weight(self, node: cst.CSTNode) -> float:
        """How much there is to read. Every accepted edit lowers it, so a reduction ends."""
        if node in self._spans:
            start, end = self._spans[node]
            return self._sums[end] - self._sums[start]
        return sum(map(_own_weight, self.subtree(node)))

    def outermost(self, changes: Changes) -> list[cst.CSTNode]:
        found: list[cst.CSTNode] = []
        for node in sorted(changes, key=self._spans.__getitem__):
            if not found or not self.holds(found[-1], node):
                found.append(node)
        return found

    def gain(self, changes: Changes) -> float:
        return sum(self.weight(old) - sum(map(self.weight, changes[old])) for old in self.outermost(changes))

    def rewrite(self, node: Node, changes: Changes) -> Node:
        """A copy of `node` with changes inside it. May raise `CSTValidationError`."""
        whole = changes.get(node)
        result: Any = whole[0] if whole else node.visit(_Rewriter(self, changes))
        return result  # type: ignore[no-any-return]

    def apply(self, changes: Changes) -> "Program":
        module = self.rewrite(self.module, changes)
        body = []
        for statement, blank in zip(module.body, layout.blank_lines(module.body), strict=True):
            body.append(statement.with_changes(leading_lines=[cst.EmptyLine()] if blank else []))
            self.inherit(body[-1], statement)
        return Program(module.with_changes(body=body), self.ids)

    def plain(self) -> "Program":
        return Program(layout.plain(self.module, self.inherit), self.ids).apply({})

    def inherit(self, new: cst.CSTNode, old: cst.CSTNode) -> None:
        if old in self.ids:
            self.ids.setdefault(new, self.ids[old])


def _own_weight(node: cst.CSTNode) -> float:
    match node:
        case cst.ClassDef() | cst.FunctionDef():
            return 40
        case cst.SimpleStatementLine(body=[cst.Pass()]):
            return 0
        case cst.BaseCompoundStatement() | cst.Else() | cst.ExceptHandler() | cst.Finally():
            return 16
        case cst.SimpleStatementLine() | cst.Decorator():
            return 10
        case cst.Integer():
            return 0.5 + node.evaluated_value.bit_length() / 4
        case cst.Name():
            return 1 if node.value in ("True", "False", "None") else 3
        case cst.BaseExpression() | cst.FormattedStringText():
            return 1
    return 0


class _Index(cst.CSTVisitor):
    def __init__(self) -> None:
        self.nodes: list[cst.CSTNode] = []
        self.parent: dict[cst.CSTNode, cst.CSTNode] = {}
        self.spans: dict[cst.CSTNode, tuple[int, int]] = {}
        self._open: list[int] = []

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, _PUNCTUATION):
            return False
        if self._open:
            self.parent[node] = self.nodes[self._open[-1]]
        self._open.append(len(self.nodes))
        self.nodes.append(node)
        return True

    def on_leave(self, original_node: cst.CSTNode) -> None:
        if not isinstance(original_node, _PUNCTUATION):
            self.spans[original_node] = (self._open.pop(), len(self.nodes))


class _Rewriter(cst.CSTTransformer):
    """Copies only the nodes between the root and a change; the rest is shared with the old tree."""

    def __init__(self, program: Program, changes: Changes) -> None:
        self._program, self._changes = program, changes
        self._path = {ancestor for node in changes for ancestor in program.ancestors(node)}

    def on_visit(self, node: cst.CSTNode) -> bool:
        return node in self._path and node not in self._changes

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if original_node in self._changes:
            new = self._changes[original_node]
            return cst.FlattenSentinel(new) if len(new) > 1 else new[0] if new else cst.RemovalSentinel.REMOVE
        if original_node not in self._path:
            return original_node
        updated_node = self._mend_commas(original_node, updated_node)
        if isinstance(updated_node, cst.SimpleStatementLine):
            updated_node = layout.joined(updated_node)
        self._program.inherit(updated_node, original_node)
        return updated_node

    def _mend_commas(self, old: cst.CSTNode, new: cst.CSTNode) -> cst.CSTNode:
        """A list that lost its last item ends as it did before."""
        for name in _LISTS:
            before, after = getattr(old, name, None), getattr(new, name, None)
            if isinstance(before, list | tuple) and after and self._changes.get(before[-1]) == ():
                alone = isinstance(new, cst.Tuple) and len(after) == 1
                last = after[-1].with_changes(comma=cst.MaybeSentinel.DEFAULT if alone else before[-1].comma)
                self._program.inherit(last, after[-1])
                new = new.with_changes(**{name: [*after[:-1], last]})
        return new
