"""Removes a class that has one instance."""

from collections.abc import Iterator, Sequence

import libcst as cst

from repro.workflows.reduce.edit import Context, Edit
from repro.workflows.reduce.layout import code, sole
from repro.workflows.reduce.names import is_self
from repro.workflows.reduce.passes.blocks import body_of
from repro.workflows.reduce.passes.inlining import Substitutions, bind_arguments, only_call


def keep_one_layer(context: Context) -> Iterator[Edit]:
    """`Net()` becomes one of the last layers that it has left."""
    program, names = context.program, context.names
    for definition in program.all(cst.ClassDef):
        call = only_call(context, definition)
        members = [line for line in program.all(cst.Assign, definition) if isinstance(line.value, cst.Call)]
        layers = [line.value for line in members if code(line).startswith("self.")]
        for layer in layers if call and len(layers) <= 2 else ():
            uses = (names.use[node] for node in program.subtree(layer) if node in names.use)
            if call and not any(program.holds(definition, each) for use in uses for each in use.bindings):
                yield context.swap(("layer", program.ids[layer]), call, layer, 0.6)


def dissolve_classes(context: Context) -> Iterator[Edit]:
    """The only instance of a class becomes plain variables and functions."""
    program, names = context.program, context.names
    for definition in program.all(cst.ClassDef):
        call = only_call(context, definition)
        members = [node for node in body_of(definition.body) if not isinstance(sole(node), cst.Pass)]
        methods = {node.name.value: node for node in members if isinstance(node, cst.FunctionDef)}
        if call is None or len(methods) < len(members):
            continue
        creation = program.statement(call)
        instance = names.defined_by(creation)
        if not isinstance(program.parent[call], cst.Assign) or len(instance) != 1:
            continue
        outside = _members_as_names(context, names.uses[instance[0]], methods)
        inside = _members_as_names(context, list(filter(is_self, program.all(cst.Name, definition))), methods)
        start = methods.pop("__init__", None)
        bound = bind_arguments(context, start, call, skip=1) if start else ([], {})
        if outside is None or inside is None or bound is None:
            continue
        lines, changes = bound[0], {**inside, **bound[1]}
        changes.update((param, ()) for method in methods.values() for param in method.params.params[:1])
        setup = [line for line in body_of(start.body) if line in program.parent] if start else []
        lines[:0] = [program.rewrite(method, changes) for method in methods.values()]
        lines += filter(_has_effect, (program.rewrite(line, changes) for line in setup))
        yield context.edit("dissolve", definition, 0.7, {**outside, definition: (), creation: tuple(lines)})


def _members_as_names(
    context: Context, uses: Sequence[cst.CSTNode], methods: dict[str, cst.FunctionDef]
) -> Substitutions | None:
    """`thing.name` becomes `name` and `thing(x)` becomes `forward(x)`; None if `thing` is used whole."""
    changes: Substitutions = {}
    for use in uses:
        parent = context.program.parent[use]
        if isinstance(parent, cst.Attribute) and (
            parent in context.names.use or parent in context.names.uses
        ):
            changes[parent] = (cst.Name(parent.attr.value),)
        elif isinstance(parent, cst.Call) and "forward" in methods:
            changes[use] = (cst.Name("forward"),)
        elif not isinstance(parent, cst.Param) and "super(" not in code(context.program.statement(use)):
            return None
    return changes


def _has_effect(line: cst.BaseStatement) -> bool:
    small = sole(line)
    if isinstance(small, cst.Assign):
        return code(small.targets[0].target) != code(small.value)
    return small is None or not code(small).startswith(("super(", "pass"))
