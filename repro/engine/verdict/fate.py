"""What a shell's text does with the failure of one of its commands."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from tree_sitter import Node

from repro.engine.verdict.shell_text import ShellText, name_of, text_of, walk


class Fate(IntEnum):
    """From the least attention that a failure gets to the most."""

    DECIDES = 0
    """It would be the shell's own status, with `pipefail`."""
    PASSED_OVER = 1
    """The shell goes on to its next command."""
    QUERIED = 2
    """Only its output was wanted."""
    EXAMINED = 3
    """It is a condition, or `$?` is tested."""
    EXCUSED = 4
    """By `||`, or by a `true` after it."""


class Place(NamedTuple):
    fate: Fate
    piped: bool = False
    logged: bool = False
    """Piped into `tee`, as a job is and a query is not."""
    may_be_killed: bool = False
    """It is in the background of a shell that uses SIGKILL."""
    names_a_script: bool = False


_SEQUENCES = {"program", "subshell", "compound_statement", "do_group", "case_item", "else_clause"}
_CONDITIONAL = {"if_statement", "elif_clause", "while_statement"}
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_NO_STATEMENTS = {"comment", "else_clause", "elif_clause"}
_ENDS_A_TEST = re.compile(r"\{? *((export |local )?\w+=\S*( *;|$)|break|continue|return|exit)")
_NOTHING = ("true", ":")
_parsed = lru_cache(maxsize=32)(ShellText)


@lru_cache(maxsize=4096)
def place_of(
    source: str, started: tuple[str, ...], piped: bool = False, lacked: tuple[str, ...] = ()
) -> Place | None:
    """Of the command that started a process; in doubt, of the one whose failure gets the most attention.

    A subshell that fails by itself has started nothing. It may have said which program it `lacked`.
    """
    text = _parsed(source)
    named = [command for name in lacked for command in text.calls.get(name, ())]
    places = [
        _place(node, text, started)
        for node in (text.starters(started) if started else named or text.commands)
    ]
    in_pipelines = [place for place in places if place.piped]
    return max(in_pipelines if not started or (piped and in_pipelines) else places, default=None)


def is_ignored(source: str, started: tuple[str, ...]) -> bool:
    """Whether every command that could have started a process is followed by `|| true`."""
    commands = _parsed(source).starters(started)
    return bool(commands) and all(
        text_of(node.next_sibling) == "||" and text_of(next(_later(node), None)) in _NOTHING
        for node in commands
    )


def _place(node: Node, text: ShellText, started: Sequence[str], calls: int = 0) -> Place:
    fate, piped, logged, background, queried = Fate.DECIDES, False, False, False, False
    script = ".py" in text_of(node)
    while fate < Fate.EXCUSED and (parent := node.parent):
        after, link = next(_later(node), None), text_of(node.next_sibling)
        # Without pipefail, whatever tests the status sees that of the pipeline's last command.
        unseen = piped and not text.sets("pipefail")
        untested = Fate.PASSED_OVER if logged else Fate.QUERIED
        if parent.type == "pipeline":
            piped |= after is not None
            logged |= any(re.match(r"tee\b|cat$", text_of(each)) for each in _later(node))
        elif link == "||" and after:
            if leaves := _way_out(after, text):
                parent = _left_by(leaves, parent)
            else:
                fate = max(fate, untested if unseen and text_of(after) not in _NOTHING else Fate.EXCUSED)
        elif link == "&&" and _goes_on(parent):
            # Before another step it may be a guard, which can fail but should not crash.
            test = _ENDS_A_TEST.match(text_of(after))
            fate = max(fate, untested if unseen else Fate.EXAMINED if test else Fate.QUERIED)
        elif parent.type == "negated_command" or (parent.type in _CONDITIONAL and _is_condition(node)):
            fate = max(fate, Fate.EXAMINED)
        elif parent.type in _SUBSTITUTIONS:
            fate, queried = max(fate, Fate.PASSED_OVER if _is_assigned(parent) else Fate.QUERIED), True
        elif parent.type == "function_definition":
            callers = text.callers(name_of(parent), started)[:20] if calls < 3 else []
            outer = max(
                (_place(each, text, started, calls + 1) for each in callers), default=Place(Fate.EXAMINED)
            )
            fate, piped, logged = max(fate, outer.fate), piped or outer.piped, logged or outer.logged
            break
        elif link == "&":
            wait = next(
                (each for each in text.calls.get("wait", ()) if each.start_byte > node.end_byte), None
            )
            waited = _place(wait, text, (), calls + 1).fate if wait and calls < 3 else Fate.DECIDES
            fate, background = max(fate, Fate.PASSED_OVER, waited), True
        elif after and parent.type in _SEQUENCES | _CONDITIONAL:
            following = text_of(after)
            uses = _uses_of_status(following, text)
            if leaves := next((use for use in uses if use in ("exit", "return") and "" not in uses), ""):
                parent = _left_by(leaves, parent)
            elif following in _NOTHING:
                fate = Fate.EXCUSED
            elif "" in uses and (not unseen or "PIPESTATUS" in following):
                fate = max(fate, Fate.EXAMINED)
            elif not (logged and text.sets(r" -\w*e|errexit")):
                fate = max(fate, Fate.QUERIED if queried else Fate.PASSED_OVER)
        node = parent
    return Place(fate, piped, logged, background and text.sends_sigkill, script)


