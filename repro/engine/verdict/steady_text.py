"""An error's message without what changes from one run to the next."""

import os
import re

from repro.secrets import scrubbed

LONGEST = 120
_BEFORE_A_CODE = (
    r"(?i:\b(?:\w*(?:code|status|errno)|err|error|rc|signal|xid|http|failed with|result|return(?:ed|s)))"
)
# A count is followed by what it counts.
_CODE = (
    rf"(?:{_BEFORE_A_CODE}\b[\s:=#(]{{1,5}}|[a-z]Error )(?:0x[\da-fA-F]{{1,8}}|-?\d{{1,5}})"
    r"(?!\w|\.\d| (?!(?:at|in|from|on|for|when|while|during)\b)[a-z])|\b[45]\d\d (?:Client|Server) Error"
)
# A status has 32 bits, and an address more, unless the words say that it is one.
_SHORT_HEX = r"(?<!at )(?<!ess )(?<!ptr )(?<!ter )(?<!set )\b0x[\da-fA-F]{1,8}\b"
_STATUS = re.compile(rf"({_CODE}|{_SHORT_HEX})")
_PATH = re.compile(r"(?<![\w.])(/[^\s'\":,)]+)+")
_VARYING = [
    (re.compile(r"\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b"), "HASH"),
    (
        re.compile(r"(?<![^\W_])(?=[a-z]*\d)(?=\d*[a-z])([\da-f]{7,}|[a-z\d]{24,})(?![^\W_])|\btmp\w{8}\b"),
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
