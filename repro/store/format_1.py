"""Migrates what was stored in format 1. The files stay as they are, but what is read has no secrets."""

import re
import shlex
from contextlib import suppress
from typing import Any

import msgspec

from repro.evidence.symbols import is_system
from repro.model import CRASH_BY_SIGNAL, HEAP_DAMAGE, Frame
from repro.secrets import learn, scrubbed
from repro.store.records import Record

Json = dict[str, Any]
_SIGNALS = {outcome.value: name for name, outcome in CRASH_BY_SIGNAL.items()} | {"stack overflow": "SIGSEGV"}
_PLACE = r"(?:(?: at \w+)? in (?:(.*) \((\S+\.so)\)$|(\S+\.so)(?: under |$)))"
# Format 1 kept no symptoms, but each form of its signatures shows some.
_SHOWN = {
    "heap corruption with ": HEAP_DAMAGE,
    r"hang\b|timeout$": "stopped",
    r"early_exit\b": "early exit",
    "killed by the out-of-memory killer": "SIGKILL",
    "killed by (.*)": r"\1",
    r"exited with status (\d+|-N)": r"status \1",
    r"(?!incomplete$)(\w+)(: | at `|$)": r"raised \1",
}


def symptoms(signature: str) -> list[str]:
    if crash := re.match(rf"({'|'.join(_SIGNALS)})\b{_PLACE}?", signature):
        place = Frame("native", crash[2] or "", crash[3] or crash[4] or "")
        return [_SIGNALS[crash[1]], *[f"in {place.file}"] * bool(place.file and not is_system(place))]
    found = (shown.expand(name) for form, name in _SHOWN.items() if (shown := re.match(form, signature)))
    return list(found)[:1]


def record(line: bytes, decoder: msgspec.json.Decoder[Record]) -> Record:
    """A line that is not a record of format 1 is left for the reader to count as damaged."""
    with suppress(AttributeError, KeyError, TypeError):
        data = msgspec.json.decode(line)
        for part in (data, *data.get("incomplete", ())):
            _migrate(part)
        line = msgspec.json.encode(data)
    return scrubbed(decoder.decode(line))


def _migrate(part: Json) -> None:
    if part.get("spec"):
        part["spec"] = _case(part["spec"])
    if part.get("signature"):
        part["symptoms"] = symptoms(part["signature"])
    for inner in filter(None, (part.get("result"), part.get("other_run"))):
        _migrate(inner)


def _case(flat: Json) -> Json:
    """Each part takes the fields that are its own, and passes over the rest."""
    name, script, args = flat["name"], flat.get("script"), flat.get("args", [])
    learn(flat.get("env", {}), [flat.get("command") or "", *args])
    what = {"kind": "script", "path": script} if script else {"kind": "command", "line": flat["command"]}
    given: list[str] = next((args[at:] for at in range(len(args)) if f" {shlex.join(args[at:])}" in name), [])
    return {
        "name": name,
        "workload": flat | what,
        "limits": flat | {"resources": flat.get("limits", {})},
        "description": flat | {"given_args": given},
    }
