"""Writes runs through the real journal, without running anything."""

from contextlib import contextmanager
from datetime import datetime, timedelta, timezone

from msgspec.structs import replace
from support import make_case

from repro.model.machine import Driver, Environment, Identity
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.store.journal import Journal, create_run, describe_run
from repro.store.records import NightlyPlan
from repro.store.runs import list_runs

FIRST_NIGHT = datetime(2026, 1, 1, 2, tzinfo=timezone.utc)


def result(case, outcome="pass", signature=None, **fields):
    outcome = Outcome(outcome)
    fields = {"reason": f"it ended in {outcome}", "spec": make_case(name=case, script=case), **fields}
    return Result(
        case=case,
        outcome=outcome,
        signature=signature or (str(outcome) if outcome.failed else None),
        **fields,
    )


def store(
    results,
    *outcomes,
    host="node1",
    name="",
    packages=None,
    pocl=None,
    finished=True,
    identity=None,
    **machine,
):
    """Each run is a night later than the last one in its folder."""
    info = describe_run(plan=NightlyPlan(digest="0"))
    info = replace(
        info,
        started=FIRST_NIGHT + timedelta(days=len(list_runs(results))),
        identity=identity or Identity(host=host, user="someone", home="/home/someone", name=name),
        fingerprint=replace(info.fingerprint, **{"gpus": (), **machine}),
    )
    journal = Journal(create_run(results, info))
    journal.use(Environment(python="/opt/env/bin/python", version="3.11.7", packages=packages or {}))
    if pocl:
        journal.add_drivers("OpenCL", [Driver(name="PoCL", version=pocl, devices=("cpu",))])
    for each in outcomes:
        journal.begin(each.spec, sync=False)
        journal.end(each, sync=False)
    journal.close(finished=finished)
    return journal.folder


@contextmanager
def writing_to(folder):
    journal, finished = Journal(folder), False
    try:
        yield journal
        finished = True
    finally:
        journal.close(finished=finished)
