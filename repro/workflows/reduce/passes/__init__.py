"""The ways to make a script smaller. Each pass proposes edits; none runs anything."""

from contextlib import suppress

import libcst as cst

from repro.workflows.reduce.edit import Context, Edit
from repro.workflows.reduce.passes import blocks, classes, expressions, inlining, statements, values

PASSES = (
    statements.drop_statements,
    statements.drop_imports,
    statements.drop_targets,
    statements.drop_trimmings,
    blocks.unwrap_blocks,
    blocks.unwrap_loops,
    expressions.drop_items,
    expressions.hoist_operands,
    expressions.shrink_numbers,
    inlining.drop_parameters,
    inlining.inline_variables,
    inlining.inline_functions,
    classes.dissolve_classes,
    classes.keep_one_layer,
    values.use_seen_values,
    values.replace_calls,
)


def propose(context: Context) -> list[Edit]:
    edits = []
    for each in PASSES:
        # Inlining into `f()if x else y` leaves no space before the keyword, and libcst refuses that.
        with suppress(cst.CSTValidationError):
            for edit in each(context):
                edits.append(edit)
    return [edit for edit in edits if edit.gain > 0]
