"""Recognises secrets, by a variable's name or by their place in a URL."""

import re

_SECRET = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTH|LICEN[SC]E|COOKIE|KEY(?:$|_)|_PASS$"
)
_URL_USER = re.compile(r"(?<=://)[^/\s]+@")


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name.upper()))


def without_credentials(text: str) -> str:
    return _URL_USER.sub("", text)
