"""An error's message without what changes from one run to the next."""

import os
import re

from repro.secrets import scrubbed

LONGEST = 120
_LINK = r"[\s:=#(]{1,5}"
_HEX = r"0x0*[\da-fA-F]{1,8}"
# "error" and "returned" also come before sizes and counts, which are neither negative nor hexadecimal.
_CODES = (
    rf"(?:(?i:\b(?:\w*(?:code|status|errno)|rc|ret|signal|xid|http))|\b[a-z]+(?:Error|Result))\b{_LINK}(?:{_HEX}|-?\d{{1,10}})",
    rf"(?i:\b(?:err|error|result|returned|returns|failed|failed with))\b{_LINK}(?:{_HEX}|-\d{{1,10}})",
    r"(?:(?<!abs )(?<!max )(?<!ute )(?<!ive )\b[Ee]rror #?|\bfailed (?:with |\())\d{1,10}",
    r"\b(?:[a-z]+[A-Z_]\w+|\w+\(\)) (?:returned|returns|failed):? \d{1,10}(?! [a-z])",
    r"\b[45]\d\d (?:Client|Server) Error",
    r"(?<!at )\b0x(?:[\da-fA-F]{2}000|7fff[ef])[\da-fA-F]{3}",
)
_STATUS = re.compile(rf"((?:{'|'.join(_CODES)})(?!\w|\.\d))")
_PATH = re.compile(r"(?<![\w.])(/[^\s'\":,)]+)+")
_VARYING = [
    (re.compile(r"\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b"), "HASH"),
    (
        re.compile(
            r"(?<![^\W_])(?i:(?=[a-z]*\d)(?=\d*[a-z]))([\da-f]{7,}|[\dA-F]{12,}|[a-z\d]{24,})(?![^\W_])|\btmp\w{8}\b"
        ),
        "HASH",
    ),
    (re.compile(r"0x[0-9a-fA-F]+|(?<![A-Za-z_\d])\d+(\.\d+)*(e[+-]?\d+)?"), "N"),
    (re.compile(r"\s+"), " "),
]


def steady(text: str) -> str:
    """Its first sentence, and the status codes of the whole."""
    # Signatures go into committed baselines, and a new container has a new name.
    host = os.uname().nodename
    text = re.sub(rf"\b({re.escape(host)}|{re.escape(host.partition('.')[0])})\b", "HOST", scrubbed(text))
    parts = _STATUS.split(_PATH.sub("PATH", text))
    for pattern, placeholder in _VARYING:
        parts[::2] = [pattern.sub(placeholder, part) for part in parts[::2]]
    kept = "".join(parts).partition(". ")[0][:LONGEST]
    later = [code for code in dict.fromkeys(parts[1::2]) if code not in kept][:3]
    return f"{kept} ({', '.join(later)})" if later else kept
