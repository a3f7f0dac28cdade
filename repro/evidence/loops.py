"""What the loop around a line of Python does, as far as its text shows. In doubt, it does real work."""

import ast
import builtins
import os
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from repro.model.header import statements

Function = ast.FunctionDef | ast.AsyncFunctionDef
_PAUSES = {"sleep", "wait", "join"}
_FLAGS = {"is_set", "isSet", "wait", "is_alive"}
_POLLS = {"poll", "is_alive", "waitpid"}
# The methods of loggers, streams, clocks, texts and meters, by what they can do to another thread.
_TELLS = """
debug info warning warn error exception log flush format strftime isoformat now total_seconds encode decode
strip split splitlines items keys values qsize empty locked memory_info cpu_percent item
"""
_SHARES = "append add update extend write writerow write_text touch send sendall add_scalar observe inc"
_WAKES = {"next", "kill", "killpg", "raise_signal", "interrupt_main", "exit", "_exit", "eval", "exec"}


class Effect(IntEnum):
    NONE = 0
    SHARES = 1
    """It changes something that another thread could poll or read."""
    WAKES = 2
    """It may end another thread's wait on a lock or a queue."""


class Loop(NamedTuple):
    pauses: bool = False
    """It sleeps, or waits with a time limit."""
    endless: bool = False
    """Only someone else can end it."""
    polls: bool = False
    """It goes on for as long as a child or a thread does."""
    effect: Effect = Effect.NONE
    """That of the whole function."""


def _name(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else getattr(call.func, "attr", "")


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    return (each for each in ast.walk(node) if isinstance(each, ast.Call))


def _is_flag(test: ast.expr, assigned: set[str]) -> bool:
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            return _is_flag(inner, assigned)
        case ast.BoolOp(_, values):
            return all(_is_flag(value, assigned) for value in values)
        case ast.Call():
            return _name(test) in _FLAGS
    return isinstance(test, ast.Constant | ast.Name | ast.Attribute) and ast.unparse(test) not in assigned


def _leaves(node: ast.AST, assigned: set[str]) -> bool:
    """Other than because a flag says so."""
    if isinstance(node, ast.If) and _is_flag(node.test, assigned):
        return False
    inner = (_leaves(child, assigned) for child in ast.iter_child_nodes(node))
    return isinstance(node, ast.Break | ast.Return | ast.Raise | ast.Assert | ast.Yield) or any(inner)


class _Source:
    def __init__(self, text: str, folder: str) -> None:
        self._nodes = [node for statement in statements(text) for node in ast.walk(statement)]
        self._functions: dict[str, list[Function]] = {}
        self._libraries = set(vars(builtins))
        """Names through which no code of the user's is reached."""
        for node in self._nodes:
            if isinstance(node, Function):
                self._functions.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                for alias in node.names:
                    top = (getattr(node, "module", None) or alias.name).partition(".")[0]
                    if not any(os.path.exists(os.path.join(folder, top + ending)) for ending in (".py", "/")):
                        self._libraries.add(alias.asname or alias.name.partition(".")[0])

    def loop_at(self, line: int) -> Loop:
        around = [
            node
            for node in self._nodes
            if isinstance(node, Function | ast.While | ast.For)
            and node.lineno <= line <= (node.end_lineno or 0)
        ]
        function = max((n for n in around if isinstance(n, Function)), key=lambda n: n.lineno, default=None)
        loops = [
            n
            for n in around
            if not isinstance(n, Function) and n.lineno >= (function.lineno if function else 0)
        ]
        loop = min(loops, key=lambda node: node.lineno, default=None)
        reached = self._reached(scope) if (scope := function or loop) else []
        effect = max(map(self._effect, reached), default=Effect.NONE)
        if loop is None:
            return Loop(effect=effect)
        pauses = any(_name(call) in _PAUSES and (call.args or call.keywords) for call in _calls(loop))
        if isinstance(loop, ast.For):
            head = isinstance(loop.iter, ast.Call) and _name(loop.iter) in ("count", "cycle")
            return Loop(pauses, head and not _leaves(loop, set()), False, effect)
        stored = (n for n in self._reached(loop) if isinstance(getattr(n, "ctx", None), ast.Store))
        assigned = set(map(ast.unparse, stored))
        endless = _is_flag(loop.test, assigned) and not _leaves(loop, assigned)
        return Loop(pauses, endless, any(_name(call) in _POLLS for call in _calls(loop.test)), effect)

    def _reached(self, scope: ast.AST) -> list[ast.AST]:
        """Its nodes, and those of the functions in this file that it may call."""
        nodes, followed = list(ast.walk(scope)), set()
        for node in nodes:
            if isinstance(node, ast.Call) and _name(node) not in followed and not self._is_of_a_library(node):
                followed.add(_name(node))
                nodes += [
                    each for function in self._functions.get(_name(node), ()) for each in ast.walk(function)
                ]
        return nodes

    def _is_of_a_library(self, call: ast.Call) -> bool:
        root = call.func
        while isinstance(root, ast.Attribute | ast.Call):
            root = root.value if isinstance(root, ast.Attribute) else root.func
        return isinstance(root, ast.Name) and root.id in self._libraries and root.id not in self._functions

    def _effect(self, node: ast.AST) -> Effect:
        name = _name(node) if isinstance(node, ast.Call) else ""
        match node:
            case ast.Call() if name in _SHARES.split():
                return Effect.NONE if ast.unparse(node.func).startswith("sys.std") else Effect.SHARES
            case ast.Call():
                known = name in (
                    *self._functions,
                    *_TELLS.split(),
                    *_PAUSES,
                    *_FLAGS,
                ) or self._is_of_a_library(node)
                return Effect.NONE if known and name not in _WAKES else Effect.WAKES
            case ast.With(items) if not all(isinstance(item.context_expr, ast.Call) for item in items):
                # It may hold a lock until its loop is done.
                loops = any(isinstance(each, ast.While | ast.For) for each in ast.walk(node))
                return Effect.WAKES if loops else Effect.NONE
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                return Effect.WAKES
            case (
                ast.Global()
                | ast.Nonlocal()
                | ast.Attribute(ctx=ast.Store())
                | ast.Subscript(ctx=ast.Store())
            ):
                return Effect.SHARES
        return Effect.NONE


_parsed = lru_cache(maxsize=64)(_Source)


@lru_cache(maxsize=1024)
def loop_at(text: str, folder: str, line: int) -> Loop:
    """The outermost one in its function. `folder` holds the file."""
    try:
        return _parsed(text, folder).loop_at(line)
    except RecursionError:
        return Loop(effect=Effect.WAKES)
