"""Describes the machine, and asks each driver and torch what they can reach."""

from msgspec import Struct
from typing_extensions import Unpack

from repro.machine.checks import all_checks
from repro.machine.fingerprint import take_fingerprint
from repro.model import Environment, Fingerprint, Result
from repro.workflows.options import Options, start


class Checkup(Struct, kw_only=True):
    fingerprint: Fingerprint
    environment: Environment
    checks: list[Result]


def doctor(**options: Unpack[Options]) -> Checkup:
    machine = take_fingerprint()
    # A command needs no packages, so its environment holds just what the options ask for.
    options["command"] = "true"
    session, (case,) = start(None, options)
    with session:
        environment = session.environment(case)
        checks = [session.check(query, environment.python) for query in all_checks(machine)]
    return Checkup(fingerprint=machine, environment=environment, checks=checks)
