"""A script's PEP 723 header and its `[tool.repro]` table."""

import ast
import io
import re
import tokenize
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from repro.errors import ReproError
from repro.model.outcome import Outcome

LARGEST_SCRIPT = 64 << 20
Seconds = Annotated[float, Meta(gt=0)]
_OPENING = re.compile(r"^# /// script[ \t]*\n((?:#.*\n?)*)", re.MULTILINE)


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


class Header(Struct, frozen=True, rename="kebab"):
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


def find_block(source: str) -> re.Match[str] | None:
    """The header's lines, and any comments that follow. One that is quoted in a string does not count."""
    for block in _OPENING.finditer(source):
        before = io.StringIO(source[: block.start()])
        try:
            list(tokenize.generate_tokens(before.readline))
        except (tokenize.TokenError, SyntaxError):
            continue
        return block
    return None


def read_header(script: Path) -> Header | None:
    source = read_source(script)
    block = find_block(source)
    if block is None:
        return None
    lines = [line[1:].removeprefix(" ").rstrip() for line in block[1].splitlines()]
    if "///" not in lines:
        raise ReproError(f"{script}: bad header: no closing '# ///' line; every line up to it needs a '#'")
    # The blank lines make the TOML parser count lines as the script does.
    toml = "\n" * source.count("\n", 0, block.start(1)) + "\n".join(lines[: lines.index("///")])
    try:
        header = msgspec.toml.decode(toml, type=Header)
        _check(header)
    except (msgspec.DecodeError, ValueError) as error:
        raise ReproError(f"{script}: bad header: {error}") from error
    return header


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
