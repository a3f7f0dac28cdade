"""Which names announce a secret. Many that look so do not: `--text-key`, `pad_token`, `--forward-pass`."""

import re
from functools import lru_cache
from typing import Literal

MARK = "REMOVED"
Role = Literal["variable", "option", "code"]
HINTS = "token secret pass credential key auth cookie licen _pat -pat pw jwt webhook".split()  # noqa: SIM905
"""Every such name has one of these."""

# What a value must look like, the less sure its name is.
_ANY = re.compile(r"(?s).+")
_UNLIKE_A_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{6,}|[\w-]{12,}")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{12,}|(?=.*[A-Z])(?=.*[a-z])[\w-]{16,}")
_HARMLESS = re.compile(
    rf"(?i:|{MARK}|true|false|none|null|yes|no|on|off|[\d.e+-]{{1,4}}|\*+|.*\.(py|sh))"
    r"|\$[{(].*|\$[A-Z\d_]+|\{.*\}|[<\[]\D*[]>]|%s"
)

_GUARDS = r"(api|access|secret|private|licen[sc]e|auth|client|encryption|signing|master|account|ssh|wandb|hf)"
_SURE = re.compile(
    rf"secrets?\b|passw(or)?ds?\b|passphrase|sshpass|credentials?\b|cookie|authorization"
    rf"|{_GUARDS} ?(keys?|tokens?)\b"
)
_ABOUT_ONE = re.compile(
    r"\b(file|path|dir|sock|type|name|len|length|size|count|limit|budget|mode|method|env|index|dim|pattern|error"
    r"|exception|warning|token ids?)$"
)
_OF_A_MODEL = re.compile(
    r"\b(eos|bos|pad|unk|sep|cls|mask|max|min|per|special|stop|start|end|image|next) token"
    r"|\b(sort|cache|label|metric|text|input|output|partition|primary|public|model|data ?set) key$"
    r"|(for|back)ward pass$"
)
_SWITCH = re.compile(r"(use|no|ask|with|skip) ")


@lru_cache(maxsize=4096)
def _form_of_secret(name: str, role: Role) -> re.Pattern[str] | None:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    if _ABOUT_ONE.search(words) or name == "PWD":
        return None
    if _SURE.search(words):
        return _UNLIKE_A_WORD if role == "option" and _SWITCH.match(words) else _ANY
    if _OF_A_MODEL.search(words):
        return None
    if re.search(r"token$|\b(pwd?|auth|pass|jwt)$", words):
        doubtful = role == "code" or (role == "option" and (_SWITCH.match(words) or words.endswith("pass")))
        return _UNLIKE_A_WORD if doubtful else _ANY
    if re.search(r"token\b|\b(key( id| base)?|pat|webhook|licen[sc]e)$", words):
        return _UNLIKE_A_WORD if role == "variable" or (role, words) == ("option", "pat") else _RANDOM
    return None


def is_harmless(value: str) -> bool:
    """A switch, a small number, a placeholder, or the name of a script or of another variable."""
    return bool(_HARMLESS.fullmatch(value))


def may_be_secret(name: str, role: Role = "variable") -> bool:
    return _form_of_secret(name, role) is not None


def is_secret(name: str, value: str, role: Role = "variable") -> bool:
    form = _form_of_secret(name, role)
    return bool(form and form.fullmatch(value)) and not is_harmless(value)
