"""`repro reduce`."""

import os
import sys
from pathlib import Path

import click

from repro.cli.options import Seconds
from repro.cli.script_command import ScriptCommand
from repro.cli.search_options import SearchRequest, no_answer, progress, search_options, study
from repro.disk import reading, replace_file, writing
from repro.errors import ReproError
from repro.model.case import Case
from repro.model.findings import Findings
from repro.reports import reduction as report
from repro.workflows.rate import NothingToStudy
from repro.workflows.reduce.reduction import Options, Reduction, State
from repro.workflows.reduce.sandbox import why_unguarded


@click.command(cls=ScriptCommand)
@click.argument("script")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the smaller script. Default: NAME_reduced.py, beside the original.",
)
@click.option(
    "--budget",
    type=Seconds(),
    default=Options.budget,
    show_default=True,
    help="When to stop searching.",
)
@click.option(
    "--fork/--fresh", default=True, help="Run candidates from a fork server (default), or each fresh."
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 64),
    metavar="N",
    help="Candidates at a time. Default: 2; on a GPU, 1.",
)
@click.option("--unconfined", is_flag=True, help="Go on without asking where writes cannot be confined.")
@search_options
def command(
    script: str,
    output: Path | None,
    budget: float,
    fork: bool,
    jobs: int | None,
    unconfined: bool,
    request: SearchRequest,
) -> int:
    """Shrink a failing script to a minimal one that fails in the same way.

    Exit status: 0 with a smaller script, 1 without one.
    """
    case = request.script_case(script)
    destination = _destination(case, output)
    if not unconfined:
        _ask_if_unguarded(case)
    case, python = request.target.prepare(case)
    if request.target.fetch_only:
        return 0
    saved = _Saved(destination)

    def on_change(state: State) -> None:
        saved.update(state)
        show(report.progress_line(state))

    reduction = Reduction(case, python, Options(budget, fork, jobs, request.runs), on_change)
    state = reduction.state

    def tell() -> None:
        text = report.summary(state, destination, case, python)
        click.echo(report.as_json(state, destination) if request.as_json else text)

    with study(request.results, python) as stored:
        try:
            with progress(every=5) as show:
                reduction.run(stored.run, request.results)
        except NothingToStudy as nothing:
            kept = f". {destination} holds an attempt that could not be confirmed" if state.shrank else ""
            return no_answer(f"{nothing}{kept}", request.as_json)
        except (KeyboardInterrupt, ReproError):
            saved.update(state)
            if state.shrank:
                tell()
            raise
        saved.update(state)
        if not state.shrank:
            return no_answer(report.no_smaller(state), request.as_json)
        signature = state.first.signature if state.first else None
        stored.journal.add_findings(Findings(case=case.name, signature=signature, reduced_script=state.best))
    tell()
    return 0


class _Saved:
    """Keeps the best script so far on disk, so that not even SIGKILL loses it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with reading(path):
            self._before = self._written = path.read_bytes() if path.exists() else None

    def update(self, state: State) -> None:
        """When every step is taken back, so is the file."""
        wanted = state.best.encode("utf-8") if state.shrank else self._before
        if wanted != self._written:
            with writing(self._path, "the reduced script"):
                if wanted is None:
                    self._path.unlink()
                else:
                    replace_file(self._path, wanted)
            self._written = wanted


def _destination(case: Case, output: Path | None) -> Path:
    original = Path(str(case.script))
    path = output or original.with_name(f"{original.stem}_reduced.py")
    if os.path.exists(path):
        if path.samefile(original):
            raise ReproError(f"{path} is the original, which is never touched; give another --output")
        if output is None:
            raise ReproError(f"{path} exists; to overwrite it, name it with --output")
        if not path.is_file():
            raise ReproError(f"{path} is not a regular file; give another --output")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ReproError(f"cannot write {path}: {folder} is not a writable folder")
    return path


def _ask_if_unguarded(case: Case) -> None:
    reason = why_unguarded(case)
    if reason is None:
        return
    problem = (
        f"candidates cannot be kept from your files: {reason}. "
        "With lines deleted, a script may overwrite or remove files that the original left alone"
    )
    if not sys.stdin.isatty():
        raise ReproError(f"{problem}. To accept that, give --unconfined")
    try:
        click.confirm(f"Warning: {problem}.\nGo on?", abort=True, err=True)
    except click.Abort:
        raise ReproError("stopped, as you asked; nothing was run") from None
