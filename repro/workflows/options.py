"""The keywords that every workflow takes, and the cases and the session that they ask for."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from repro.disk import Place, Places
from repro.environments.choice import EnvironmentChoice, listed
from repro.errors import ReproError
from repro.model.case import Case
from repro.observer import Observer
from repro.session import Session
from repro.workflows.discovery import command_case, find_cases


class Options(TypedDict, total=False):
    """Each is the command line's option of that name. `args` are what follows `--` there."""

    command: str | None
    args: Sequence[str]
    variant: str | None
    env: Mapping[str, str | None]
    timeout: float | None
    stall: float | None
    results: Place | None
    observer: Observer
    python: Place | None
    with_: Places
    with_report: Place | None
    base: Place | None
    index: Places
    find_links: Places
    cpu: bool
    offline: bool
    cache_dir: Place | None
    cache_budget: str | None


def start(
    workloads: Places | None,
    *,
    full_size: bool = False,
    command: str | None = None,
    args: Sequence[str] = (),
    variant: str | None = None,
    env: Mapping[str, str | None] | None = None,
    timeout: float | None = None,
    stall: float | None = None,
    results: Place | None = None,
    observer: Observer | None = None,
    **choice: Any,
) -> tuple[Session, list[Case]]:
    paths = [f"{path}[{variant}]" if variant else path for path in listed(workloads)]
    if command is None:
        cases = find_cases(paths, listed(args), full_size=full_size)
    elif paths or args or variant:
        raise ReproError("give scripts or --command, not both; quote the command as one argument")
    else:
        cases = [command_case(command)]
    limits = {name: limit for name, limit in (("timeout", timeout), ("stall", stall)) if limit is not None}
    if not all(limit > 0 for limit in limits.values()):
        raise ReproError("a time limit must be above zero")
    session = Session(EnvironmentChoice.of(choice), observer, results)
    return session, [case.with_env(dict(env or {})).with_limits(**limits) for case in cases]


def start_search(workload: Place | None, options: Options) -> tuple[Session, Case]:
    if workload is None and options.get("command") is None:
        raise ReproError("give one script, or one --command")
    session, cases = start(workload, **options)
    if len(cases) > 1:
        names = ", ".join(case.description.variant or case.name for case in cases)
        raise ReproError(f"{workload} holds several cases; choose one with --variant: {names}")
    session.searching = True
    return session, cases[0]
