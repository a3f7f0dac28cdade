"""Writing that survives a kill or a full disk, and reading that names what it cannot understand."""

import codecs
import errno
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from repro.errors import ReproError

Place = str | os.PathLike[str]
Places = Place | Sequence[Place]
LARGEST_SETTINGS = 64 << 20


@contextmanager
def writing(place: Path, what: str = "results") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReproError(f"cannot write {what} to {place}: {error.strerror}") from error


@contextmanager
def reading(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReproError(f"cannot read {place}: {error.strerror}") from error


def read_limited(path: Place, limit: int, what: str) -> bytes:
    """`what` it should be, for the refusal. The path `-` is standard input."""
    with (
        reading(Path(path)),
        sys.stdin.buffer if path == "-" else open(os.path.expanduser(path), "rb") as file,
    ):
        data = file.read(limit + 1)
    if len(data) > limit:
        raise ReproError(f"{path} is larger than {limit >> 20} MB; is it {what}?")
    return data


def decode(data: bytes, errors: str = "strict") -> str:
    """PowerShell saves a command's output as UTF-16."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors)


def read_text(path: Path, what: str) -> str:
    """A file of settings."""
    try:
        text = read_limited(path, LARGEST_SETTINGS, what).decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ReproError(
            f"{path} is not UTF-8 text; it may be UTF-16, as PowerShell writes. Save it as UTF-8"
        )
    return text


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # A file name or a variable that is not UTF-8 reaches us with lone surrogates.
        import json

        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode("utf-8", "replace")


def replace_file(path: Path, data: bytes) -> None:
    """The file is whole or as it was. A link is followed, so that its target is what changes."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        # The rename would put a plain file in the place of a device or a pipe.
        raise OSError(errno.EINVAL, "it is not a regular file")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fdatasync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_report(path: Path, text: str) -> None:
    with writing(path, "the report"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", "replace")


def remove_report(path: Path) -> None:
    with writing(path, "the report"):
        if path.is_file():
            path.resolve().unlink()


def sync_folder(folder: Path) -> None:
    """A new file outlives a power cut only once its folder is synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def walk(folder: str | Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Every file but bytecode, by relative path. A link counts as one file."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            with suppress(FileNotFoundError):
                yield prefix + entry.name, entry.stat(follow_symlinks=False)
        elif entry.name != "__pycache__":
            yield from walk(entry.path, f"{prefix}{entry.name}/")
