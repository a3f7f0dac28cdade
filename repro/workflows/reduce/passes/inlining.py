"""Removes the scaffolding: variables and functions that are used once, and unused parameters."""

from collections.abc import Iterator, Sequence

import libcst as cst

from repro.workflows.reduce.edit import Context, Edit
from repro.workflows.reduce.layout import assignment, code, sole
from repro.workflows.reduce.passes.blocks import body_of

Substitutions = dict[cst.CSTNode, tuple[cst.CSTNode, ...]]
LONGEST_INLINED_LINE = 64
"""Beyond this, two lines read better than one."""


def inline_variables(context: Context) -> Iterator[Edit]:
    program, names = context.program, context.names
    for statement in program.statements:
        small, bindings = sole(statement), names.defined_by(statement)
        if not isinstance(small, cst.Assign) or [each.target for each in small.targets] != bindings[:1]:
            continue
        uses = names.uses[bindings[0]]
        if not uses or not names.only_binding(bindings[0]) or not all(_plain(context, use) for use in uses):
            continue
        home = _function_around(context, statement)
        local = home and any(
            node in names.use and not names.is_module(node) for node in program.subtree(small.value)
        )
        if home and local and not all(program.holds(home, use) for use in uses):
            continue
        if _is_simple(small.value):
            chance = 0.93
        elif len(uses) == 1 and _reads_well(context, small.value, uses[0]):
            chance = 0.6
        else:
            continue
        if not isinstance(small.value, cst.BaseString) or len(uses) < 3:
            changes = {statement: (), **_substitute(context, uses, small.value)}
            yield context.edit(("inline", len(uses)), statement, chance, changes)


def _plain(context: Context, use: cst.CSTNode) -> bool:
    """Not in an f-string, whose quoting differs between Python versions, nor in a `del` or `+=`."""
    ancestors = list(context.program.ancestors(use))
    written = isinstance(ancestors[0], cst.AugAssign) and ancestors[0].target is use
    return not written and not any(isinstance(node, cst.FormattedString | cst.Del) for node in ancestors)


def _is_simple(value: cst.CSTNode) -> bool:
    if isinstance(value, cst.Attribute):
        return _is_simple(value.value)
    return isinstance(value, cst.Name | cst.BaseNumber | cst.SimpleString)


def _reads_well(context: Context, value: cst.BaseExpression, use: cst.CSTNode) -> bool:
    program = context.program
    parent = program.parent[use]
    if isinstance(parent, cst.Call) or isinstance(program.parent[parent], cst.AssignTarget):
        return False
    # An instance keeps its name, so that its class can still be dissolved.
    maker = context.names.use.get(value.func) if isinstance(value, cst.Call) else None
    if (
        maker
        and isinstance(parent, cst.Attribute)
        and any(isinstance(b, cst.ClassDef) for b in maker.bindings)
    ):
        return False
    line = code(program.statement(use)).strip().partition("\n")[0]
    return len(line) + len(code(value)) - len(code(use)) <= LONGEST_INLINED_LINE


def _substitute(context: Context, uses: Sequence[cst.CSTNode], value: cst.BaseExpression) -> Substitutions:
    # One node may stand in a tree only once.
    return {use: (context.fit(value.deep_clone() if n else value, use),) for n, use in enumerate(uses)}


def inline_functions(context: Context) -> Iterator[Edit]:
    program, names = context.program, context.names
    for function in program.all(cst.FunctionDef):
        call = only_call(context, function)
        if call is None or function.asynchronous or names.is_method(function):
            continue
        body = body_of(function.body)
        last = sole(body[-1]) if body else None
        exits = [*program.all(cst.Return, function), *program.all(cst.Yield, function)]
        own = [node for node in exits if _function_around(context, node) is function]
        bound = bind_arguments(context, function, call, skip=0)
        if bound is None or own not in ([], [last]):
            continue
        lines, substitutions = bound
        lines += [program.rewrite(line, substitutions) for line in body if line in program.parent]
        result: cst.BaseExpression = cst.Name("None")
        if isinstance(last, cst.Return):
            result = cst.ensure_type(sole(lines.pop()), cst.Return).value or result
        caller = program.statement(call)
        discarded = isinstance(program.parent[call], cst.Expr)
        if not discarded or not _is_simple(result):
            lines.append(program.rewrite(caller, {call: (context.fit(result, call),)}))
        lines = [line for line in lines if not isinstance(sole(line), cst.Global | cst.Nonlocal | cst.Pass)]
        yield context.edit("inline", function, 0.8, {function: (), caller: tuple(lines)})