def _way_out(handler: Node, text: ShellText, depth: int = 0) -> str:
    """`exit`, `return` or `false`, if that is how a handler fails in its turn."""
    for command in (node for node in walk(handler) if node.type == "command"):
        if found := re.fullmatch(r"(exit|return|false)(?! +0$)( .*)?", text_of(command)):
            return found[1]
        function = text.functions.get(name_of(command))
        if function and depth < 2 and _way_out(function, text, depth + 1) == "exit":
            return "exit"
    return ""


def _uses_of_status(following: str, text: ShellText) -> list[str]:
    """`exit`, `return`, `echo` or `printf` for each such use, now or later; an empty word for any other."""
    status, where = r"(?:\?|PIPESTATUS)", following
    if following in ("exit", "return"):
        return [following]
    if kept := re.fullmatch(rf"(?:local )?(\w+)=\"?\$\{{?{status}\S*", following):
        status, where = rf"{kept[1]}\b", text.source
    value = rf"\$\{{?{status}"
    passed_on = rf"\b(exit|return|echo|printf)\b[^;&|\n]*{value}"
    return re.findall(rf"{passed_on}|{value}|\(\([^\n]*\b{status}", where)


def _left_by(command: str, node: Node) -> Node:
    """The statement that `exit` or `return` ends, from within `node`."""
    while command != "false" and node.type != "subshell" and (parent := node.parent):
        if (
            parent.type in ("pipeline", "function_definition", *_SUBSTITUTIONS)
            or text_of(node.next_sibling) == "&"
        ):
            break
        node = parent
    return node


def _later(node: Node) -> Iterator[Node]:
    following = node.next_named_sibling
    while following:
        if following.type not in _NO_STATEMENTS:
            yield following
        following = following.next_named_sibling


def _goes_on(chain: Node) -> bool:
    """Whether more follows an `a && b`, which makes `a` a condition."""
    while chain.parent and chain.parent.type == "list":
        chain = chain.parent
    return (chain.parent is not None and chain.parent.type == "do_group") or any(_later(chain))


def _is_condition(node: Node) -> bool:
    assert node.parent
    ends = (each for each in node.parent.children if each.type in ("then", "do_group"))
    return node.end_byte <= next(ends, node).start_byte


def _is_assigned(substitution: Node) -> bool:
    """Only a bare assignment takes on its status."""
    node = substitution.parent
    while node and node.type in ("string", "concatenation"):
        node = node.parent
    return bool(
        node and node.type == "variable_assignment" and node.parent and "command" not in node.parent.type
    )
