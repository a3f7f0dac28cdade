"""The options that several commands share. Each is named as the API's keyword."""

import math
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from repro.environments.options import OPTIONS, Option
from repro.errors import ReproError

Decorator = Callable[[Callable[..., int]], Callable[..., int]]
FILE = click.Path(dir_okay=False, path_type=Path)


class Seconds(click.ParamType[float]):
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


def click_option(option: Option) -> Decorator:
    kind: dict[str, Any] = {"metavar": option.metavar, "multiple": option.repeats}
    return click.option(
        f"--{option.name}", option.keyword, help=option.help, **kind if option.metavar else {"is_flag": True}
    )


def json_option(what: str = "one JSON object") -> Decorator:
    return click.option("--json", "as_json", is_flag=True, help=f"Print {what}.")


def _variables(_context: object, _option: object, texts: tuple[str, ...]) -> dict[str, str]:
    for text in (text for text in texts if not re.match(r"\w+=", text)):
        raise ReproError(f"--env takes NAME=VALUE, such as {text.partition('=')[0] or 'NAME'}={{}}")
    return dict(text.partition("=")[::2] for text in texts)


results_option = click.option(
    "--results", metavar="FOLDER", help="Where runs are stored. Default: $REPRO_RESULTS, or ./results."
)
machine_option = click.option(
    "--machine", metavar="NAME", help="This machine's name. Default: $REPRO_MACHINE, or the host's name."
)
baseline_option = click.option(
    "--baseline", type=FILE, help="A baseline file to use in place of this machine's own."
)
command_option = click.option("--command", metavar="LINE", help="A shell command line in place of a script.")
runs_option = click.option(
    "--runs", type=click.IntRange(min=1), metavar="N", help="Runs to allow a rare failure."
)
environment_options = together(*map(click_option, OPTIONS))
_limits = together(
    click.option("--timeout", type=Seconds(), help="Limit on one run, in all."),
    click.option("--stall", type=Seconds(), help="Limit on one run's time without progress."),
)
run_options = together(
    click.argument("workloads", nargs=-1, metavar="[SCRIPT | FOLDER]..."),
    command_option,
    _limits,
    click.option(
        "--repeat", type=click.IntRange(1, 1_000_000), default=1, metavar="N", help="Run each N times."
    ),
    click.option("--fork/--fresh", default=None, help="Fork after the imports, or start each case anew."),
    click.option("--full-size", is_flag=True, help="Run every variant at its reported size."),
    click.option("--require", multiple=True, metavar="WORD", help="Fail if this device, mark or case skips."),
    results_option,
    machine_option,
    json_option("one JSON object for each case run"),
    environment_options,
)
search_options = together(
    click.option("--variant", metavar="NAME", help="One variant of a script that has several."),
    _limits,
    json_option("the answer as one JSON object"),
    results_option,
    environment_options,
)
axis_options = together(
    click.argument("workload", metavar="[SCRIPT]", required=False),
    command_option,
    click.option(
        "--values",
        multiple=True,
        metavar="A,B,...",
        help="In place of releases. Each replaces {} in --python, --env, --command or an argument.",
    ),
    click.option("--values-from", type=FILE, help="A file of values, one a line."),
    click.option(
        "--env", multiple=True, metavar="NAME=VALUE", callback=_variables, help="Set a variable for the case."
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
    click.option("--no-shortcuts", is_flag=True, help="Fetch every wheel whole."),
    click.option("--restart", is_flag=True, help="Forget the runs of an interrupted search."),
    search_options,
)
