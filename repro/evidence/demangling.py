"""Readable names for GPU kernels, and for Rust's symbols without the hashes that change with every build."""

import ctypes
import re
from functools import lru_cache

_HASH = re.compile(r"::h[\da-f]{16}\b.*")


@lru_cache(maxsize=1024)
def demangled_kernel(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return str((demangle(symbol.encode(), None, None, None) or symbol.encode()).decode())


@lru_cache(maxsize=1024)
def demangled(symbol: str) -> str:
    """The C++ demangler has already taken an older symbol apart, and left its escapes and its hash."""
    if _HASH.search(symbol):
        parts = _HASH.sub("", symbol).split("::")
        mangled = f"_ZN{''.join(f'{len(part)}{part}' for part in parts)}E"
    elif re.match(r"_R[A-Z]", symbol):
        mangled = symbol.partition(".")[0]
    else:
        return symbol
    import rust_demangler

    try:
        return str(rust_demangler.demangle(mangled))
    except Exception:
        # It has no one type for a name that it cannot read.
        return _HASH.sub("", symbol)
