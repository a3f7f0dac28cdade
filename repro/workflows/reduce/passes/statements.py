"""Drops statements, functions, classes and imports."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

import libcst as cst

from repro.engine.controller.preload import SAFE_TO_PRELOAD
from repro.workflows.reduce.edit import Context, Edit
from repro.workflows.reduce.layout import assignment, code, is_docstring, is_import, sole

_CHATTER = re.compile(r"(print|logging\.\w+|_?log(ger)?\.\w+)\(", re.IGNORECASE)
_WIRING = 0.15
_OPTION = re.compile(r"""\w+\.add_argument\(\s*(?:["']-\w["'],\s*)?["']-*([\w-]+)""")


def drop_statements(context: Context) -> Iterator[Edit]:
    program = context.program
    risks: dict[cst.CSTNode, tuple[Hashable, float]] = {
        statement: _risk(context, statement) for statement in program.statements
    }
    for statement in program.statements:
        if is_import(statement):
            continue
        dropped = context.names.dependents(statement)
        inner = [node for each in dropped for node in program.subtree(each) if node in risks]
        if any(program.ids[node] in context.hints.frozen for node in inner):
            continue
        # What only holds a class together does not matter once the class goes.
        inner = [node for node in inner if node is statement or risks[node][1] != _WIRING]
        changes = dict.fromkeys(dropped, ())
        if _is_dead(context, statement):
            yield context.edit("dead", statement, 0.98, changes)
        else:
            yield Edit(changes, dict(map(risks.__getitem__, inner)), program.gain(changes))


def _is_dead(context: Context, statement: cst.BaseStatement) -> bool:
    """A function or class that nothing names. A method may be called by the library."""
    if isinstance(statement, cst.FunctionDef) and context.names.is_method(statement):
        return False
    return isinstance(statement, cst.FunctionDef | cst.ClassDef) and context.names.is_unused(statement)


def _risk(context: Context, statement: cst.BaseStatement) -> tuple[Hashable, float]:
    number = context.program.ids[statement]
    small = sole(statement)
    if number in context.hints.failing:
        return ("drop", number), 0.05
    if number in context.hints.unreached or is_docstring(statement) or isinstance(small, cst.Pass):
        return ("unreached", number), 0.995
    if _is_wiring(context, statement):
        return ("wiring", number), _WIRING
    if context.names.is_unused(statement):
        return ("unused", number), 0.93
    if small is None or _CHATTER.match(code(small)) or _OPTION.match(code(small)):
        return ("drop", number), 0.96
    return ("drop", number), 0.5 if isinstance(small, cst.Return) else 0.85


def _is_wiring(context: Context, statement: cst.BaseStatement) -> bool:
    """Needed by other code in a way that the names do not show."""
    names = context.names
    if any(not names.use[node].certain for each in names.defined_by(statement) for node in names.uses[each]):
        return True
    if isinstance(statement, cst.FunctionDef):
        return names.is_hook(statement)
    small = sole(statement)
    text = code(small) if small else ""
    if option := _OPTION.match(text):
        return re.search(rf"\.{option[1].replace('-', '_')}\b", context.program.source) is not None
    return text.startswith("super(")


def drop_imports(context: Context) -> Iterator[Edit]:
    program, names = context.program, context.names
    for statement in filter(is_import, program.statements):
        small = sole(statement)
        aliases = program.all(cst.ImportAlias, statement)
        module = small.module if isinstance(small, cst.ImportFrom) else None
        sources = [module] if module else [alias.name for alias in aliases]
        late = any(code(name).partition(".")[0] in SAFE_TO_PRELOAD for name in sources)
        spare = [
            alias
            for alias in aliases
            if all(len(names.use[node].bindings) > 1 for node in names.uses.get(alias, ()))
        ]
        if spare == aliases:
            chance = 0.4 if any(names.uses.get(alias) for alias in aliases) else 0.95
            yield replace(context.edit(("import", chance), statement, chance, {statement: ()}), late=late)
        elif spare:
            yield context.edit(("names", len(spare)), statement, 0.95, dict.fromkeys(spare, ()))


def drop_targets(context: Context) -> Iterator[Edit]:
    """`unused = work()` becomes `work()`, and `a, b = x, y` becomes two lines, one of which is dropped."""
    for statement in context.program.statements:
        small = sole(statement)
        if not isinstance(small, cst.Assign):
            continue
        target, value = small.targets[0].target, small.value
        if context.names.is_unused(statement) and isinstance(value, cst.Call):
            call = cst.SimpleStatementLine([cst.Expr(value)])
            context.program.inherit(call, statement)
            yield context.edit("target", statement, 0.3, {statement: (call,)})
        elif isinstance(target, cst.Tuple) and isinstance(value, cst.Tuple):
            pairs = list(zip(target.elements, value.elements, strict=False))
            for index, (name, part) in enumerate(pairs):
                if len(pairs) == 2 and isinstance(name.value, cst.BaseAssignTargetExpression):
                    changes = {statement: (assignment(name.value, part.value),)}
                    yield context.edit(("half", index), statement, 0.4, changes)
                elif len(pairs) > 2:
                    yield context.edit("pair", name, 0.4, {name: (), part: ()})


def drop_trimmings(context: Context) -> Iterator[Edit]:
    """Annotations, decorators, base classes and the later branches of `if` and `try`."""
    for node in context.program.nodes:
        parent = context.program.parent.get(node)
        match node:
            case cst.Annotation() if not isinstance(parent, cst.AnnAssign):
                yield context.edit("trim", node, 0.995, {node: ()})
            case cst.AnnAssign(target=target, value=cst.BaseExpression() as value):
                yield context.edit(
                    "trim", node, 0.6, {node: (cst.Assign([cst.AssignTarget(target)], value),)}
                )
            case cst.Decorator() | cst.Else() | cst.Finally() | cst.ExceptHandler():
                yield context.edit("trim", node, 0.6, {node: ()})
            case cst.ClassDef(bases=[_, *_]):
                bare = cst.MaybeSentinel.DEFAULT
                plain = node.with_changes(bases=[], lpar=bare, rpar=bare)
                context.program.inherit(plain, node)
                yield context.edit("trim", node, 0.3, {node: (plain,)})
