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
strip split splitlines items keys values qsize empty locked memory_info cpu_percent memory_percent
num_threads num_fds item
"""
_SHARES = "append add update extend writerow write_text touch add_scalar observe inc"
_SENDS = {"write", "send", "sendall", "sendto", "connect"}
_WAKES = {"next", "kill", "killpg", "raise_signal", "interrupt_main", "exit", "_exit", "eval", "exec"}


class Effect(IntEnum):
    NONE = 0
    SHARES = 1
    """It changes something that another thread could poll or read."""
    SENDS = 2
    """It may end another thread's wait on a pipe or a socket."""
    WAKES = 3
    """It may end another thread's wait on a lock or a queue."""


class Loop(NamedTuple):
    pauses: bool = False
    """It sleeps, or waits with a time limit."""
    endless: bool = False
    """Only someone else can end it."""
    polls: bool = False
    """It goes on for just as long as a child or a thread does, and takes nothing from it."""
    effect: Effect = Effect.NONE
    """That of the whole function."""
    has_a_flag: bool = False
    """It is endless, and someone means to end it."""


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


def _is_poll(test: ast.expr, assigned: set[str], polled: set[str]) -> bool:
    """`polled` are the names that hold a poll's answer."""
    names = {ast.unparse(node) for node in ast.walk(test) if isinstance(node, ast.Name | ast.Attribute)}
    asked = {ast.unparse(call.func).partition(".")[0] for call in _calls(test) if _name(call) in _POLLS}
    compares = any(isinstance(node, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for node in ast.walk(test))
    return bool(asked or names & polled) and not (compares or (names - asked - polled) & assigned)


def _exits(node: ast.AST, guard: ast.expr | None = None) -> Iterator[ast.expr | None]:
    """For each way out, the test of the innermost `if` around it."""
    if isinstance(node, ast.Break | ast.Return | ast.Raise | ast.Assert | ast.Yield):
        yield guard
    for child in ast.iter_child_nodes(node):
        yield from _exits(child, node.test if isinstance(node, ast.If) else guard)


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
        inside, tests = self._reached(loop), list(_exits(loop))
        if isinstance(loop, ast.While):
            tests.append(loop.test)
        elif not (isinstance(loop.iter, ast.Call) and _name(loop.iter) in ("count", "cycle")):
            tests.append(None)
        assigned = {ast.unparse(node) for node in inside if isinstance(getattr(node, "ctx", None), ast.Store)}
        answers = (
            n for n in inside if isinstance(n, ast.Assign) and any(_name(c) in _POLLS for c in _calls(n))
        )
        polled = {ast.unparse(node.targets[0]) for node in answers}
        flags = [test for test in tests if test and _is_flag(test, assigned)]
        polls = [test for test in tests if test and _is_poll(test, assigned, polled)]
        only_polls = bool(polls) and all(test in (*polls, *flags) for test in tests)
        return Loop(
            pauses=pauses,
            endless=len(flags) == len(tests),
            polls=only_polls and max(map(self._effect, inside)) < Effect.WAKES,
            effect=effect,
            has_a_flag=any(not isinstance(test, ast.Constant) for test in flags),
        )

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
                return Effect.SHARES
            case ast.Call() if name in _SENDS:
                return Effect.NONE if ast.unparse(node.func).startswith("sys.std") else Effect.SENDS
            case ast.Call():
                known = name in (
                    *self._functions,
                    *_TELLS.split(),
                    *_PAUSES,
                    *_FLAGS,
                    *_POLLS,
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