def only_call(context: Context, definition: cst.FunctionDef | cst.ClassDef) -> cst.Call | None:
    uses = context.names.uses.get(definition, [])
    call = context.program.parent[uses[0]] if len(uses) == 1 else None
    if not isinstance(call, cst.Call) or context.program.holds(definition, call):
        return None
    return None if context.program.holds(context.program.statement(call), definition) else call


def _function_around(context: Context, node: cst.CSTNode) -> cst.CSTNode | None:
    outer = context.program.ancestors(node)
    return next((each for each in outer if isinstance(each, cst.FunctionDef | cst.Lambda)), None)


def bind_arguments(
    context: Context, function: cst.FunctionDef, call: cst.Call, skip: int
) -> tuple[list[cst.BaseStatement], Substitutions] | None:
    """Gives each parameter its argument: in place where that reads well, else by a line of its own."""
    params = function.params
    if any(arg.star for arg in call.args) or params.star_kwarg or isinstance(params.star_arg, cst.Param):
        return None
    ordered = [*params.posonly_params, *params.params, *params.kwonly_params][skip:]
    given = {arg.keyword.value: arg.value for arg in call.args if arg.keyword}
    positional = [arg.value for arg in call.args if not arg.keyword]
    given.update(zip((param.name.value for param in ordered), positional, strict=False))
    lines: list[cst.BaseStatement] = []
    substitutions: Substitutions = {}
    for param in ordered:
        value, uses = given.get(param.name.value, param.default), context.names.uses.get(param, [])
        if value is None:
            return None
        if code(value) == param.name.value or (not uses and _is_simple(value)):
            continue
        direct = uses and context.names.only_binding(param) and all(_plain(context, use) for use in uses)
        if direct and _is_simple(value):
            substitutions.update(_substitute(context, uses, value))
        else:
            lines.append(assignment(param.name.value, value))
    return lines, substitutions


def drop_parameters(context: Context) -> Iterator[Edit]:
    """One that the body no longer reads, with its argument in every call."""
    program, names = context.program, context.names
    for function in program.all(cst.FunctionDef):
        callee: cst.CSTNode = function
        if function.name.value == "__init__" and names.is_method(function):
            callee = program.parent[program.parent[function]]
        calls = [_arguments(context, use) for use in names.uses.get(callee, [])]
        if not calls or None in calls:
            continue
        for index, param in enumerate(function.params.params[names.is_method(function) :]):
            args = [
                arg
                for call in calls
                for place, arg in enumerate(call or ())
                if (
                    key.value == param.name.value
                    if (key := getattr(arg, "keyword", None))
                    else place == index
                )
            ]
            if not names.uses.get(param):
                changes = names.with_orphans(dict.fromkeys([param, *args], ()))
                yield context.edit("parameter", param, 0.9, changes)


def _arguments(context: Context, use: cst.CSTNode) -> Sequence[cst.CSTNode] | None:
    """Those of `f(a, b)`, or of `Thread(target=f, args=(a, b))`."""
    parent = context.program.parent[use]
    if isinstance(parent, cst.Call):
        return parent.args
    if isinstance(parent, cst.Arg):
        for arg in getattr(context.program.parent[parent], "args", ()):
            if arg.keyword and arg.keyword.value == "args" and isinstance(arg.value, cst.Tuple | cst.List):
                return arg.value.elements
    return None
