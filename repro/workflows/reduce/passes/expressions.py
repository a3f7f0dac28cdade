"""Drops layers and arguments, and shrinks sizes and loop counts."""

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from repro.workflows.reduce.edit import Context, Edit
from repro.workflows.reduce.layout import code


def drop_items(context: Context) -> Iterator[Edit]:
    """An argument, a layer of a `Sequential`, an entry of a list or a table."""
    for node in context.values:
        if isinstance(node, cst.Call):
            layers = code(node.func).endswith(("Sequential", "Compose"))
            ours = _calls_own_code(context, node)
            for arg in node.args:
                if layers or arg.keyword or arg.star:
                    yield context.swap("item", arg, None, 0.7)
                elif arg is [each for each in node.args if not each.keyword][-1] and not ours:
                    yield context.swap("item", arg, None, 0.15)
        elif isinstance(node, cst.List | cst.Tuple | cst.Set | cst.Dict):
            chance = 0.7 if isinstance(node, cst.Dict) else 0.5 if isinstance(node, cst.List) else 0.15
            for element in node.elements:
                yield context.swap("item", element, None, chance)


def hoist_operands(context: Context) -> Iterator[Edit]:
    """`relu(x)`, `self.norm(x)`, `x.to(device)` and `x + y` each become `x`."""
    for node in context.values:
        discarded = isinstance(context.program.parent[node], cst.Expr)
        for index, (operand, chance) in enumerate(_operands(context, node)):
            # With the value thrown away, only an operand that does something is worth keeping.
            if not discarded or context.program.all(cst.Call, operand):
                yield context.swap(
                    ("hoist", index), node, operand, chance * _likeness(context, node, operand)
                )


def _calls_own_code(context: Context, node: cst.CSTNode) -> bool:
    use = context.names.use.get(node.func) if isinstance(node, cst.Call) else None
    return bool(use and any(isinstance(each, cst.FunctionDef | cst.ClassDef) for each in use.bindings))


def _likeness(context: Context, node: cst.CSTNode, operand: cst.CSTNode) -> float:
    """A factor on the chance: an operand of the same shape and type is a likely stand-in."""
    whole, part = context.seen(node), context.seen(operand)
    if not whole or not part:
        return 0.3 if _calls_own_code(context, node) else 1
    return 0.25 if whole.text != part.text else 1.4 if whole.text else 0.3


def _operands(context: Context, node: cst.CSTNode) -> Iterator[tuple[cst.BaseExpression, float]]:
    match node:
        case cst.Call(func=func, args=args):
            method = isinstance(func, cst.Attribute) and not context.names.is_module(func)
            if method and isinstance(func, cst.Attribute) and code(func.value) not in ("self", "super()"):
                yield func.value, 0.45
            for index, arg in enumerate(args[:2]):
                if not (arg.keyword or arg.star or isinstance(arg.value, cst.BaseNumber | cst.BaseString)):
                    yield arg.value, 0.1 if index else 0.35
            if args and code(func).endswith("path.join"):
                yield args[-1].value, 0.7
        case cst.BinaryOperation(left=left, right=right) | cst.BooleanOperation(left=left, right=right):
            yield left, 0.45
            yield right, 0.35
        case cst.IfExp(body=body, orelse=orelse):
            yield body, 0.5
            yield orelse, 0.5
        case cst.UnaryOperation(expression=operand) if not isinstance(operand, cst.BaseNumber):
            yield operand, 0.3
        case cst.Subscript(value=operand) | cst.Attribute(value=cst.Call() as operand):
            yield operand, 0.2
        case cst.Tuple(elements=elements) | cst.List(elements=elements):
            for element in elements[:2]:
                yield element.value, 0.1
        case cst.ListComp(elt=item, for_in=loop) | cst.GeneratorExp(elt=item, for_in=loop):
            yield loop.iter, 0.2
            yield cst.List([cst.Element(item)]), 0.2
        case cst.DictComp(for_in=loop):
            yield loop.iter, 0.1


def shrink_numbers(context: Context) -> Iterator[Edit]:
    """One at a time, and all of one value together, since sizes must often match."""
    by_value = defaultdict(list)
    for node in context.values:
        if isinstance(node, cst.Integer) and node.value.replace("_", "").isdigit():
            by_value[node.evaluated_value].append(node)
    for value, nodes in by_value.items():
        for group in [nodes, *([node] for node in nodes)] if len(nodes) > 1 else [nodes]:
            for smaller in _smaller(value):
                changes = {node: (node.with_changes(value=str(smaller)),) for node in group}
                for old, (new,) in changes.items():
                    context.program.inherit(new, old)
                kind = ("shrink", smaller, len(group))
                yield context.edit(kind, group[0], 0.45 if group is nodes else 0.25, changes)


def _smaller(value: int) -> list[int]:
    """No finer than halving: a size at the very edge of the failure would not fail on the next machine."""
    steps = {1, 2 ** (value.bit_length() // 2), value // 2}
    return sorted(step for step in steps if 0 < step <= value // 2)
