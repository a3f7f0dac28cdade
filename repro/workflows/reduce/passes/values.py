"""Puts what an expression gave in its place: `args.batch_size` becomes `32`, a batch `torch.rand(32, 8)`."""

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from repro.workflows.reduce.edit import Context, Edit
from repro.workflows.reduce.layout import code


def seen_value(context: Context, node: cst.CSTNode) -> cst.BaseExpression | None:
    seen = context.seen(node)
    if seen is None or not seen.text or ("torch." in seen.text and not context.imports_torch):
        return None
    return cst.parse_expression(seen.text)


def use_seen_values(context: Context) -> Iterator[Edit]:
    constants = defaultdict(list)
    for node in context.values:
        seen, value = context.seen(node), seen_value(context, node)
        if seen is None or value is None or isinstance(context.program.parent[node], cst.Expr):
            continue
        if seen.steady and not isinstance(value, cst.Call) and not context.program.all(cst.Call, node):
            constants[code(node), seen.text].append((node, value))
        else:
            yield context.swap(("value", seen.text), node, value, 0.55)
    for (_, text), places in constants.items():
        changes = context.names.with_orphans({node: (context.fit(value, node),) for node, value in places})
        yield context.edit(("constant", text), places[0][0], 0.97, changes)


def replace_calls(context: Context) -> Iterator[Edit]:
    """A function that is called in several places goes only if all of them do."""
    for function in context.program.all(cst.FunctionDef):
        calls = [context.program.parent[use] for use in context.names.uses.get(function, [])]
        values = {call: seen_value(context, call) for call in calls if isinstance(call, cst.Call)}
        changes = {call: (context.fit(value, call),) for call, value in values.items() if value}
        if len(changes) == len(calls) > 1:
            yield context.edit(
                ("results", *(code(new) for (new,) in changes.values())),
                function,
                0.55,
                context.names.with_orphans(changes),
            )
