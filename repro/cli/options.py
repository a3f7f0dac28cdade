"""The options that several commands share. Each is named as the API's keyword."""

import math
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from repro.environments.options import OPTIONS
from repro.errors import ReproError

Decorator = Callable[[Callable[..., int]], Callable[..., int]]
FILE = click.Path(dir_okay=False, path_type=Path)


class Duration(click.ParamType[float]):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().lower()
        try:
            unit = {"m": 60, "h": 3600}.get(text[-1:], 1)
            seconds = float(text.removesuffix(text[-1:] if text[-1:] in "smh" else "")) * unit
        except ValueError:
            seconds = math.nan
        if not 0 < seconds < math.inf:
            self.fail(f"{value!r} is not a positive time such as 90, 90s, 5m or 2h", param, ctx)
        return seconds


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def option(names: str, says: str, metavar: str | None = None, **more: Any) -> Decorator:
    """Without a metavar or a type it is a flag. A name that is one of Python's words gains an underscore."""
    keyword = names.split()[-1].partition("/")[0].strip("-").replace("-", "_")
    keyword = {"json": "as_json"}.get(keyword, keyword + "_" * (keyword in ("with", "from", "range", "all")))
    more |= {"metavar": metavar, "show_default": True} if metavar or "type" in more else {"is_flag": True}
    return click.option(*names.split(), keyword, help=says, **more)


def number(names: str, says: str, default: int | None = None) -> Decorator:
    return option(names, says, "N", type=int, default=default)


def _variables(_context: object, _option: object, texts: tuple[str, ...]) -> dict[str, str]:
    for text in (text for text in texts if not re.match(r"\w+=", text)):
        raise ReproError(f"--env takes NAME=VALUE, such as {text.partition('=')[0] or 'NAME'}=1")
    return dict(text.partition("=")[::2] for text in texts)


json_option = option("--json", "Print JSON: one object, or one a line for each result.")
results_option = option(
    "--results", "Where runs are stored. Default: $REPRO_RESULTS, or ./results.", "FOLDER"
)
machine_option = option(
    "--machine", "This machine's name. Default: $REPRO_MACHINE, or the host's name.", "NAME"
)
baseline_option = option("--baseline", "A baseline file to use in place of this machine's own.", type=FILE)
workload_options = together(
    option("-m --module", "A module in place of a script, as for `python -m`.", "NAME"),
    option("--command", "A shell command line in place of a script.", "LINE"),
)
stall_option = option("--stall", "Limit on one run's time without progress.", type=Duration())
runs_option = number("--runs", "Runs to allow a rare failure.")
environment_options = together(
    *(option(f"--{o.name}", o.help, o.metavar, multiple=o.repeats) for o in OPTIONS)
)
_common = together(
    option("--variant", "One variant of a script that has several.", "NAME"),
    option("--env", "Set a variable for the case.", "NAME=VALUE", multiple=True, callback=_variables),
    option("--timeout", "Limit on one run, in all.", type=Duration()),
    stall_option,
    json_option,
    results_option,
    environment_options,
)
run_options = together(
    click.argument("workloads", nargs=-1, metavar="[FILE | FILE::TEST | FOLDER]..."),
    workload_options,
    number("--repeat", "Run each N times.", default=1),
    option("--fork/--fresh", "Fork after the imports, or start each case anew.", default=None),
    option("--full-size", "Run every variant at its reported size."),
    option("--require", "Fail if this device, mark or case skips.", "WORD", multiple=True),
    option("--junitxml", "Also write the results to this file, as JUnit XML.", type=FILE),
    machine_option,
    _common,
)
search_options = together(
    option("--locate", "Make every run strike at the cause of heap damage or a GPU fault, and follow that."),
    _common,
)
axis_options = together(
    click.argument("workload", metavar="[FILE | FILE::TEST]", required=False),
    workload_options,
    option(
        "--values", "In place of releases; each replaces {} in the other options.", "A,B,...", multiple=True
    ),
    option("--values-from", "A file of values, one a line.", type=FILE),
    option("--nightlies", "Also try the .dev and other pre-releases between the ends."),
    number("--repeat", "Runs before a release is said to pass.", default=1),
    option("--no-shortcuts", "Fetch every wheel whole."),
    option("--restart", "Forget the runs of an interrupted search."),
    search_options,
)
