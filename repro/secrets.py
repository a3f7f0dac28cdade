"""Recognises secrets, by a variable's name or by their place in a URL."""

import re

_SECRET = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTH|LICEN[SC]E|COOKIE|KEY(?:$|_)|_PASS$"
)
_URL_USER = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"""://[^\s'"?]*\?[^\s'"]+""")
_PARAMETER = re.compile(r"(?i)([?&][\w-]*(?:token|secret|passw|key|sig|credential)[\w-]*=)[^&#]+")


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name.upper()))


def without_credentials(text: str) -> str:
    return _QUERY.sub(lambda query: _PARAMETER.sub(r"\1REMOVED", query[0]), _URL_USER.sub("", text))
