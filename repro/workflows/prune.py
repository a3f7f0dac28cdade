"""Deleting old runs."""

import os
import shutil
from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path

from msgspec import Struct

from repro.disk import Place
from repro.errors import ReproError, check_range
from repro.store.baseline import baseline_runs
from repro.store.journal import results_folder
from repro.store.records import read_info
from repro.store.runs import list_runs, read_run


class Pruning(Struct, kw_only=True):
    deleted: list[Path] = []
    """Oldest first."""
    baselines: list[Path] = []
    """Like the next two, old runs that must stay."""
    running: list[Path] = []
    unreadable: dict[Path, str] = {}


def prune(
    *,
    keep: int | None = None,
    older_than: float | None = None,
    dry_run: bool = False,
    results: Place | None = None,
) -> Pruning:
    """`keep` counts nightly and other runs apart, and for each named machine. `older_than` is in days."""
    check_range(0, keep=keep)
    check_range(0, 36500, older_than=older_than)
    if keep is None and older_than is None:
        raise ReproError("say what to keep: --keep N, --older-than DAYS, or both")
    if not os.path.isdir(results := results_folder(results)):
        raise ReproError(f"{results} is not a folder")
    before = None if older_than is None else datetime.now(timezone.utc) - timedelta(days=older_than)
    baselines, pruning = baseline_runs(results), Pruning()
    seen: Counter[tuple[str, bool]] = Counter()
    for folder in reversed(list_runs(results)):
        try:
            info = read_info(folder)
            group = (info.identity.name, info.plan is not None)
            seen[group] += 1
            if seen[group] <= (keep or 0) or (before and info.started >= before):
                continue
            if folder.name in baselines:
                pruning.baselines.append(folder)
            elif read_run(folder).live:
                pruning.running.append(folder)
            else:
                pruning.deleted.insert(0, folder)
        except ReproError as error:
            pruning.unreadable[folder] = str(error)
    for folder in () if dry_run else pruning.deleted:
        _delete(folder)
    return pruning


def _delete(folder: Path) -> None:
    try:
        if folder.is_symlink():
            folder.unlink()
            return
        # Without this file, what an interruption leaves is not taken for a run with fewer results.
        (folder / "run.json").unlink()
        shutil.rmtree(folder)
    except OSError as error:
        raise ReproError(f"cannot delete {folder}: {error.strerror}") from error
