"""Takes secrets out of text and records. A value that was seen once as a secret goes wherever it stands."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from msgspec import Struct
from msgspec.structs import fields, replace

from repro.secrets.names import MARK, is_harmless, is_secret
from repro.secrets.recognition import Span, cut, is_login, spans

T = TypeVar("T")
SHORTEST = 6
"""A shorter value is removed only after its name: elsewhere it is more likely another word."""
UNMISTAKABLE = 12
"""A value this long is removed even from inside a word."""
PROSE = re.compile(r"""#[^\n]*|(\"\"\"|'''|"|')(?:\\.|(?!\1)[^\\])*\1""", re.DOTALL)
"""A comment or a string literal of Python."""
_known: set[str] = set()


def _values_in_text(text: str) -> Iterator[str]:
    for span in spans(text):
        value = text[slice(*span)]
        yield value[:-1].split(":", 1)[-1] if is_login(text, span) else value


def values_in(variables: Mapping[str, str | None], words: Sequence[str] = ()) -> set[str]:
    """The secrets among a process's variables and arguments."""
    found = {value for name, value in variables.items() if value and is_secret(name, value)}
    found |= {word for before, word in pairwise(words) if _follows_option(before, word)}
    texts = (*(value for value in variables.values() if value and "://" in value), *words)
    return found.union(*map(_values_in_text, texts))


def _follows_option(before: str, word: str) -> bool:
    return (
        bool(re.fullmatch(r"-[^=]*", before))
        and not re.match(r"--|-(?!\w*\d)", word)
        and is_secret(before, word, "option")
    )


def learn(variables: Mapping[str, str | None] = {}, words: Sequence[str] = (), source: str = "") -> None:
    """From the inputs of a run, for the rest of this process. `source` is Python's."""
    found = values_in(variables, words) | {source[slice(*span)] for span in _in_prose(source, spans(source))}
    remember(found.union(_values_in_text(" ".join(re.findall(r"://\S+?@", source)))))


def remember(values: set[str]) -> None:
    for value in values - _known:
        if not (is_harmless(value) or ("/" in value and os.path.exists(value))):
            spellings = {value, unquote(value), quote(value, safe="", errors="replace"), repr(value)[1:-1]}
            spellings |= {json.dumps(value)[1:-1], repr(os.fsencode(value))[2:-1]}
            spellings |= {line for line in value.splitlines() if len(line) >= UNMISTAKABLE}
            _known.update(each for each in spellings if len(each) >= SHORTEST)


def _known_spans(text: str) -> Iterator[Span]:
    for value in filter(text.__contains__, tuple(_known)):
        word = re.escape(value)
        pattern = word if len(value) >= UNMISTAKABLE else rf"(?:(?<![^\W_])|(?<=\\[nt])){word}(?![^\W_])"
        yield from (found.span() for found in re.finditer(pattern, text))
    # pytest leaves out the middle of a long value.
    for dots in re.finditer(r"\.\.\.", text) if _known else ():
        before, after = dots.span()
        for value in (value for value in tuple(_known) if len(value) >= UNMISTAKABLE):
            if (
                start := text.rfind(value[:SHORTEST], max(before - len(value), 0), before)
            ) >= 0 and value.startswith(text[start:before]):
                yield start, before
            if (end := text.find(value[-SHORTEST:], after, after + len(value))) >= 0 and value.endswith(
                text[after : end + SHORTEST]
            ):
                yield after, end + SHORTEST


def _in_prose(source: str, found: list[Span]) -> list[Span]:
    prose = [each.span() for each in PROSE.finditer(source)] if found else []
    return [span for span in found if any(start < span[0] and span[1] <= end for start, end in prose)]


def scrubbed_source(source: str) -> str:
    """Only strings and comments change, so that it is still a program."""
    return cut(source, _in_prose(source, [*spans(source), *_known_spans(source)]))


def scrubbed(value: T) -> T:
    """A text, or a record with all its texts. It is the same object if it holds no secret."""
    clean: Any = value
    if type(value) is str:
        clean = cut(clean, [*spans(clean), *_known_spans(clean)]) if len(clean) >= SHORTEST else clean
    elif isinstance(value, Struct):
        olds = ((name, getattr(value, name), scrub) for name, scrub in _scrubbers(type(value)))
        changes = {name: new for name, old, scrub in olds if old and (new := scrub(old)) is not old}
        clean = replace(value, **changes) if changes else value
    elif isinstance(value, dict):
        clean = {key: scrubbed(entry) for key, entry in value.items()}
    elif isinstance(value, list | tuple):
        clean = type(value)(map(scrubbed, value))
    return value if clean == value else clean


def _words(words: Sequence[str]) -> Sequence[str]:
    pairs = zip(("", *words), words, strict=False)
    return type(words)(  # type: ignore[call-arg]
        MARK if _follows_option(before, word) else scrubbed(word) for before, word in pairs
    )


def _variables(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    return {
        name: MARK if value and is_secret(name, value) else scrubbed(value)
        for name, value in variables.items()
    }


def _name(name: str) -> str:
    """A case must keep its name whatever is learnt later. What was known when it was named is gone."""
    return cut(name, spans(name))


_BY_FIELD: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("args", "given_args", "argv"), _words),
    **dict.fromkeys(("source", "reduced_script", "text", "line_text"), scrubbed_source),
    **dict.fromkeys(("case", "name", "control"), _name),
    "env": _variables,
}


@cache
def _scrubbers(kind: type[Struct]) -> list[tuple[str, Callable[[Any], Any]]]:
    """A field that takes one of a few fixed words holds no secret, even if a password is such a word."""
    free = (field.name for field in fields(kind) if "Literal" not in repr(field.type))
    return [(name, _BY_FIELD.get(name, scrubbed)) for name in free]
