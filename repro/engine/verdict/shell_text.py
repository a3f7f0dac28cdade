"""A shell's text as a tree, and which of its commands started a process."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_KEYWORDS = ("time", "exec", "command", "eval")
# They replace themselves with the command that follows.
_PREFIXES = ("env", "nohup", "nice", "stdbuf", "taskset", "numactl", "setsid")


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def name_of(node: Node) -> str:
    return text_of(node.child_by_field_name("name"))


def _literal(word: Node | None) -> str:
    """What the shell makes of a word, if that does not depend on variables or files."""
    with suppress(ValueError):
        if not re.search(r"[$`*?\[{~]", re.sub(r"'[^']*'|\"[^\"$`]*\"", "", text := text_of(word))):
            return "".join(shlex.split(text))
    return ""


class ShellText:
    def __init__(self, source: str) -> None:
        parser = Parser(Language(tree_sitter_bash.language()))
        text = bytearray(source.encode(errors="replace"))
        # The grammar lets a redirection bind more loosely than `&&` and `|`, so they are blanked out.
        for node in walk(parser.parse(bytes(text)).root_node):
            plain = node.type == "file_redirect" and "(" not in text_of(node)
            if plain or node.type in ("heredoc_start", "heredoc_body", "heredoc_end"):
                text[node.start_byte : node.end_byte] = b" " * (node.end_byte - node.start_byte)
            elif node.type == "heredoc_redirect":
                sign = node.children[0]
                text[node.start_byte : sign.end_byte] = b" " * (sign.end_byte - node.start_byte)
        nodes = list(walk(parser.parse(bytes(text)).root_node))
        self.source = source
        self.commands = [node for node in nodes if node.type == "command"]
        self.functions = {name_of(node): node for node in nodes if node.type == "function_definition"}
        self.calls: dict[str, list[Node]] = {}
        for command in self.commands:
            self.calls.setdefault(name_of(command), []).append(command)

    def sets(self, option: str) -> bool:
        return any(re.search(option, text_of(node)) for node in self.calls.get("set", ()))

    @cached_property
    def sends_sigkill(self) -> bool:
        """The kernel does not say who sent one."""
        return any(
            re.search(r"\bp?kill(all)? +-(s +|signal +)?(9|(SIG)?KILL)\b", text_of(node))
            for node in self.commands
        )

    @cached_property
    def _words(self) -> dict[Node, list[str]]:
        """Empty for a word that is not literal."""
        parts = {
            c: (c.child_by_field_name("name"), *c.children_by_field_name("argument")) for c in self.commands
        }
        words = {command: list(map(_literal, own)) for command, own in parts.items()}
        return {command: own[1:] if own[0] in _KEYWORDS else own for command, own in words.items()}

    def starters(self, started: Sequence[str]) -> list[Node]:
        """The commands that have the most words in common with a process's command line."""
        own, scores = {*started, *map(os.path.basename, started[:2])}, {}
        for command, words in self._words.items():
            literal = [word for word in words if word and word not in _PREFIXES]
            same = [word for word in literal if word in own or os.path.basename(word) in own]
            named = words and words[0] not in self.functions and (words[0] in ("", *_PREFIXES, *same))
            if named and 2 * len(same) >= len(literal):
                scores[command] = 2 * len(same) - len(literal)
        best = max(scores.values(), default=0)
        return [command for command, score in scores.items() if score == best]

    def callers(self, function: str, started: Sequence[str]) -> list[Node]:
        """If some hand it the process's words, as in `retry python train.py`, only those."""
        calls = self.calls.get(function, [])
        shared = {call: len(set(self._words[call][1:]).intersection(started)) for call in calls}
        most = max(shared.values(), default=0)
        return [call for call in calls if shared[call] == most]
