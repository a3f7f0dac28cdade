"""Deleting old runs."""

import shutil
from collections import Counter
from datetime import datetime
from pathlib import Path

from repro.errors import ReproError
from repro.store.baseline import baseline_runs
from repro.store.runs import list_runs, read_info, read_run


def prunable(results: Path, keep: int, before: datetime | None) -> tuple[list[Path], list[str]]:
    """The runs to delete, oldest first, and a line on each old run that must stay.

    `keep` counts nightly and other runs apart, and for each named machine, so that a busy afternoon
    does not push out the nights.
    """
    baselines = baseline_runs(results)
    seen: Counter[tuple[str, bool]] = Counter()
    doomed, spared = [], []
    for folder in reversed(list_runs(results)):
        try:
            info = read_info(folder)
            group = (info.identity.name, info.plan is not None)
            seen[group] += 1
            if seen[group] <= keep or (before and info.started >= before):
                continue
            if folder.name in baselines:
                spared.append(f"{folder.name} is a baseline")
            elif read_run(folder).live:
                spared.append(f"{folder.name} is still running")
            else:
                doomed.append(folder)
        except ReproError as error:
            spared.append(str(error))
    return doomed[::-1], spared


def delete_run(folder: Path) -> None:
    try:
        if folder.is_symlink():
            folder.unlink()
            return
        # Without this file, what an interruption leaves is not taken for a run with fewer results.
        (folder / "run.json").unlink()
        shutil.rmtree(folder)
    except OSError as error:
        raise ReproError(f"cannot delete {folder}: {error.strerror}") from error
