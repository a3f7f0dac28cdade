"""Learns from runs which statements matter and what expressions give."""

import json
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from repro.model import Outcome, Result
from repro.workflows.reduce.edit import Context, Hints, Seen
from repro.workflows.reduce.layout import code, sole
from repro.workflows.reduce.program import Program

NOTES = "repro-watch.txt"
"""A watched run writes this file in its temporary folder."""
_RECORDER = Path(__file__).with_name("value_recorder.py")
_START = f"""
_repro_record = {{}}
exec(__import__("pathlib").Path({str(_RECORDER)!r}).read_text(), _repro_record)
_repro_record = _repro_record["Recorder"](__import__("os").environ["TMPDIR"] + "/{NOTES}")
"""
_WATCHED = (cst.Name, cst.Attribute, cst.Subscript, cst.Call, cst.BinaryOperation, cst.IfExp, cst.Comparison)
_BY_HAND = re.compile(r"(^|[:;])\s*(raise|assert)\b|exit\(")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_HARMLESS_STRING = re.compile(r"nan|-?inf|(cpu|cuda|xpu|ocl|opencl|privateuseone)(:\d+)?")


class Instrumented:
    """A copy of the script that reports on itself, and the reading of its report."""

    def __init__(self, context: Context) -> None:
        program = self._program = context.program
        leading = program.module.body[: program.lead]
        self._statements = [line for line in program.statements if line not in leading]
        values = (node for node in context.values if isinstance(node, _WATCHED))
        named = [n for n in values if not context.names.is_module(n) and _may_vary(context, n)]
        module = program.module.visit(_Wrap(program, {*self._statements, *named}))
        self.source = program.source_with(_START, module)

    def read(self, notes: str, hints: Hints, public: str, *, faithful: bool) -> None:
        """Only a string that `public` holds is taken: a secret from a variable must not reach a report."""
        texts: dict[int, list[str]] = {}
        counts: dict[int, int] = {}
        for site, count, text in re.findall(r"^(\d+) (\d+) (.*)\n", notes, re.MULTILINE):
            counts[int(site)] = max(int(count), counts.get(int(site), 0))
            texts.setdefault(int(site), []).extend([] if text == "..." else [text])
        if not counts:
            return
        hints.seen.clear()
        for number, seen in texts.items():
            strings = map(json.loads, _STRING.findall(seen[-1]))
            safe = all(string in public or _HARMLESS_STRING.fullmatch(string) for string in strings)
            hints.seen[number] = Seen(seen[-1] if safe else "", len(set(seen)) == 1, counts[number])
        # A watched run that ended otherwise says nothing of what the script reaches.
        if faithful:
            hints.unreached = {self._program.ids[line] for line in self._statements} - set(counts)


def _may_vary(context: Context, node: cst.CSTNode) -> bool:
    return not isinstance(node, cst.Name) or (node in context.names.use and node.value != "self")


class _Wrap(cst.CSTTransformer):
    def __init__(self, program: Program, sites: Collection[cst.CSTNode]) -> None:
        self._ids, self._sites = program.ids, sites

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if original_node not in self._sites:
            return updated_node
        number = cst.Arg(cst.Integer(str(self._ids[original_node])))
        if isinstance(updated_node, cst.BaseExpression):
            # The parentheses are for `return(x)`.
            args = [number, cst.Arg(updated_node)]
            return cst.Call(cst.Name("_repro_record"), args, lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        mark = cst.SimpleStatementLine([cst.Expr(cst.Call(cst.Name("_repro_record"), [number]))])
        return cst.FlattenSentinel([mark, updated_node])


def note_failure(program: Program, result: Result, script_name: str, hints: Hints) -> None:
    """Marks the statements of the backtrace. `result` is from a run of exactly this version."""
    evidence = result.evidence
    frames = [
        frame for each in evidence.processes[:1] for thread in each.threads[:1] for frame in thread.frames
    ]
    frames += evidence.raised.frames if evidence.raised else []
    lines = {frame.line for frame in frames if os.path.basename(frame.file) == script_name}
    failing = None if result.file else result.line
    lines |= {failing or 0}
    positions = MetadataWrapper(program.module, unsafe_skip_copy=True).resolve(PositionProvider)
    for line in filter(None, lines):
        around = [s for s in program.statements if positions[s].start.line <= line <= positions[s].end.line]
        hints.failing.update(program.ids[statement] for statement in around[-1:])
        if around and result.outcome is Outcome.ERROR and line == failing:
            hints.frozen.update(program.ids[statement] for statement in _check(around, result.line_text))


def _check(around: Sequence[cst.BaseStatement], line_text: str) -> list[cst.BaseStatement]:
    """The statement that fails by hand, if the innermost does, with the `if` that decides to."""
    statement = around[-1]
    if isinstance(sole(statement), cst.Assert):
        return [statement]
    if not isinstance(sole(statement), cst.Raise) and not _BY_HAND.search(line_text):
        return []
    guards = [each for each in around[-2:] if isinstance(each, cst.If) and "__name__" not in code(each.test)]
    return [statement, *guards[-1:]]
