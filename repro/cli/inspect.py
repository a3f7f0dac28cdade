"""`repro inspect`."""

import click
from msgspec.structs import asdict

import repro
from repro.cli.console import Console
from repro.cli.options import Duration, json_option, option
from repro.disk import encode
from repro.reports.text import describe, printable

_ONLY_OF_RUNS = (
    "part",
    "seconds",
    "peak_memory",
    "other_run",
    "device",
    "unkillable",
    "suspect",
    "python",
    "versions",
    "spec",
    "output",
    "output_file",
)


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="PID... | CORE...")
@option("--stall", "Watch for this long before calling it stuck.", type=Duration())
@option("--full", "Print every frame and thread, and the libraries.")
@json_option
def inspect(targets: tuple[str, ...], stall: float | None, full: bool, as_json: bool) -> int:
    """Say where a running job is and whether it is stuck, or read core files. The job goes on running.

    Exit status: 1 if it is stuck or has crashed, and otherwise 0.
    """
    result = repro.inspect(targets, stall=stall, observer=Console())
    data = {key: value for key, value in asdict(result).items() if key not in _ONLY_OF_RUNS}
    click.echo(encode(data) if as_json else f"{printable(result.case)}: {describe(result, full)}")
    return int(result.outcome.failed)
