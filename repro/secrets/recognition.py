"""Where a text holds a secret: after a telling name, in its place in a URL, or in a well-known form."""

import re
from collections.abc import Iterator

from repro.secrets.names import HINTS, MARK, Role, is_harmless, is_secret, may_be_secret

Span = tuple[int, int]

_NAME = re.compile(rf"(?i)(?<![\w.-])(?=[\w.-]{{0,80}}?(?:{'|'.join(HINTS)}))(-*)([\w.-]{{2,100}})")
# The quotes may be escaped, inside another pair.
_QUOTED = r"""[rbf]?(?:\\"([^"\n]*?)\\"|(?:'')?'([^'\n]*)'|(?:"")?"([^"\n]*)")"""
_PIECE = r"""(?:'[^'\n]*'|"[^"\n]*")"""
_BARE = r"""(?:[^\s'"`;&|<>()\\]|\\[^\s"])+"""
# A shell joins pieces that touch.
_WORD = rf"(?:({_PIECE}(?:{_PIECE}|\w+)+(?!['\"]))|\$?{_QUOTED}|({_BARE}))"
_CLOSED = r"""(?:\\?['"])"""
_ASSIGNED = re.compile(rf"""(?!=\"\"\"|=''')={_WORD}|:[-=]([^}}\s]+)\}}""")
_IN_CODE = re.compile(
    rf"""(?:{_CLOSED}?\]?(?:: \w+)? *[=:] *(?:\(\s*)?|(?<=[A-Z]){_CLOSED}, *(?:default=)?){_QUOTED}"""
)
_AFTER_OPTION = re.compile(
    rf"""(?:[ \t]|\\\n)+(?!--|-(?!\w*\d)){_WORD}"""
    rf"""|{_CLOSED},[\s#]*(?:[^()]{{0,300}}?default=)?(?!.-){_QUOTED}"""
)
# As in YAML and in logs, where most words after a colon are only words.
_AFTER_LABEL = re.compile(r"(?: ?: *| = +)(?=[\w+/~-]*\d|[\w-]{12})(?![a-z_.]+\b[^-])([\w+/~=.-]{8,})")
_PASSED_ON = re.compile(r"=[A-Za-z_.]+[,()\[]")

_LOGIN = re.compile(r"""://((?:[^/\s'"]{1,2000}|[^/\s:@'"]{1,100}:(?!\d+/|/)[^\s@:'"]{0,100})@)""")
SECRET_PARAMETER = re.compile(
    r"(?i)[?&#;](?:[\w.-]{0,40}(?:token|secret|passw|credential|apikey|accesskey|signature)[\w.-]{0,40}"
    r"""|(?:[\w.-]{0,40}[_.-])?(?:sig|key|auth|jwt|pass|pwd))=([^&#\s'"]+)"""
)
_FORMS = {
    ("bearer ", "basic ", "token "): re.compile(
        r"(?i)(?:\bbearer(?= [\w.~+/-]{8})|authorization\W{1,5}(?:bearer|basic|token)) ([\w.~+/=-]+)"
    ),
    ("hf_", "ghp_", "github_pat_", "glpat-", "sk-"): re.compile(
        r"\b((?:hf_|ghp_)[A-Za-z\d]{30,}|(?:github_pat_|glpat-|sk-)[\w-]{20,})"
    ),
    ("private key",): re.compile(r"PRIVATE KEY-----\n?([A-Za-z\d+/=\s\\]{20,})"),
    ("wandb login",): re.compile(r"wandb login +(?:--\S+ +)*(\w[\w-]{9,})"),
    ("curl ",): re.compile(r"curl .{0,500}?(?:-u|--user)[ =]['\"]?[^\s:]{1,100}:([^\s'\"]+)"),
}


def _named(text: str) -> Iterator[Span]:
    for name in _NAME.finditer(text):
        before, at = text[max(name.start() - 2, 0) : name.start()], name.end()
        # A program's constant is neither quoted nor assigned as in a shell.
        variable = name[2].isupper() and not text.startswith(" =", at)
        role: Role = "option" if name[1] else "variable" if variable else "code"
        if not may_be_secret(name[2], role) or (
            before.strip()[-1:] in ("(", ",") and _PASSED_ON.match(text, at)
        ):
            continue
        forms = (_ASSIGNED, _IN_CODE, _AFTER_OPTION if name[1] else _AFTER_LABEL)
        found = next(filter(None, (form.match(text, at) for form in forms)), None)
        if found and is_secret(name[2], found[found.lastindex or 0], role):
            yield found.span(found.lastindex or 0)


def _in_addresses(text: str) -> Iterator[Span]:
    yield from (login.span(1) for login in _LOGIN.finditer(text) if not re.match(r"[{$][\w{]", login[1]))
    for parameter in SECRET_PARAMETER.finditer(text):
        _, slash, rest = text[max(parameter.start() - 4000, 0) : parameter.start()].rpartition("/")
        if slash and not re.search(r"""[\s'"]""", rest):
            yield parameter.span(1)


def is_login(text: str, span: Span) -> bool:
    """A URL's user and password, with the `@`."""
    return text.endswith("://", 0, span[0]) and text[span[1] - 1] == "@"


def spans(text: str) -> list[Span]:
    """They may overlap."""
    lower = text.lower()
    found = list(_in_addresses(text)) if "://" in text or "?" in text else []
    if any(map(lower.__contains__, HINTS)):
        found += _named(text)
    for hints, form in _FORMS.items():
        if any(map(lower.__contains__, hints)):
            found += (each.span(1) for each in form.finditer(text))
    return [span for span in found if not is_harmless(text[slice(*span)])]


def cut(text: str, found: list[Span]) -> str:
    kept, at = [], 0
    for span in sorted(found, key=lambda span: (span[0], -span[1])):
        if span[0] >= at:
            kept += [text[at : span[0]], "" if is_login(text, span) else MARK]
        at = max(at, span[1])
    return "".join(kept) + text[at:]


def without_credentials(addresses: str) -> str:
    return cut(addresses, list(_in_addresses(addresses)))
