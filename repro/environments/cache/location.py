"""Where the cache lies and how large it may grow."""

import os
import re
from pathlib import Path

from repro.errors import ReproError

DEFAULT_BUDGET = "30GB"


def cache_folder(chosen: str | None = None) -> Path:
    """A folder of our own inside the chosen one, since pruning deletes what it finds."""
    chosen = chosen or os.environ.get("REPRO_CACHE_DIR")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "repro")
    return Path(os.path.abspath(os.path.expanduser(chosen or usual)), "repro-v1")


def parse_size(text: str) -> int:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b)\s*|\s*0\s*", text, re.IGNORECASE)
    if found is None:
        raise ReproError(f"cannot read {text!r} as a size, such as 30GB or 500MB")
    power = " kmgt".index((found[2] or " ").lower())
    return int(float(found[1] or 0) * (1024 if found[3] else 1000) ** power)


def cache_budget(chosen: str | None = None) -> int:
    return parse_size(chosen or os.environ.get("REPRO_CACHE_BUDGET") or DEFAULT_BUDGET)


def format_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.{0 if size >= 1e7 else 1}f} MB"
