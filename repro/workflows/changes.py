"""What changes when a case's files do, so that a search does not resume on runs of another case."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

from repro.environments.resolve.imports import find_imports
from repro.model.case import Case


def stamp(case: Case) -> list[object]:
    """Of the script, its modules, and the files that the case names."""
    return [_times(map(str, find_imports(case).files)), stamp_named(case)]


def stamp_named(case: Case) -> list[tuple[str, int, int]]:
    """Of the files among a script's arguments, and the programs in a command."""
    words = re.split(r"[\s'\";&|()<>]+", case.command or "")
    lexer = shlex.shlex(case.command or "", posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):
        words += lexer
    # A command's other files are as likely to be its output.
    programs = [word for word in words if word.endswith((".py", ".sh")) or os.access(word, os.X_OK)]
    arguments = [part for argument in case.args for part in (argument, argument.partition("=")[2])]
    return _times((*arguments, *programs))


def _times(paths: Iterable[str]) -> list[tuple[str, int, int]]:
    return [
        (path, os.path.getsize(path), os.stat(path).st_mtime_ns) for path in paths if os.path.isfile(path)
    ]
