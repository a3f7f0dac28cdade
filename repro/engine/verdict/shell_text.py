"""What a shell's text does with the failure of one of its commands."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser


class Fate(IntEnum):
    """From the least attention that a failure gets to the most."""

    DECIDES = 0
    """It would be the shell's own status, with `pipefail`."""
    PASSED_OVER = 1
    """The shell goes on to its next command."""
    SUBSTITUTED = 2
    """Only its output was wanted."""
    EXAMINED = 3
    """It is a condition, or `$?` is read."""
    EXCUSED = 4
    """By `||`, or by a `true` after it."""


class Place(NamedTuple):
    fate: Fate
    piped: bool


_SEQUENCES = {"program", "subshell", "compound_statement", "do_group", "case_item", "else_clause"}
_CONDITIONAL = {"if_statement", "elif_clause", "while_statement"}
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_PUNCTUATION = {"comment", "else_clause", "elif_clause"}
_FAILS = re.compile(r"\b(exit|return|false)\b(?! +0\b)")


def _all(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


@lru_cache(maxsize=32)
def _parse(source: str) -> tuple[list[Node], bool]:
    """Its commands, and whether it says `set -e`."""
    parser, text = Parser(Language(tree_sitter_bash.language())), bytearray(source.encode(errors="replace"))
    # The grammar lets a redirection bind more loosely than `&&` and `|`, so they are blanked out.
    for node in _all(parser.parse(bytes(text)).root_node):
        plain = node.type == "file_redirect" and "(" not in _text(node)
        if plain or node.type in ("<<", "heredoc_start", "heredoc_body", "heredoc_end"):
            text[node.start_byte : node.end_byte] = b" " * (node.end_byte - node.start_byte)
        elif node.type == "heredoc_redirect":
            text[node.start_byte : node.children[0].end_byte] = b" " * len(node.children[0].type)
    commands = [node for node in _all(parser.parse(bytes(text)).root_node) if node.type == "command"]
    return commands, any(re.match(r"set +(-\w*e|-o +errexit)", _text(node)) for node in commands)


def _name(command: Node) -> str:
    return _text(command.child_by_field_name("name"))


def kills(source: str) -> bool:
    """The kernel does not say who sent a SIGKILL."""
    return any(
        re.match(r"(?s)((trap|xargs)\b.*)?\bp?kill(all)?\b", _text(node)) for node in _parse(source)[0]
    )


def _literal(word: str) -> str:
    """What the shell makes of a word, if that does not depend on variables or files."""
    with suppress(ValueError):
        if not re.search(r"[$`*?\[{~]", re.sub(r"'[^']*'|\"[^\"$`]*\"", "", word)):
            return "".join(shlex.split(word))
    return ""


def _likeness(command: Node, started: Sequence[str]) -> int | None:
    """How many of its words are those of a process; None if it cannot be that process's command."""
    parts = [command.child_by_field_name("name"), *command.children_by_field_name("argument")]
    texts = [_text(part) for part in parts if part]
    texts = texts[1:] if texts[:1] in (["time"], ["exec"], ["command"], ["eval"]) else texts
    literal = [word for word in map(_literal, texts) if word]
    own = {*started, *map(os.path.basename, started[:2])}
    same = sum(word in own or os.path.basename(word) in own for word in literal)
    return 2 * same - len(literal) if texts and 2 * same >= len(literal) and (same or not literal) else None


def place_of(source: str, started: Sequence[str], output: str) -> Place | None:
    """Of the command that started a process; in doubt, of the one whose failure gets the most attention.

    A subshell that fails by itself has started nothing. It may have said in the `output` what it lacked.
    """
    commands, _ = _parse(source)
    if started:
        scores = {node: score for node in commands if (score := _likeness(node, started)) is not None}
        best = max(scores.values(), default=0)
        places = [_place(node, source) for node, score in scores.items() if score == best]
    else:
        lacked = re.findall(r"(\S+): (?:(?:command )?not found|No such file|Permission denied)", output)
        named = [node for node in commands if _name(node) in lacked]
        places = [place for node in named or commands if (place := _place(node, source)).piped]
    return max(places, default=None)


def _place(node: Node, source: str, calls: int = 0) -> Place:
    commands, stops_at_errors = _parse(source)
    fate, piped, substituted = Fate.DECIDES, False, False

    def places(name: str) -> list[Place]:
        return [_place(each, source, calls + 1) for each in commands if calls < 4 and _name(each) == name]

    while parent := node.parent:
        after = next((each for each in _later(node) if each.type not in _PUNCTUATION), None)
        link, following = _text(node.next_sibling), _text(after)
        if parent.type == "pipeline":
            piped |= after is not None
        elif link == "||":
            if not (fails := _FAILS.search(following)):
                return Place(Fate.EXCUSED, piped)
            parent = _left_by(fails[0], parent)
        elif link == "&&":
            fate = max(fate, Fate.EXAMINED if _goes_on(parent) else fate)
        elif parent.type == "negated_command" or (parent.type in _CONDITIONAL and _is_condition(node)):
            fate = max(fate, Fate.EXAMINED)
        elif parent.type in _SUBSTITUTIONS:
            substituted = True
            fate = max(fate, Fate.PASSED_OVER if _is_assigned(parent) else Fate.SUBSTITUTED)
        elif parent.type == "function_definition":
            outer = max(places(_name(parent)), default=Place(Fate.EXAMINED, False))
            return Place(max(fate, outer.fate), piped or outer.piped)
        elif link == "&":
            fate = max(fate, Fate.PASSED_OVER, *(place.fate for place in places("wait")))
        elif after and parent.type in _SEQUENCES | _CONDITIONAL:
            if leaves := _passes_it_on(following, source):
                parent = _left_by(leaves, parent)
            elif following in ("true", ":"):
                fate = Fate.EXCUSED
            elif ("$?" in following and not piped) or "PIPESTATUS" in following:
                fate = max(fate, Fate.EXAMINED)
            elif not stops_at_errors:
                fate = max(fate, Fate.SUBSTITUTED if substituted else Fate.PASSED_OVER)
        node = parent
    return Place(fate, piped)


def _passes_it_on(following: str, source: str) -> str:
    """`exit` or `return`, if that is all that the next command does with the status, now or later."""
    if kept := re.fullmatch(r"(?:local )?(\w+)=\"?\$\?\"?", following):
        found = re.search(rf"\b(exit|return) \"?\$\{{?{kept[1]}\b", source)
    else:
        found = re.fullmatch(r"(exit|return)( \"?\$(\?|\{?PIPESTATUS).*)?", following)
    return found[1] if found else ""


def _left_by(command: str, node: Node) -> Node:
    """The statement that `exit` or `return` ends, from within `node`."""
    while command != "false" and node.type != "subshell" and (parent := node.parent):
        if (
            parent.type in ("pipeline", "function_definition", *_SUBSTITUTIONS)
            or _text(node.next_sibling) == "&"
        ):
            break
        node = parent
    return node


def _later(node: Node) -> Iterator[Node]:
    following = node.next_named_sibling
    while following:
        yield following
        following = following.next_named_sibling


def _goes_on(chain: Node) -> bool:
    """Whether more follows an `a && b`, which makes `a` a condition."""
    while chain.parent and chain.parent.type == "list":
        chain = chain.parent
    in_a_loop = chain.parent is not None and chain.parent.type == "do_group"
    return in_a_loop or any(each.type not in _PUNCTUATION for each in _later(chain))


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
