"""`repro report`."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from repro.cli.history_options import baseline_option, results_option
from repro.disk import write_report
from repro.errors import ReproError
from repro.model.findings import Findings
from repro.reports.html import html_report, runs_by_machine
from repro.reports.markdown import markdown_summary
from repro.reports.text import printable
from repro.reports.upstream import choose_failure, upstream_report
from repro.store.baseline import baseline_for
from repro.store.runs import find_run, list_runs, read_run, readable_runs
from repro.store.snapshot import snapshot_of
from repro.workflows.nightly.comparison import compare


@click.command("report")
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--by", type=click.Choice(["runs", "machines"]), default="runs", help="The grid's columns.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the newest N runs of each machine.")
@click.option("--markdown", is_flag=True, help="Print one run against its baseline, for a CI summary.")
@click.option("--upstream", is_flag=True, help="Print a bug report for one failure.")
@click.option(
    "--run", "run_name", metavar="RUN", help="The run to report. Default: all in the grid, else the last."
)
@click.option("--case", metavar="NAME", help="The failure for --upstream: its name, or a unique part of it.")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="The file to write, or -."
)
@baseline_option
@results_option
def command(
    folders: tuple[Path, ...],
    by: str,
    last: int | None,
    markdown: bool,
    upstream: bool,
    run_name: str | None,
    case: str | None,
    output: Path | None,
    baseline: Path | None,
    results: Path,
) -> int:
    """Write an HTML grid of the runs in FOLDERS, by default to report.html in the first.

    A folder is a results folder or one run.
    """
    if markdown and upstream:
        raise ReproError("choose --markdown or --upstream, not both")
    if (case and not upstream) or (baseline and not markdown):
        raise ReproError("--case goes with --upstream" if case else "--baseline goes with --markdown")
    folders = folders or (results,)
    if markdown or upstream:
        if len(folders) > 1:
            raise ReproError("this report is of one run; give one folder")
        run = read_run(folders[0] if _is_run(folders[0]) else find_run(folders[0], run_name))
        results = run.folder.absolute().parent
        if markdown:
            text = markdown_summary(compare(baseline_for(results, run.info, baseline), snapshot_of(run)), run)
        else:
            text = upstream_report(run, choose_failure(run, case), _findings(results))
    else:
        runs = [find_run(folders[0], run_name)] if run_name else _runs_in(folders)
        newest = 1 if by == "machines" else last or len(runs)
        text = html_report({machine: own[-newest:] for machine, own in runs_by_machine(runs).items()})
        output = output or folders[0] / "report.html"
    if output is None or str(output) == "-":
        click.echo(text.encode(errors="replace"), nl=False)
    else:
        write_report(output, text)
        click.echo(printable(f"Wrote {output}"))
    return 0


def _is_run(folder: Path) -> bool:
    return os.path.isfile(folder / "run.json")


def _runs_in(folders: tuple[Path, ...]) -> list[Path]:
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
