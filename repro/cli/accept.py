"""`repro accept`."""

import os
from pathlib import Path

import click

from repro.cli.history_options import baseline_option, machine_option, results_option
from repro.errors import ReproError
from repro.machine.fingerprint import identify
from repro.reports.comparison import comparison_text
from repro.reports.text import printable
from repro.store.baseline import accept, default_path, read_baseline, run_to_accept
from repro.store.runs import find_run, read_run
from repro.store.snapshot import snapshot_of
from repro.workflows.nightly.comparison import compare


@click.command("accept")
@click.argument("name", metavar="[RUN]", required=False)
@machine_option
@baseline_option
@results_option
def command(name: str | None, machine: str | None, baseline: Path | None, results: Path) -> int:
    """Make a run the baseline; by default this machine's last nightly run.

    Its failures then count as known. The baseline is written where that run read its own.
    """
    run = read_run(find_run(results, name) if name else run_to_accept(results, identify(machine), baseline))
    plan = run.info.plan
    if baseline is None and plan and plan.baseline:
        baseline = Path(plan.baseline)
        if not os.path.exists(baseline):
            raise ReproError(
                f"{run.folder.name} was compared with {baseline}, which is not here; give --baseline FILE"
            )
    path = baseline or default_path(results, machine or run.info.identity.machine)
    # This also keeps a slip of the hand from overwriting a file of another kind.
    old = read_baseline(path) if os.path.isfile(path) and path.stat().st_size else None
    accept(run, path, machine)
    click.echo(comparison_text(compare(old, snapshot_of(run)), run))
    click.echo(printable(f"\nAccepted {run.folder.name} as the baseline: {path}"))
    return 0
