"""Reads a stored file, and refuses by name one that is of a newer format."""

from pathlib import Path
from typing import TypeVar

import msgspec

from repro.disk import reading
from repro.errors import ReproError
from repro.store.records import FORMAT_VERSION

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def read_versioned(path: Path, kind: type[T], what: str) -> T:
    """`what` names the thing for a person: "the run results/20270101-020000-a1b2c3"."""
    with reading(path):
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(data, type=_Versioned).format
        if version > FORMAT_VERSION:
            raise ReproError(
                f"{what} is in format {version}; this repro reads up to {FORMAT_VERSION}: upgrade it"
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ReproError(f"{what} is damaged, or was not written by repro: {error}") from error
