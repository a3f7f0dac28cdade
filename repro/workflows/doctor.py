"""Describes the machine, and asks each driver and torch what they can reach."""

from msgspec import Struct
from typing_extensions import Unpack

from repro.machine.checks import (
    COPY_CHECK,
    all_checks,
    driver_check_name,
    driver_query,
    drivers_in,
    opencl_files,
)
from repro.machine.fingerprint import take_fingerprint
from repro.machine.placement import STALL
from repro.model import Case, Environment, Fingerprint, Outcome, Result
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
        asked = {check.case: check for check in checks}
        further: list[Case] = []
        together, files = asked.get(driver_check_name("OpenCL")), opencl_files(machine)
        if together and together.outcome.failed and not drivers_in(together.output) and len(files) > 1:
            further += (
                driver_query("OpenCL", file.library).renamed(f"{together.case} {file.name}", None)
                for file in files
            )
        # Listing a device gives it no work, and these users may have no torch that could.
        if (listing := asked.get(driver_check_name("Level Zero"))) and listing.outcome is Outcome.PASS:
            (copy,) = find_cases([str(bundled_cases() / "level_zero_copy.py")])
            further += session.place([copy.renamed(COPY_CHECK, None).with_limits(stall=stall or STALL)])
        checks += [
            session.check(case.with_limits(stall=stall or STALL), environment.python) for case in further
        ]
    return Checkup(fingerprint=machine, environment=environment, checks=checks)
