"""The list of cached environments."""

from datetime import datetime

from repro.environments.cache.cache import Cache, CacheListing
from repro.environments.cache.location import format_size
from repro.model.packages import headline
from repro.reports.text import printable


def listing(cache: Cache, contents: list[CacheListing], budget: int) -> str:
    lines = [f"{'id':12}  {'size':>8}  {'last used':16}  versions"] if contents else []
    for cached in contents:
        marks = " (in use)" * cached.in_use + " (lean)" * cached.partial
        used = f"{datetime.fromtimestamp(cached.last_used):%Y-%m-%d %H:%M}"
        lines.append(
            f"{cached.id}  {format_size(cached.size):>8}  {used}  {headline(cached.versions)}{marks}"
        )
    total = f"{format_size(cache.size())} of {format_size(budget)}"
    lines.append(f"{len(contents)} environments in {cache.root}, {total}; shared wheels count once")
    return printable("\n".join(lines))
