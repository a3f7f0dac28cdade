"""Replaces a compound statement with its body."""

from collections.abc import Iterator, Sequence

import libcst as cst

from repro.workflows.reduce.edit import Context, Edit
from repro.workflows.reduce.layout import assignment, code
from repro.workflows.reduce.passes.values import seen_value


def body_of(block: cst.BaseSuite) -> tuple[cst.BaseStatement, ...]:
    if isinstance(block, cst.SimpleStatementSuite):
        return (cst.SimpleStatementLine(block.body),)
    return tuple(cst.ensure_type(block, cst.IndentedBlock).body)


def unwrap_blocks(context: Context) -> Iterator[Edit]:
    for statement in context.program.statements:
        if context.program.ids[statement] in context.hints.frozen:
            continue
        for index, body in enumerate(_bodies(context, statement)):
            reached = not any(context.program.ids.get(each) in context.hints.unreached for each in body[:1])
            changes = context.names.with_orphans({statement: body})
            yield context.edit(("unwrap", index), statement, 0.7 if reached else 0.04, changes)


def _bodies(context: Context, statement: cst.BaseStatement) -> Iterator[tuple[cst.BaseStatement, ...]]:
    match statement:
        case cst.If(body=body, orelse=orelse):
            yield body_of(body)
            if orelse:
                yield body_of(orelse.body) if isinstance(orelse, cst.Else) else (orelse,)
        case cst.Try(body=body):
            yield body_of(body)
        case cst.While(body=body) if not _jumps(context, statement):
            yield body_of(body)
        case cst.With(body=body, items=items):
            named = [
                assignment(item.asname.name, item.item)
                for item in items
                if item.asname and context.names.uses.get(item.asname.name) != []
            ]
            yield (*named, *body_of(body))


def _jumps(context: Context, loop: cst.CSTNode) -> bool:
    """Whether a `break` or `continue` belongs to this loop."""
    program = context.program
    jumps = [*program.all(cst.Break, loop), *program.all(cst.Continue, loop)]
    return any(
        next(outer for outer in program.ancestors(jump) if isinstance(outer, cst.For | cst.While)) is loop
        for jump in jumps
    )


def unwrap_loops(context: Context) -> Iterator[Edit]:
    """Runs a loop's body once, or as often as before on made-up data, which frees the data loader."""
    names = context.names
    for loop in context.program.all(cst.For):
        body = body_of(loop.body)
        used = [name for name in context.program.all(cst.Name, loop.target) if names.uses.get(name)]
        start = _seen_targets(context, used)
        if not _jumps(context, loop):
            first = cst.Call(cst.Name("next"), [cst.Arg(cst.Call(cst.Name("iter"), [cst.Arg(_bare(loop))]))])
            fetch = [assignment(loop.target, first)] if used else [cst.SimpleStatementLine([cst.Expr(first)])]
            if start is not None:
                yield context.edit(
                    ("once", *map(code, start)), loop, 0.55, names.with_orphans({loop: (*start, *body)})
                )
            if used and not any(map(names.only_binding, used)):
                yield context.edit("body", loop, 0.4, names.with_orphans({loop: body}))
            if not code(loop.iter).startswith("range("):
                yield context.edit("first", loop, 0.3, {loop: (*fetch, *body)})
        turns = context.seen(body[0]) if body else None
        if start is not None and turns and turns.count > 1:
            counted = cst.For(
                cst.Name("_"),
                cst.parse_expression(f"range({turns.count})"),
                cst.IndentedBlock([*start, *body]),
            )
            yield context.edit("counted", loop, 0.45, names.with_orphans({loop: (counted,)}))
        match loop:
            case cst.For(
                target=cst.Tuple(elements=[cst.Element(value=index), cst.Element(value=item)]),
                iter=cst.Call(func=cst.Name("enumerate"), args=[cst.Arg(value=items), *_]),
            ) if index not in used:
                yield context.edit("enumerate", loop, 0.95, {loop.target: (item,), loop.iter: (items,)})


def _bare(loop: cst.For) -> cst.BaseExpression:
    if isinstance(loop.iter, cst.Tuple) and not loop.iter.lpar:
        return cst.List(loop.iter.elements)
    return loop.iter


def _seen_targets(context: Context, used: Sequence[cst.Name]) -> list[cst.BaseStatement] | None:
    """Assignments that stand in for the loop's variables; None if a value is unknown."""
    lines = []
    for name in used:
        value = next(filter(None, (seen_value(context, use) for use in context.names.uses[name])), None)
        if value is None:
            return None
        lines.append(assignment(name.value, value))
    return lines
