"""Where a text holds a secret: after a telling name, in its place in a URL, or in a well-known form."""

import re
from collections.abc import Iterator
from functools import lru_cache

MARK = "REMOVED"
Span = tuple[int, int]

_SURE = re.compile(r".*(secret|passw(or)?d|passphrase|credentials?|apikey|cookie|authorization)")
_LAST = {"auth", "pass", "pwd", "pat", "license", "licence", "webhook"}
# In code, a key is a secret only if it is of such a kind.
_KIND_OF_KEY = re.compile(
    r"(?i)api|access|private|licen[sc]e|auth|client|encrypt|sign|master|account|wandb|db"
)
_ABOUT_ONE = re.compile(
    r"file|path|dir|sock|type|name|len|length|size|count|limit|mode|method|env|index|dim|error|exception|warning"
)
_OF_A_MODEL = re.compile(r"eos|bos|pad|unk|sep|cls|mask|max|min|num|per|special|stop|sort|cache|label|metric")
_SWITCH = re.compile(r"(use|no|ask|with|skip|one|two|single)[-_]")
_HARMLESS = re.compile(
    rf"(?i:|{MARK}|true|false|none|null|yes|no|on|off|[\d.e+-]{{1,5}}|\*+|.*\.(py|sh))"
    r"|\$[{(].*|\$[A-Z\d_]+|[{<\[].*[]>}]|%s"
)

_HINTS = ("token", "secret", "pass", "pwd", "credential", "key", "auth", "cookie", "licen", "_pat", "webhook")
_NAME = re.compile(rf"(?i)(?<![\w.-])(?=[\w.-]{{0,80}}?(?:{'|'.join(_HINTS)}))(-*)([\w.-]{{2,100}})")
_QUOTED = r"""[rbf]?(?:'([^'\n]*)'|"([^"\n]*)")"""
_BARE = r"""((?:[^\s'"`;&|<>()\\]|\\\S)+)"""
_AFTER_NAME = re.compile(
    rf"""=(?:{_QUOTED}|{_BARE})|(?:['"]?\]?(?:: \w+)? *(?:=|:) *|(?<=[A-Z])['"], *){_QUOTED}"""
)
_AFTER_OPTION = re.compile(
    rf"""(?:[ \t]|\\\n)+(?:{_QUOTED}|(?!-){_BARE})|['"],\s*(?:[^()]*?default=)?(?!.-){_QUOTED}"""
)
# As in YAML and in logs, where most words after a colon are only words.
_AFTER_LABEL = re.compile(r"(?: ?:| =) +(?=[\w+/~-]*\d)([\w+/~=.-]{8,})")
_IN_A_CALL = re.compile(r"(?<=[(,]) ?[\w.]+=[A-Za-z_.]+[,()\[]")
_USER = re.compile(r"://((?:[^/\s'\"]+|[^/\s:@'\"]+:(?!\d+/)[^\s@'\"]*)@)")
_QUERY = re.compile(r"""://[^\s'"?#]*[?#][^\s'"]+""")
SECRET_PARAMETER = re.compile(
    r"(?i)[?&#;][\w.-]*(?:token|secret|pass|pwd|key|sig|credential|auth|jwt)[\w.-]*=([^&#]+)"
)
_FORMS = {
    ("bearer ", "basic ", "token "): re.compile(
        r"(?i)(?:\bbearer(?= [\w.~+/-]{8})|authorization\W{1,5}(?:bearer|basic|token)) ([\w.~+/=-]+)"
    ),
    ("hf_", "ghp_", "github_pat_", "glpat-", "sk-"): re.compile(
        r"\b((?:hf_|ghp_)[A-Za-z\d]{30,}|(?:github_pat_|glpat-|sk-)[\w-]{20,})"
    ),
    ("private key",): re.compile(r"PRIVATE KEY-----\n?([^-]+)"),
    ("curl ",): re.compile(r"curl .{0,500}?(?:-u|--user)[ =]['\"]?[^\s:]+:([^\s'\"]+)"),
}


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Of a variable or an option."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or _ABOUT_ONE.fullmatch(words[-1]) or name == "PWD":
        return False
    if any(map(_SURE.fullmatch, words)):
        return True
    likely = (
        words[-1] in _LAST
        or re.search(r"\bkey( id| base)?$", " ".join(words))
        or any(word.endswith("token") for word in words)
    )
    return bool(likely) and not any(map(_OF_A_MODEL.fullmatch, words))


def is_harmless(value: str) -> bool:
    """A switch, a small number, a placeholder, or the name of a script or of another variable."""
    return bool(_HARMLESS.fullmatch(value))


def is_secret_option(word: str) -> bool:
    """Whether the next word is a secret."""
    found = re.fullmatch(r"--?(\w[\w.-]*)", word)
    return bool(found and is_secret(found[1]) and not _SWITCH.match(found[1]))


def _is_secret_in_code(name: str) -> bool:
    vague = (
        not name.isupper()
        and re.search(r"(?i)(key(_id)?|licen[sc]e|pat|pass)\W*_*$", name)
        and not _SURE.match(name.lower())
    )
    return is_secret(name) and (not vague or bool(_KIND_OF_KEY.search(name.removesuffix("license"))))


def _named(text: str) -> Iterator[Span]:
    for name in _NAME.finditer(text):
        at, found = name.end(), None
        if name[1] and is_secret(name[2]):
            found = _AFTER_OPTION.match(text, at) if is_secret_option(name[0]) else None
            found = found or _AFTER_NAME.match(text, at)
        elif _is_secret_in_code(name[2]) and not _IN_A_CALL.search(text[max(name.start() - 2, 0) : at + 80]):
            found = _AFTER_NAME.match(text, at) or _AFTER_LABEL.match(text, at)
        if found:
            yield found.span(found.lastindex or 0)


def _in_addresses(text: str) -> Iterator[Span]:
    yield from (user.span(1) for user in _USER.finditer(text) if not re.search(r"[{$]\w", user[1][:2]))
    for query in _QUERY.finditer(text):
        yield from (found.span(1) for found in SECRET_PARAMETER.finditer(text, *query.span()))


def spans(text: str) -> list[Span]:
    """In order, and they may overlap. One that ends in `@` is a URL's login."""
    lower = text.lower()
    found = list(_in_addresses(text)) if "://" in text else []
    if any(map(lower.__contains__, _HINTS)):
        found += _named(text)
    for hints, form in _FORMS.items():
        if any(map(lower.__contains__, hints)):
            found += (each.span(1) for each in form.finditer(text))
    return sorted(span for span in found if not is_harmless(text[slice(*span)]))


def without_credentials(address: str) -> str:
    return _QUERY.sub(
        lambda query: SECRET_PARAMETER.sub(lambda found: found[0].removesuffix(found[1]) + MARK, query[0]),
        _USER.sub("://", address),
    )
