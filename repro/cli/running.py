"""What `run` and `nightly` share: their options, and the loop over the cases."""

import codecs
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click
from msgspec.structs import replace

from repro.cli.history_options import machine_option, results_option
from repro.cli.options import (
    command_option,
    gathered,
    stall_option,
    timeout_option,
)
from repro.disk import encode
from repro.engine.controller.engine import Engine, Fork
from repro.environments.choice import Target
from repro.errors import ReproError
from repro.machine.visibility import on_each_gpu
from repro.model.case import Case
from repro.model.result import Result
from repro.reports.summary import Line, row
from repro.reports.text import describe, printable
from repro.session import Runner
from repro.store.runs import Journal
from repro.workflows.discovery import command_case, find_cases
from repro.workflows.required import check_required, split_words


@dataclass
class RunRequest:
    paths: tuple[str, ...]
    script_args: tuple[str, ...]
    command_line: str | None
    timeout: float | None
    stall: float | None
    repeat: int
    fork: bool | None
    full_size: bool
    require: Sequence[str]
    results: Path
    machine: str | None
    as_json: bool
    target: Target

    def cases(self) -> list[Case]:
        """Each once, whatever `repeat` is."""
        if self.command_line is None:
            cases = find_cases(self.paths, self.script_args, full_size=self.full_size)
        elif self.paths or self.script_args:
            raise ReproError("give scripts or --command, not both; quote the command as one argument")
        else:
            cases = [command_case(self.command_line)]
        cases = on_each_gpu(cases)
        check_required(cases, self.require)
        return [case.limited(self.timeout, self.stall) for case in cases]


run_options = gathered(
    "request",
    RunRequest,
    click.argument("paths", nargs=-1, metavar="[SCRIPT | FOLDER]..."),
    command_option,
    timeout_option,
    stall_option,
    click.option(
        "--repeat", type=click.IntRange(1, 1_000_000), default=1, metavar="N", help="Run each N times."
    ),
    click.option("--fork/--fresh", default=None, help="Fork after the imports, or start each case anew."),
    click.option("--full-size", is_flag=True, help="Run every variant at its reported size."),
    click.option(
        "--require",
        multiple=True,
        metavar="WORD",
        callback=lambda _context, _option, words: split_words(words),
        help="Fail if this device, mark or case skips.",
    ),
    results_option,
    machine_option,
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each case run."),
)


def say(request: RunRequest, line: Line | str) -> None:
    """With --json, standard output holds nothing else."""
    text, colour = Line(line) if isinstance(line, str) else line
    click.secho(text, fg=colour, err=request.as_json)


class _LiveOutput:
    def __init__(self, request: RunRequest) -> None:
        self._streams = {1: sys.stderr if request.as_json else sys.stdout, 2: sys.stderr}
        self._decoders = {number: codecs.getincrementaldecoder("utf-8")("replace") for number in (1, 2)}
        self._open_lines: set[int] = set()

    def __call__(self, descriptor: int, data: bytes) -> None:
        # Progress bars redraw their own line with a carriage return.
        self._streams[descriptor].write(printable(self._decoders[descriptor].decode(data), keep="\r"))
        self._streams[descriptor].flush()
        (self._open_lines.discard if data.endswith(b"\n") else self._open_lines.add)(descriptor)

    def end_lines(self) -> None:
        for descriptor in list(self._open_lines):
            self(descriptor, b"\n")


@contextmanager
def open_runner(
    request: RunRequest, journal: Journal, cases: Sequence[Case], fork: Fork = False
) -> Iterator[Runner]:
    """`fork` applies unless the user chose. The output of a single run is shown as it comes."""
    with Engine(_LiveOutput(request) if len(cases) * request.repeat == 1 else None) as engine:
        yield Runner(engine, journal, request.target, fork if request.fork is None else request.fork)


def run_cases(request: RunRequest, runs: Sequence[Case], runner: Runner) -> list[Result]:
    engine = runner.engine
    live = engine.on_output if isinstance(engine.on_output, _LiveOutput) else None
    width = min(max((len(case.name) for case in runs), default=0), 70)
    results = []
    runner.warm_up(runs)
    for number, case in enumerate(runs, 1):
        following = runs[number] if number < len(runs) and runs[number] != case else None
        counter = f"[{number:{len(str(len(runs)))}}/{len(runs)}] "
        if not live and sys.stderr.isatty():
            click.echo(printable(f"{counter}{case.name}"[:78]) + "\r", nl=False, err=True)
        try:
            result = runner.run(case, following, len(runs) - number)
        except KeyboardInterrupt:
            if engine.interrupted:
                say(request, f"\n{printable(case.name)}: {describe(engine.interrupted)}")
                _print_json(request, engine.interrupted)
            raise
        results.append(result)
        if live:
            live.end_lines()
        else:
            say(request, Line(counter + row(result, width).text, row(result).colour))
        _print_json(request, result)
    return results


def _print_json(request: RunRequest, result: Result) -> None:
    if request.as_json:
        click.echo(encode(replace(result, output="")))
