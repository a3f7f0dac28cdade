"""How a case's header is told from other comments. Every pytest run loads this, so it stays light."""

import re

_TABLE = r"\[+[^\S\n]*(?:{})[^\S\n]*\]*[^\S\n]*(?:#.*)?$"
_OURS = _TABLE.format(r"tools?\W{1,3}repro\b[^\]\n]*") + r"|tool\.repro[\w.-]* *="
_MISSPELT = _TABLE.format(r"repro(?:\.[\w-]+)*|(?:tools?\.(?:[\w-]+\.)?)?variants")


def table_comment(source: str) -> re.Pattern[str]:
    """Finds a comment that opens our table. In a file that has a header, a near miss counts too."""
    forms = f"{_OURS}|{_MISSPELT}" if re.search(r"#\s*///", source) else _OURS
    return re.compile(rf"(?im)^[^\S\n]*#+[^\S\n]*(?:{forms})")
