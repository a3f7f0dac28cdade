"""Shows a workflow's progress."""

import codecs
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import click
from msgspec.structs import replace

from repro.disk import encode
from repro.errors import ReproError
from repro.model import Case, Result
from repro.observer import Observer, OutputListener
from repro.reports.summary import Line, row
from repro.reports.text import describe, notice, printable


class Console(Observer):
    def note(self, text: str) -> None:
        click.echo(f"repro: {printable(text)}", err=True)

    def step(self, text: str) -> None:
        click.echo(printable(text), err=True)

    def stalled(self, result: Result) -> None:
        click.echo(notice(result), err=True)


class RunConsole(Console):
    """The output of a single run is shown as it comes. Several runs get a line each."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._streams = {1: sys.stderr if as_json else sys.stdout, 2: sys.stderr}
        self._decoders = {number: codecs.getincrementaldecoder("utf-8")("replace") for number in (1, 2)}
        self._open_lines: set[int] = set()
        self._done = self._total = self._width = 0
        self._single = True

    def say(self, *lines: Line | str) -> None:
        """With --json, standard output holds nothing else."""
        for text, colour in (Line(line) if isinstance(line, str) else line for line in lines):
            click.secho(printable(text), fg=colour, err=self._as_json)

    def step(self, text: str) -> None:
        # Whatever is planned after this is the rest of a larger whole.
        self._single = False
        self.say(text)

    def planned(self, cases: Sequence[Case]) -> OutputListener | None:
        self._done, self._total = 0, len(cases)
        self._width = min(max((len(case.name) for case in cases), default=0), 70)
        self._single &= len(cases) == 1
        return self._show if self._single else None

    def _show(self, descriptor: int, data: bytes) -> None:
        # Progress bars redraw their own line with a carriage return.
        self._streams[descriptor].write(printable(self._decoders[descriptor].decode(data), keep="\r"))
        self._streams[descriptor].flush()
        (self._open_lines.discard if data.endswith(b"\n") else self._open_lines.add)(descriptor)

    @property
    def _counter(self) -> str:
        return f"[{self._done:{len(str(self._total))}}/{self._total}] "

    def started(self, case: Case) -> None:
        self._done += 1
        if not self._single and sys.stderr.isatty():
            click.echo(printable(f"{self._counter}{case.name}"[:78]) + "\r", nl=False, err=True)

    def _end_lines(self) -> None:
        for descriptor in list(self._open_lines):
            self._show(descriptor, b"\n")

    def stalled(self, result: Result) -> None:
        self._end_lines()
        super().stalled(result)

    def ended(self, result: Result) -> None:
        self._end_lines()
        if not self._single:
            text, colour = row(result, self._width)
            self.say(Line(self._counter + text, colour))
        self._print_json(result)

    def interrupted(self, result: Result) -> None:
        self.say(f"\n{result.case}: {describe(result)}")
        self._print_json(result)

    def _print_json(self, result: Result) -> None:
        if self._as_json:
            click.echo(encode(replace(result, output="")))


class SearchConsole(Console):
    """On a terminal, the steps share one line. In a log there is a line at most `every` so many seconds."""

    def __init__(self, words: Callable[[Any], str], every: float = 0) -> None:
        self._words, self._every = words, every
        self._last = -float("inf")
        self._clear = "\r\x1b[K" if sys.stderr.isatty() else ""

    def step(self, text: str) -> None:
        if self._clear:
            width = shutil.get_terminal_size().columns - 1
            click.echo(self._clear + " ".join(printable(text).split())[:width] + "\r", nl=False, err=True)
        elif time.monotonic() - self._last >= self._every:
            self._last = time.monotonic()
            super().step(text)

    def close(self) -> None:
        click.echo(self._clear, nl=False, err=True)

    def stalled(self, result: Result) -> None:
        self.close()
        super().stalled(result)

    def so_far(self, answer: object) -> None:
        self.close()
        click.echo(self._words(answer))

    def allows(self, risk: str) -> bool:
        if not sys.stdin.isatty():
            return False
        try:
            return click.confirm(f"Warning: {risk}.\nGo on?", abort=True, err=True)
        except click.Abort:
            raise ReproError("stopped, as you asked; nothing was run") from None
