"""What `bisect` and `scan` share: the case, and the releases or values that it is run on."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click
from msgspec.structs import replace

from repro.cli.history_options import results_option
from repro.cli.options import (
    command_option,
    gathered,
    json_answer_option,
    stall_option,
    timeout_option,
    variant_option,
)
from repro.disk import reading
from repro.environments.choice import Target
from repro.environments.resolve.reported import decode
from repro.errors import ReproError
from repro.model.case import Case
from repro.reports.text import printable
from repro.workflows.bisect.axis import Axis
from repro.workflows.bisect.releases import Releases
from repro.workflows.bisect.values import Values
from repro.workflows.discovery import command_case, one_case

MOST_VALUES = 10_000
LARGEST_FILE = 16 << 20
_OPTIONS = (
    click.argument("script", required=False),
    command_option,
    variant_option,
    click.option(
        "--values",
        multiple=True,
        metavar="A,B,...",
        help="In place of releases. Each replaces {} in --python, --env, --command or an argument.",
    ),
    click.option(
        "--values-from", type=click.Path(dir_okay=False, path_type=Path), help="A file of values, one a line."
    ),
    click.option(
        "--env", "variables", multiple=True, metavar="NAME=VALUE", help="Set a variable for the case."
    ),
    click.option(
        "--nightlies", is_flag=True, help="Also try the .dev and other pre-releases between the ends."
    ),
    click.option(
        "--repeat",
        type=click.IntRange(1, 1000),
        default=1,
        metavar="N",
        help="Runs before a release is said to pass.",
    ),
    timeout_option,
    stall_option,
    click.option(
        "--no-shortcuts", is_flag=True, help="Fetch every wheel whole, and nothing while the case runs."
    ),
    click.option("--restart", is_flag=True, help="Forget the runs of an interrupted search."),
    json_answer_option,
    results_option,
)


@dataclass
class Walk:
    script: str | None
    script_args: tuple[str, ...]
    command_line: str | None
    variant: str | None
    values: tuple[str, ...]
    values_from: Path | None
    variables: tuple[str, ...]
    nightlies: bool
    repeat: int
    timeout: float | None
    stall: float | None
    no_shortcuts: bool
    restart: bool
    as_json: bool
    results: Path
    target: Target

    @contextmanager
    def axis(
        self, first: Sequence[str], last: Sequence[str], names: tuple[str, str], *, need_ends: bool = True
    ) -> Iterator[Axis]:
        """`names` are those of the options that gave the ends."""
        case = self._case()
        axis: Axis
        if self.values or self.values_from:
            axis = Values(case, self.target, _stretch(self._values(), first, last))
        elif first and last:
            axis = Releases(
                case,
                self.target,
                first,
                last,
                nightlies=self.nightlies,
                shortcuts=not self.no_shortcuts,
                need_ends=need_ends,
            )
        else:
            raise ReproError(
                f"give both ends, as in {names[0]} torch==2.1.2 {names[1]} torch==2.6.0, or --values"
            )
        with closing(axis):
            yield axis

    def _case(self) -> Case:
        if (self.script is None) == (self.command_line is None):
            raise ReproError("give one script, or one --command")
        if self.command_line is not None and (self.script_args or self.variant):
            raise ReproError("a --command takes no variant, and holds its own arguments")
        case = (
            one_case(self.script, self.script_args, self.variant)
            if self.script is not None
            else command_case(self.command_line or "")
        )
        variables = dict(case.env)
        for text in self.variables:
            found = re.fullmatch(r"(\w+)=(.*)", text, re.DOTALL)
            if found is None:
                raise ReproError(f"--env takes NAME=VALUE, such as {text.partition('=')[0] or 'NAME'}={{}}")
            variables[found[1]] = found[2]
        return replace(case, env=variables).limited(self.timeout, self.stall)

    def _values(self) -> list[str]:
        # Repeating the option is the way to give a value that holds a comma.
        values = self.values[0].split(",") if len(self.values) == 1 else list(self.values)
        if self.values_from:
            values += [line for line in _lines(self.values_from) if not line.lstrip().startswith("#")]
        if len(values) > MOST_VALUES:
            raise ReproError(f"{len(values)} values are more than the limit of {MOST_VALUES}")
        home = Path.home()
        return [re.sub(r"^~(?=/)", lambda _: str(home), value.strip()) for value in values if value.strip()]


def _lines(path: Path) -> list[str]:
    with reading(path), path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise ReproError(f"{path} is larger than {LARGEST_FILE >> 20} MB; is it a list of values?")
    with suppress(UnicodeError):
        if "\0" not in (text := decode(data)):
            return text.splitlines()
    raise ReproError(f"{path} is not text; save it as UTF-8, one value a line")


def _stretch(values: list[str], first: Sequence[str], last: Sequence[str]) -> list[str]:
    """The values from one named end to the other; by default, all."""
    for end in (first, last):
        if len(end) > 1 or (end and end[0] not in values):
            raise ReproError(f"an end must be one of the values, not {' '.join(end)}")
    start = values.index(first[0]) if first else None
    stop = values.index(last[0]) if last else None
    if start is None:
        start = len(values) - 1 if stop == 0 else 0
    if stop is None:
        stop = 0 if start == len(values) - 1 else len(values) - 1
    return values[start : stop + 1] if start <= stop else values[stop : start + 1][::-1]


axis_options = gathered("walk", Walk, *_OPTIONS)


def show(line: str) -> None:
    click.echo(printable(line), err=True)


def fetch_only(axis: Axis, as_json: bool) -> int:
    axis.fetch_all(show)
    missing = {point.label: point.unavailable for point in axis.points if point.unavailable}
    fetched = [point.label for point in axis.points if not point.unavailable]
    if as_json:
        click.echo(json.dumps({"fetched": fetched, "unavailable": missing}))
        return 0
    for label, reason in missing.items():
        click.echo(printable(f"{label} cannot be installed: {reason}"))
    click.echo(f"{len(fetched)} of {len(axis.points)} are ready. Run the same command with --offline.")
    return 0
