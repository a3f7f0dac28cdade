"""Removes who and where from text that will be made public."""

import re
from collections.abc import Iterable, Mapping

from repro.model import Identity
from repro.secrets import is_secret, without_credentials

# These identify nobody, and as words they mean other things.
_COMMON = """
root user admin ubuntu debian linux runner docker localhost dev app ci test build main data model tmp lib
node worker train python torch pytorch gpu cpu cuda xpu intel nvidia amd
"""
_ASSIGNMENT = re.compile(r"\b([A-Z][A-Z\d_]*)=(?:'[^']*'|\"[^\"]*\"|[^\s'\"]+)")
_SET_IN_SCRIPT = re.compile(
    r"""(?:environ\[|environ\.setdefault\(|putenv\()['"](\w+)['"][\]\s=,]+['"]([^'"\n]+)"""
)
# A shorter value, such as "1" or "true", would match text that is no secret.
_SHORTEST_SECRET = 6
_ANY_HOME = re.compile(r"(?<![\w.~-])/(?:home|Users)/[^/\s'\"`:]+")
# A comment or a string literal of Python.
_PROSE = re.compile(r"""#[^\n]*|(\"\"\"|'''|"|')(?:\\.|(?!\1)[^\\])*\1""", re.DOTALL)


def variables_set_in(source: str) -> dict[str, str]:
    return dict(_SET_IN_SCRIPT.findall(source))


class Scrubber:
    def __init__(
        self, identities: Iterable[Identity], variables: Iterable[Mapping[str, str | None]] = ()
    ) -> None:
        """The values of the secret ones among `variables` are removed wherever they stand."""
        self._secrets = {
            value
            for each in variables
            for name, value in each.items()
            if value and len(value) >= _SHORTEST_SECRET and is_secret(name)
        }
        self._homes: set[str] = set()
        self._names: dict[str, str] = {}
        for identity in identities:
            self._homes.add(identity.home.rstrip("/"))
            for host in (identity.host, identity.host.partition(".")[0], identity.name):
                self._names[host.lower()] = "HOST"
            self._names[identity.user.lower()] = "USER"

    def __call__(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "REMOVED")
        text = _ASSIGNMENT.sub(lambda found: f"{found[1]}=REMOVED" if is_secret(found[1]) else found[0], text)
        text = without_credentials(text)
        for home in sorted(filter(None, self._homes), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w-]|\.\w)", "~", text)
        text = _ANY_HOME.sub("~", text)
        for name in sorted(self._names.keys() - {*_COMMON.split(), ""}, key=len, reverse=True):
            mark = self._names[name]
            domain = r"(?:\.[a-z][\w-]*){2,}" if mark == "HOST" else "(?!)"
            text = re.sub(
                rf"(?<![^\W_]){re.escape(name)}(?:{domain}|(?![^\W_]))", mark, text, flags=re.IGNORECASE
            )
        return text

    def script(self, source: str) -> str:
        """Leaves the code alone, so that a variable that shares the user's name still works."""
        return _PROSE.sub(
            lambda found: self._literal(found[0], source[max(found.start() - 2, 0) : found.start()]), source
        )

    def _literal(self, text: str, before: str) -> str:
        if text.startswith("#") or not re.search(r"(?i)(fr?|rf)$", before):
            return self(text)
        # The odd parts are an f-string's fields.
        parts = re.split(r"(\{[^{}'\"]*\})", text)
        return "".join(part if index % 2 else self(part) for index, part in enumerate(parts))
