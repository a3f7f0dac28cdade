"""The keywords that every workflow takes, and the cases and the session that they ask for."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypedDict

from msgspec.structs import replace

from repro.disk import Place, Places
from repro.engine.verdict.locating import with_aids
from repro.environments.choice import EnvironmentChoice, listed
from repro.errors import ReproError, check_range, working_folder
from repro.model import Case
from repro.observer import Observer
from repro.session import Session
from repro.workflows.discovery import check_required, command_case, find_cases, module_case, split_words


class Options(TypedDict, total=False):
    """Each is the command line's option of that name. `args` are what follows `--` there."""

    command: str | None
    module: str | None
    args: Sequence[str]
    variant: str | None
    env: Mapping[str, Place | int | None]
    timeout: float | None
    stall: float | None
    locate: bool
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


class RunOptions(Options, total=False):
    repeat: int
    fork: bool | None
    full_size: bool
    require: Sequence[str]
    machine: str | None


_OF_RUNS = RunOptions.__optional_keys__ - Options.__optional_keys__


def start(
    workloads: Places | None, options: Options, *, full_size: bool = False
) -> tuple[Session, list[Case]]:
    working_folder()
    rest: dict[str, Any] = dict(options)
    command, module, variant = (rest.pop(name, None) for name in ("command", "module", "variant"))
    args, given = listed(rest.pop("args", ())), rest.pop("env", None) or {}
    env = {name: None if value is None else str(value) for name, value in given.items()}
    observer, results = rest.pop("observer", None), rest.pop("results", None)
    rest.pop("locate", None)
    paths = [f"{path}[{variant}]" if variant else path for path in listed(workloads)]
    if module is not None and (paths or variant or command is not None):
        advice = "a module has no variants" if variant else "the module's arguments go after --"
        raise ReproError(f"-m takes the place of a script or a --command; {advice}")
    if module is not None:
        cases = [module_case(module, args)]
    elif command is None:
        cases = find_cases(paths, args, full_size=full_size)
    elif paths or args or variant:
        raise ReproError("give scripts or --command, not both; quote the command as one argument")
    else:
        cases = [command_case(command)]
    limits = {name: limit for name in ("timeout", "stall") if (limit := rest.pop(name, None)) is not None}
    if not all(0 < limit < math.inf for limit in limits.values()):
        raise ReproError("a time limit must be above zero, or None")
    cases = [case.with_env(env).with_limits(**limits) for case in cases]
    cases = [replace(case, description=replace(case.description, given_env=tuple(env))) for case in cases]
    return Session(EnvironmentChoice.of(rest), observer, results), cases


def start_runs(workloads: Places | None, options: RunOptions) -> tuple[Session, list[Case], list[str]]:
    """The cases, with a copy for each further device, and the words that name those which may not skip."""
    shared: Any = {name: value for name, value in options.items() if name not in _OF_RUNS}
    session, cases = start(workloads, shared, full_size=options.get("full_size", False))
    required = split_words(listed(options.get("require")))
    check_range(1, 1_000_000, repeat=options.get("repeat"))
    with ExitStack() as unless_started:
        cases = unless_started.enter_context(session).place(cases)
        check_required(cases, required)
        unless_started.pop_all()
    return session, cases, required


def names_a_workload(workload: Place | None, options: Options) -> bool:
    return any(each is not None for each in (workload, options.get("command"), options.get("module")))


def start_search(workload: Place | None, options: Options) -> tuple[Session, Case]:
    if not names_a_workload(workload, options):
        raise ReproError("give one script, test file or notebook, one -m MODULE, or one --command")
    session, cases = start(workload, options)
    if len(cases) > 1:
        names = ", ".join(case.description.variant or case.name for case in cases)
        raise ReproError(f"{workload} holds several cases; choose one with --variant: {names}")
    session.searching = True
    return session, with_aids(cases[0]) if options.get("locate") else cases[0]
