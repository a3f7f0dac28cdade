"""`nightly` and `report`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from typing_extensions import Unpack

from repro.disk import Place, Places, encode, remove_report, write_report
from repro.environments.choice import listed
from repro.errors import ReproError, check_range
from repro.model import Findings
from repro.reports.comparison import comparison_data
from repro.reports.html import html_report, runs_by_machine
from repro.reports.junit import junit_xml
from repro.reports.markdown import markdown_summary
from repro.reports.upstream import choose_failure, upstream_report
from repro.store.baseline import baseline_for
from repro.store.journal import results_folder
from repro.store.runs import find_run, list_runs, read_run, readable_runs
from repro.store.snapshot import snapshot_of
from repro.workflows.nightly.comparison import Comparison, compare
from repro.workflows.nightly.night import NightOptions, run_night
from repro.workflows.nightly.schedule import recent_nights

NIGHTS_IN_REPORT = 30
REPORTS = ("summary.md", "junit.xml", "comparison.json", "report.html")


def nightly(
    workloads: Places | None = None,
    *,
    reports: Place | None = None,
    junitxml: Place | None = None,
    **options: Unpack[NightOptions],
) -> Comparison:
    """Runs the cases, compares them with the accepted baseline, and writes the reports."""
    # If tonight ends early, a CI job must not publish last night's verdict.
    for name in REPORTS if reports else ():
        remove_report(Path(reports or "", name))
    if junitxml:
        remove_report(Path(junitxml))
    comparison = run_night(workloads, **options)
    if run := comparison.run:
        if observer := options.get("observer"):
            observer.so_far(comparison)
        nights = recent_nights(run.folder.parent, run.info.identity, NIGHTS_IN_REPORT)
        summary, junit, data, page = (Path(reports or run.folder, name) for name in REPORTS)
        write_report(summary, markdown_summary(comparison, run))
        for file in filter(None, (junit, junitxml)):
            write_report(Path(file), junit_xml(comparison, run))
        write_report(data, encode(comparison_data(comparison, run)).decode() + "\n")
        write_report(page, html_report(runs_by_machine(nights), comparison))
    return comparison


def report(
    folders: Places | None = None,
    *,
    by: Literal["runs", "machines"] = "runs",
    last: int | None = None,
    markdown: bool = False,
    upstream: bool = False,
    run: str | None = None,
    case: str | None = None,
    baseline: Place | None = None,
    results: Place | None = None,
) -> str:
    """The text of an HTML grid, a Markdown summary or a bug report. A folder holds results, or is one run."""
    check_range(1, last=last)
    if by not in ("runs", "machines"):
        raise ReproError(f"by must be 'runs' or 'machines', not {by!r}")
    if markdown and upstream:
        raise ReproError("choose --markdown or --upstream, not both")
    if (case and not upstream) or (baseline and not markdown):
        raise ReproError("--case goes with --upstream" if case else "--baseline goes with --markdown")
    places = [*map(Path, listed(folders))] or [results_folder(results)]
    if not (markdown or upstream):
        runs = [find_run(places[0], run)] if run else _runs_in(places)
        newest = 1 if by == "machines" else last or len(runs)
        return html_report({machine: own[-newest:] for machine, own in runs_by_machine(runs).items()})
    if len(places) > 1:
        raise ReproError("this report is of one run; give one folder")
    chosen = read_run(places[0] if _is_run(places[0]) else find_run(places[0], run))
    results = chosen.folder.absolute().parent
    if upstream:
        return upstream_report(chosen, choose_failure(chosen, case), _findings(results))
    accepted = baseline_for(results, chosen.info, Path(baseline) if baseline else None)
    return markdown_summary(compare(accepted, snapshot_of(chosen)), chosen)


def _is_run(folder: Path) -> bool:
    return os.path.isfile(folder / "run.json")


def _runs_in(folders: list[Path]) -> list[Path]:
    runs: dict[str, Path] = {}
    for folder in folders:
        found = [folder] if _is_run(folder) else list_runs(folder)
        if not found:
            raise ReproError(f"{folder} holds no runs")
        runs |= {os.path.realpath(run): run for run in found}
    return list(runs.values())


def _findings(results: Path) -> Iterator[Findings]:
    for folder, info in readable_runs(results):
        # Searches make no nightly runs.
        if info.plan is None:
            yield from reversed(read_run(folder).findings)
