"""What a shell's text does with the failure of one of its commands."""

import os
import re
from collections.abc import Iterator, Sequence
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
_PUNCTUATION = {"comment", "else_clause", "elif_clause"}
_FAILS = re.compile(r"\b(exit|return)\b(?! +0\b)|\bfalse\b")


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


def _likeness(command: Node, started: Sequence[str]) -> int | None:
    """How many of its words are those of a process; None if it cannot be that process's command."""
    parts = [command.child_by_field_name("name"), *command.children_by_field_name("argument")]
    texts = [_text(part) for part in parts if part]
    texts = texts[1:] if texts[:1] in (["time"], ["exec"], ["command"], ["eval"]) else texts
    plain = [re.sub(r"""^(['"])(.*)\1$""", r"\2", text, flags=re.DOTALL) for text in texts]
    literal = [
        word
        for word, text in zip(plain, texts, strict=True)
        if not re.search(r"""[$`*?\[{~\\'"]""", word) or (text[0] == "'" and "'" not in word)
    ]
    own = {*started, *map(os.path.basename, started[:2])}
    same = sum(word in own or os.path.basename(word) in own for word in literal)
    named = not plain or plain[0] not in literal or same
    return 2 * same - len(literal) if named and 2 * same >= len(literal) and texts else None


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
    while parent := node.parent:
        after = next((each for each in _later(node) if each.type not in _PUNCTUATION), None)
        if parent.type == "pipeline":
            piped |= after is not None
        elif parent.type == "list" and after:
            if _text(node.next_sibling) == "||":
                fails = _FAILS.search(_text(after))
                return Place(Fate.DECIDES if fails and not fate else fate if fails else Fate.EXCUSED, piped)
            fate = max(fate, Fate.EXAMINED if _goes_on(parent) else fate)
        elif parent.type == "negated_command" or (parent.type in _CONDITIONAL and _is_condition(node)):
            fate = max(fate, Fate.EXAMINED)
        elif parent.type in ("command_substitution", "process_substitution"):
            substituted, holder = True, _holder(parent)
            fate = max(
                fate, Fate.SUBSTITUTED if holder in ("command", "declaration_command") else Fate.PASSED_OVER
            )
        elif parent.type == "function_definition":
            name = _text(parent.child_by_field_name("name"))
            callers = [
                _place(each, source, calls + 1) for each in commands if _name(each) == name and calls < 3
            ]
            outer = max(callers, default=Place(Fate.EXAMINED, False))
            return Place(max(fate, outer.fate), piped or outer.piped)
        elif _text(node.next_sibling) == "&":
            waits = (_place(each, source, 3).fate for each in commands if _name(each) == "wait" and calls < 3)
            fate = max(fate, Fate.PASSED_OVER, *waits)
        elif after and parent.type in _SEQUENCES | _CONDITIONAL:
            following = _text(after)
            if following in ("true", ":"):
                fate = Fate.EXCUSED
            elif ("$?" in following and not piped) or "PIPESTATUS" in following:
                fate = max(fate, Fate.EXAMINED)
            elif not (stops_at_errors or "$?" in following):
                fate = max(fate, Fate.SUBSTITUTED if substituted else Fate.PASSED_OVER)
        node = parent
    return Place(fate, piped)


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


def _holder(substitution: Node) -> str:
    """The kind of statement that it is a part of."""
    node = substitution.parent
    while node and node.type in ("string", "concatenation"):
        node = node.parent
    if node and node.type == "variable_assignment" and node.parent:
        return node.parent.type if node.parent.type.endswith("command") else "assignment"
    return "command"
