"""`repro doctor`."""

import click

from repro.cli.target import target_options
from repro.disk import encode
from repro.engine.controller.engine import Engine
from repro.environments.choice import Target
from repro.machine.checks import all_checks, plainly
from repro.machine.fingerprint import take_fingerprint
from repro.model.case import Case
from repro.reports.doctor import devices_of, doctor_text


@click.command("doctor")
@target_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(target: Target, as_json: bool) -> int:
    """Describe this machine and say which devices are usable.

    Exits with 1 when a driver crashes or hangs on being asked, or torch cannot reach a GPU that it supports.
    """
    machine = take_fingerprint()
    python = target.python_for(Case(name="doctor"))
    with Engine() as engine:
        environment = engine.environment(python)
        results = [plainly(engine.run(check, python)) for check in all_checks(machine)]
    if as_json:
        devices = devices_of(machine, results)
        click.echo(
            encode(
                {"fingerprint": machine, "environment": environment, "devices": devices, "checks": results}
            )
        )
    else:
        click.echo(doctor_text(machine, environment, results))
    return int(any(result.outcome.failed for result in results))
