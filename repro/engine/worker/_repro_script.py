"""Runs a workload as the main program, and notes how it ended."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from repro.engine.worker._repro_notes import Notes

OWN_DEPTH = 5
LONGEST_MESSAGE = 20_000
_OURS = os.path.dirname(__file__) + os.sep
_INHERITED = dict(os.environ)


def become(script: str, args: list[str]) -> None:
    main = sys.modules["__main__"]
    path = os.path.join(os.getcwd(), script) if sys.version_info[:2] >= (3, 9) else script
    main.__doc__ = None
    main.__file__ = path
    main.__loader__ = type(main.__loader__)("__main__", path)  # type: ignore[call-arg]
    sys.argv[:] = [script, *args]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[1:] = sys.argv


def run(notes: Notes, start: Callable[..., None], details: list[Any]) -> None:
    path = str(sys.modules["__main__"].__file__)
    # Our frames, and `exec`, must not use up the script's depth.
    sys.setrecursionlimit(sys.getrecursionlimit() + OWN_DEPTH)
    notes.write("started", os.getpid(), path)
    try:
        start(notes, path, *details)
    except SystemExit as stop:
        code = stop.code or 0 if isinstance(stop.code, (int, type(None))) else 1
        notes.write("exited", int(code), "" if isinstance(stop.code, int) else _text(stop), _frames(stop))
        raise
    except BaseException as error:
        while error.__traceback__ and error.__traceback__.tb_frame.f_code.co_filename.startswith(_OURS):
            error.__traceback__ = error.__traceback__.tb_next
        note_exception(notes, error)
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    else:
        notes.write("exited", 0, "", [])
        return
    sys.excepthook(sys.last_type, sys.last_value, sys.last_traceback)
    sys.exit(1)


def note_exception(notes: Notes, error: BaseException) -> None:
    # The error may quote a secret from a variable that the script set, which the supervisor cannot see.
    notes.write("variables", _variables())
    notes.write("raised", type(error).__name__, _text(error), _frames(error), _causes(error))


def _variables() -> dict[str, str]:
    try:
        changed = [(name, value) for name, value in os.environ.items() if _INHERITED.get(name) != value]
        # This much always fits into the notes.
        return {str(name): str(value)[:4000] for name, value in changed[-400:]}
    except Exception:
        return {}


def _text(error: BaseException) -> str:
    try:
        return str(error)[:LONGEST_MESSAGE].encode("utf-8", "backslashreplace").decode()
    except Exception:
        return ""


def _frames(error: BaseException) -> list[tuple[str, int, str]]:
    """Innermost first."""
    frames = []
    trace = error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        frames.append((code.co_filename, trace.tb_lineno or 0, code.co_name))
        trace = trace.tb_next
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((str(error.filename), error.lineno or 0, "<module>"))
    return frames[:-5000:-1]


def _causes(error: BaseException | None) -> str:
    chain: list[str] = []
    while error is not None and len(chain) < 10:
        chain.append(f"{type(error).__name__}: {_text(error)}")
        error = error.__cause__ or error.__context__
    return "\n".join(chain)
