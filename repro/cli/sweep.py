"""`repro sweep`."""

from pathlib import Path

import click

from repro.cli.options import command_option
from repro.cli.script_command import ScriptCommand
from repro.cli.search_options import SearchRequest, no_answer, progress, search_options, study
from repro.environments.cache.kernel_caches import without_kernel_caches
from repro.errors import ReproError
from repro.model.findings import Findings
from repro.reports import sweep as report
from repro.workflows.discovery import command_case
from repro.workflows.rate import NothingToStudy
from repro.workflows.sweep.settings import read_settings
from repro.workflows.sweep.sweep import Sweep


@click.command(cls=ScriptCommand)
@click.argument("script", required=False)
@command_option
@click.option(
    "--settings",
    "files",
    type=click.Path(dir_okay=False, path_type=Path),
    multiple=True,
    help="A TOML file of further settings to try. May be repeated.",
)
@search_options
def command(
    script: str | None,
    command_line: str | None,
    files: tuple[Path, ...],
    request: SearchRequest,
) -> int:
    """Rerun a failing script with one setting changed at a time, and report those that avoid the failure.

    Exit status: 0 with a setting that avoids it, 1 without one.
    """
    if script is not None and command_line is None:
        case = request.script_case(script)
    elif script is None and command_line is not None and not (request.script_args or request.variant):
        case = request.limited(command_case(command_line))
    else:
        raise ReproError("give either a script, with its arguments after --, or a whole line with --command")
    settings = read_settings(files)
    case, python = request.target.prepare(case)
    if request.target.fetch_only:
        return 0
    # The user's own kernel caches may be the cause, and are what the printed commands will meet.
    sweep = Sweep(case if request.target.builds else without_kernel_caches(case), settings, request.runs)
    with study(request.results, python) as stored:
        try:
            with progress() as sweep.on_step:
                sweep.run(
                    stored.run, lambda changed: stored.engine.run(changed, python), stored.journal.folder
                )
        except NothingToStudy as nothing:
            return no_answer(str(nothing), request.as_json)
        finally:
            if sweep.verdicts or sweep.finished:
                for signature in {failure.signature for failure in sweep.rate.failures}:
                    found = Findings(
                        case=case.name, signature=signature, workarounds=report.workarounds(sweep)
                    )
                    stored.journal.add_findings(found)
                click.echo((report.as_json if request.as_json else report.summary)(sweep, python))
    return 0 if sweep.having("avoids") else 1
