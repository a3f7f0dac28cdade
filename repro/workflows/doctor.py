"""Describes the machine, and asks each driver and torch what they can reach."""

from msgspec import Struct
from typing_extensions import Unpack

from repro.machine.checks import COPY_CHECK, all_checks, driver_check_name
from repro.machine.fingerprint import take_fingerprint
from repro.model import Environment, Fingerprint, Outcome, Result
from repro.workflows.discovery import bundled_cases, find_cases
from repro.workflows.options import Options, start


class Checkup(Struct, kw_only=True):
    fingerprint: Fingerprint
    environment: Environment
    checks: list[Result]


def doctor(**options: Unpack[Options]) -> Checkup:
    machine = take_fingerprint()
    # A command needs no packages, so its environment holds just what the options ask for.
    options["command"], stall = "true", options.get("stall")
    session, (case,) = start(None, options)
    with session:
        environment = session.environment(case)
        queries = [query.with_limits(stall=stall) for query in all_checks(machine)]
        checks = [session.check(query, environment.python) for query in queries]
        # Listing a device gives it no work, and these users may have no torch that could.
        if any(
            check.case == driver_check_name("Level Zero") and check.outcome is Outcome.PASS
            for check in checks
        ):
            (copy,) = find_cases([str(bundled_cases() / "level_zero_copy.py")])
            copy = copy.renamed(COPY_CHECK, None).with_limits(stall=stall or copy.limits.stall)
            checks += [session.check(each, environment.python) for each in session.place([copy])]
    return Checkup(fingerprint=machine, environment=environment, checks=checks)
