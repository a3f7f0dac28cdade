"""What `sweep` and `reduce` share: their options, the stored first runs and the progress line."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from repro.cli.history_options import results_option
from repro.cli.options import (
    gathered,
    json_answer_option,
    stall_option,
    timeout_option,
    variant_option,
)
from repro.engine.controller.engine import Engine
from repro.environments.choice import Target
from repro.model.case import Case
from repro.model.header import read_source
from repro.model.result import Result
from repro.reports.text import printable
from repro.session import Runner
from repro.store.runs import Journal, create_run
from repro.workflows.discovery import one_case

_OPTIONS = (
    variant_option,
    timeout_option,
    stall_option,
    click.option("--runs", type=click.IntRange(min=1), metavar="N", help="Runs to allow a rare failure."),
    json_answer_option,
    results_option,
)


@dataclass(frozen=True)
class SearchRequest:
    script_args: tuple[str, ...]
    variant: str | None
    timeout: float | None
    stall: float | None
    runs: int | None
    as_json: bool
    results: Path
    target: Target

    def limited(self, case: Case) -> Case:
        return case.limited(self.timeout, self.stall)

    def script_case(self, script: str) -> Case:
        return self.limited(one_case(script, self.script_args, self.variant))


search_options = gathered("request", SearchRequest, *_OPTIONS)


class Study:
    """A run folder that holds the failure under study, so that a bug report can be made from it."""

    def __init__(self, engine: Engine, journal: Journal, python: str) -> None:
        self.engine, self.journal, self.python = engine, journal, python

    def run(self, case: Case) -> Result:
        """Runs the case as it is, and stores the result."""
        self.journal.use(self.engine.environment(self.python))
        if case.script:
            self.journal.keep_script(case.name, read_source(Path(case.script)))
        return Runner(self.engine, self.journal, Target()).record(
            case, lambda: self.engine.run(case, self.python)
        )


@contextmanager
def study(results: Path, python: str) -> Iterator[Study]:
    with Engine() as engine:
        engine.environment(python)
        with Journal(create_run(results)) as journal:
            yield Study(engine, journal, python)


@contextmanager
def progress(every: float = 0) -> Iterator[Callable[[str], None]]:
    """On a terminal, one line that changes. In a log, a line at most `every` so many seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as status:
            yield lambda line: status.update(Text(printable(line)))
        return
    last = -float("inf")

    def log(line: str) -> None:
        nonlocal last
        if time.monotonic() - last >= every:
            last = time.monotonic()
            click.echo(printable(line), err=True)

    yield log


def no_answer(reason: str, as_json: bool) -> int:
    click.echo(json.dumps({"answer": False, "reason": reason}) if as_json else printable(reason))
    return 1
