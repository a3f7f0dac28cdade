"""Removes who and where from text that will be made public."""

import re
from collections.abc import Iterable

from repro.model import Identity
from repro.secrets import scrubbed, scrubbed_source
from repro.secrets.removal import PROSE

# These identify nobody, and as words they mean other things.
_COMMON = """
root user admin ubuntu debian linux runner docker localhost dev app ci test build main data model tmp lib
node worker train python torch pytorch gpu cpu cuda xpu intel nvidia amd
"""
_ANY_HOME = re.compile(r"(?<![\w.~-])/(?:home|Users)/[^/\s'\"`:]+")


class Scrubber:
    def __init__(self, identities: Iterable[Identity]) -> None:
        self._homes: set[str] = set()
        self._names: dict[str, str] = {}
        for identity in identities:
            self._homes.add(identity.home.rstrip("/"))
            for host in (identity.host, identity.host.partition(".")[0], identity.name):
                self._names[host.lower()] = "HOST"
            self._names[identity.user.lower()] = "USER"

    def __call__(self, text: str) -> str:
        text = scrubbed(text)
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
        source = scrubbed_source(source)
        return PROSE.sub(
            lambda found: self._literal(found[0], source[max(found.start() - 2, 0) : found.start()]), source
        )

    def _literal(self, text: str, before: str) -> str:
        if text.startswith("#") or not re.search(r"(?i)(fr?|rf)$", before):
            return self(text)
        # The odd parts are an f-string's fields.
        parts = re.split(r"(\{[^{}'\"]*\})", text)
        return "".join(part if index % 2 else self(part) for index, part in enumerate(parts))
