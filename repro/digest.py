"""Short names for cached things."""

import hashlib

import msgspec


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(msgspec.to_builtins(parts, order="sorted")).encode()).hexdigest()[:12]
