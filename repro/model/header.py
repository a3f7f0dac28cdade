"""A script's PEP 723 header and its `[tool.repro]` table."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from repro.errors import ReproError
from repro.marks import table_comment
from repro.model.outcome import Outcome

LARGEST_SCRIPT = 64 << 20
Seconds = Annotated[float, Meta(gt=0)]
# Looser than PEP 723, so that a header which is nearly right is not taken for a comment.
_OPENING = re.compile(
    r"(?im)^[^\S\n]*#+[^\S\n]*/{2,4}[^\S\n]*"
    r"(?:script\W*?|\w.*(?=\n(?:[^\S\n]*#.*\n){0,3}?[^\S\n]*#\s*(?:dependencies|requires-python) *=))"
    r"[^\S\n]*\n(?=((?:[^\S\n]*#.*\n?)*))"
)


class _Table(Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    pass


class Variant(_Table, frozen=True):
    name: Annotated[str, Meta(min_length=1)]
    args: tuple[str, ...] = ()
    env: dict[str, str | int] = {}
    dependencies: tuple[str, ...] = ()
    timeout: Seconds | None = None
    device: str | None = None
    marks: tuple[str, ...] = ()
    reported: bool = False
    control: str | None = None


class FullSize(_Table, frozen=True):
    """The reported size, and what a machine needs for the reported variants to run at it unasked."""

    args: tuple[str, ...] = ()
    timeout: Seconds | None = None
    cpu_flags: tuple[str, ...] = ()
    gpu: str | None = None
    cores: int = 1
    memory_gb: float = 0


class ReproTable(_Table, frozen=True):
    report: str | None = None
    reported_outcome: Outcome | None = None
    reported_versions: dict[str, str] = {}
    timeout: Seconds | None = None
    stall: Seconds | None = None
    needs_gpu: bool | None = None
    full_size: FullSize | None = None
    variants: tuple[Variant, ...] = ()


class Tools(Struct, frozen=True):
    repro: ReproTable | None = None


class Header(_Table, frozen=True):
    dependencies: tuple[str, ...] = ()
    requires_python: str | None = None
    tool: Tools = Tools()


def read_source(script: Path) -> str:
    """Decode a script as Python does."""
    try:
        if script.exists() and not script.is_file():
            raise ReproError(f"{script} is not a regular file; save the script first")
        if script.stat().st_size > LARGEST_SCRIPT:
            raise ReproError(f"{script} is larger than {LARGEST_SCRIPT >> 20} MB; is it a script?")
        with tokenize.open(script) as file:
            return file.read()
    except OSError as error:
        raise ReproError(f"cannot read {script}: {error.strerror}") from error
    except (SyntaxError, UnicodeError) as error:
        raise ReproError(f"{script} is not Python source: {error}") from error


def statements(source: str) -> list[ast.stmt]:
    """None of them, if our own Python cannot parse it."""
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")
        return ast.parse(source).body
    return []


def _unquoted(pattern: re.Pattern[str], source: str) -> Iterator[re.Match[str]]:
    """A comment that is quoted in a string does not count."""
    for found in pattern.finditer(source):
        before = io.StringIO(source[: found.start()])
        with suppress(tokenize.TokenError, SyntaxError):
            list(tokenize.generate_tokens(before.readline))
            yield found


def header_lines(source: str) -> tuple[int, list[str]]:
    """How many lines come before its content, and that content without the `#` signs."""
    block, *others = *_unquoted(_OPENING, source), None
    if block is None:
        return 0, []
    if others[0]:
        raise ValueError("there are two; join them")
    plain = re.sub(r"[^\S\n\t]", " ", block[1].replace("\u200b", ""))
    lines = [line.strip()[1:].removeprefix(" ") for line in plain.splitlines()]
    end = next((at for at, line in enumerate(lines) if re.fullmatch(r"\s*/{2,4}", line)), None)
    if end is None:
        raise ValueError("no closing '# ///' line; every line up to it needs a '#'")
    return source.count("\n", 0, block.start(1)), lines[:end]


def read_header(script: Path) -> Header | None:
    source = read_source(script)
    try:
        before, lines = header_lines(source)
        for table in _unquoted(table_comment(source), source):
            if not before <= (line := source.count("\n", 0, table.start())) < before + len(lines):
                raise ValueError(
                    f"the table on line {line + 1} needs a '# /// script' line above it, and '# ///' below"
                )
        if not before:
            return None
        # The blank lines make the TOML parser count lines as the script does.
        tables = msgspec.toml.decode("\n" * before + "\n".join(lines))
        header = msgspec.convert(tables, Header)
        _check_spelling(tables.get("tool", {}))
        _check(header)
    except (msgspec.DecodeError, ValueError) as error:
        raise ReproError(f"{script}: bad header: {error}") from error
    return header


def _check_spelling(tools: dict[str, object]) -> None:
    from difflib import get_close_matches

    for name, table in tools.items():
        ours = not isinstance(table, dict) or "variants" in table or name.lower().startswith("repro")
        if name != "repro" and (ours or get_close_matches(name.lower(), ["repro"], cutoff=0.75)):
            raise ValueError(f"[tool.{name}] should be [tool.repro]")


def _check(header: Header) -> None:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    variants = header.tool.repro.variants if header.tool.repro else ()
    SpecifierSet(header.requires_python or "")
    for dependency in {*header.dependencies, *(d for variant in variants for d in variant.dependencies)}:
        Requirement(dependency)
    names = {variant.name for variant in variants}
    if len(names) < len(variants):
        raise ValueError("two variants have one name")
    for variant in variants:
        if variant.control is not None and variant.control not in names:
            raise ValueError(f"the control of {variant.name!r}, {variant.control!r}, is not a variant")
