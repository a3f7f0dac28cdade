"""`repro envs`."""

import time
from typing import Any

import click
import msgspec

from repro.cli.options import json_option, option
from repro.environments.cache.cache import Cache
from repro.environments.cache.location import cache_budget, cache_folder, format_size
from repro.environments.options import CACHE_DIR
from repro.errors import ReproError
from repro.reports.environments import listing


@click.command()
@click.argument("action", type=click.Choice(["list", "prune"]), default="list")
@click.argument("ids", nargs=-1)
@option("--all", "Prune all that is not in use.")
@option("--older-than", "Prune what was last used that long ago.", "DAYS", type=click.FloatRange(min=0))
@option("--cache-budget", "Prune down to this. Default: $REPRO_CACHE_BUDGET, or 30GB.", "SIZE")
@option("--cache-dir", CACHE_DIR.help, "DIR")
@json_option
def envs(
    action: str, ids: tuple[str, ...], all_: bool, older_than: float | None, as_json: bool, **where: Any
) -> int:
    """List the cached environments, or prune them: by id, by age, or down to the budget."""
    cache, budget = Cache(cache_folder(where["cache_dir"])), where["cache_budget"]
    contents = cache.contents()
    if action == "list":
        if ids or all_ or older_than is not None:
            raise ReproError("ids, --all and --older-than go with `repro envs prune`")
        click.echo(
            msgspec.json.encode(contents) if as_json else listing(cache, contents, cache_budget(budget))
        )
        return 0
    if unknown := set(ids) - {cached.id for cached in contents}:
        raise ReproError(f"there is no environment {', '.join(sorted(unknown))}; `repro envs` lists them")
    before, limit = cache.size(), cache_budget(budget)
    for cached in contents:
        stale = older_than is not None and cached.last_used < time.time() - older_than * 86400
        if (cached.id in ids or stale or all_) and not cache.remove(cache.entry(cached.id)):
            click.echo(f"{cached.id} is in use, and stays")
    cache.drop_unused_wheels()
    if all_:
        cache.clear()
    elif budget or not (ids or older_than is not None):
        cache.shrink(limit)
    removed = len(contents) - len(cache.contents())
    click.echo(
        f"removed {removed} of {len(contents)} environments and freed {format_size(before - cache.size())}"
    )
    return 0
