"""`repro doctor`."""

from typing import Any

import click
from msgspec.structs import asdict

import repro
from repro.cli.console import Console
from repro.cli.options import environment_options, json_option, stall_option
from repro.disk import encode
from repro.reports.doctor import devices_of, doctor_text


@click.command()
@environment_options
@stall_option
@json_option
def doctor(as_json: bool, fetch_only: bool, **options: Any) -> int:
    """Describe this machine and say which devices are usable.

    Exits with 1 when a driver does not load, crashes or hangs, or torch cannot reach a GPU that it supports.
    """
    if fetch_only:
        repro.fetch(command="true", observer=Console(), **options)
        return 0
    checkup = repro.doctor(observer=Console(), **options)
    devices = devices_of(checkup.fingerprint, checkup.checks)
    click.echo(encode(asdict(checkup) | {"devices": devices}) if as_json else doctor_text(checkup))
    return int(any(result.outcome.failed for result in checkup.checks))
