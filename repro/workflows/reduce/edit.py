"""What a pass proposes, and what it may look at to do so."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import libcst as cst

from repro.workflows.reduce.layout import code, is_import
from repro.workflows.reduce.names import Names
from repro.workflows.reduce.program import Changes, Program

_OPAQUE = (cst.Import, cst.ImportFrom, cst.Annotation, cst.Decorator, cst.FormattedString, cst.MatchPattern)
_OPERATORS = (
    cst.BinaryOperation,
    cst.UnaryOperation,
    cst.BooleanOperation,
    cst.Comparison,
    cst.ComparisonTarget,
    cst.IfExp,
)
_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BaseString, cst.BaseList, cst.BaseDict)
_VALUE_FIELDS = ("value", "test", "iter", "default", "elt")


@dataclass(frozen=True, eq=False)
class Edit:
    changes: Changes
    risks: Mapping[Hashable, float]
    """What must all be harmless for the failure to survive, each with a first guess at that chance."""
    gain: float
    late: bool = False
    """It changes what the fork server preloads, so it waits until little else is left."""


@dataclass(frozen=True)
class Seen:
    """What an expression gave in a watched run."""

    text: str
    """Python that builds the last value, or one like it; empty if there is none."""
    steady: bool
    count: int
    """At least the number of times it ran, and under twice that."""


@dataclass
class Hints:
    """By node number. They only choose what to try first: every candidate is judged by running it."""

    seen: dict[int, Seen] = field(default_factory=dict)
    unreached: set[int] = field(default_factory=set)
    failing: set[int] = field(default_factory=set)
    """The statements in the failure's backtrace."""
    frozen: set[int] = field(default_factory=set)
    """Statements that raise the failure themselves: `assert False` would be the same failure, and no use."""


class Context:
    def __init__(self, program: Program, hints: Hints) -> None:
        self.program, self.hints = program, hints
        self.names = Names(program)
        # With another process number, these would signal a stranger.
        kills = [call for call in program.all(cst.Call) if "kill" in code(call.func).rpartition(".")[2]]
        frozen = [node for node in program.statements if program.ids[node] in hints.frozen]
        self._fixed = {node for root in [*kills, *frozen] for node in program.subtree(root)}
        self.may_use_values = not self._fixed

    def edit(self, kind: Hashable, node: cst.CSTNode, chance: float, changes: Changes) -> Edit:
        return Edit(changes, {(kind, self.program.ids[node]): chance}, self.program.gain(changes))

    def swap(self, kind: Hashable, old: cst.CSTNode, new: cst.BaseExpression | None, chance: float) -> Edit:
        """Replaces or removes part of an expression, and drops what was there only for its sake."""
        changes = {old: (self.fit(new, old),) if new else ()}
        return self.edit(kind, old, chance, self.names.with_orphans(changes))

    def seen(self, node: cst.CSTNode) -> Seen | None:
        return self.hints.seen.get(self.program.ids.get(node, -1)) if self.may_use_values else None

    @cached_property
    def imports_torch(self) -> bool:
        return any(
            is_import(line) and code(line).split() == ["import", "torch"] for line in self.program.module.body
        )

    @cached_property
    def values(self) -> list[cst.BaseExpression]:
        """The expressions in whose place any other may stand."""
        program = self.program
        opaque = {
            part for node in program.nodes if isinstance(node, _OPAQUE) for part in program.subtree(node)
        }
        expressions = (node for node in program.nodes if isinstance(node, cst.BaseExpression))
        closed = opaque | self._fixed
        return [node for node in expressions if node not in closed and self._is_read(node)]

    def _is_read(self, node: cst.CSTNode) -> bool:
        parent = self.program.parent[node]
        if isinstance(parent, cst.Element | cst.StarredElement):
            return self._is_read(self.program.parent[parent])
        return isinstance(parent, _OPERATORS) or any(getattr(parent, f, None) is node for f in _VALUE_FIELDS)

    def fit(self, new: cst.BaseExpression, old: cst.CSTNode) -> cst.BaseExpression:
        """Adds the parentheses that `new` needs where `old` stands."""
        parent = self.program.parent[old]
        if new.lpar:
            return new
        needed = not isinstance(new, _ATOMS) and (
            isinstance(parent, cst.Attribute | cst.Subscript | cst.Call)
            or isinstance(new, cst.Tuple | cst.GeneratorExp | cst.Yield | cst.NamedExpr)
            or (isinstance(parent, _OPERATORS) and not isinstance(new, cst.BaseNumber))
            or "\n" in code(new)
        )
        if needed or self._touches_a_keyword(new, old):
            return new.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        return new

    def _touches_a_keyword(self, new: cst.BaseExpression, old: cst.CSTNode) -> bool:
        """As in `return(x)`."""
        try:
            if isinstance(old, cst.BaseExpression) and old.lpar:
                self.program.rewrite(self.program.statement(old), {old: (new,)})
        except cst.CSTValidationError:
            return True
        return False
