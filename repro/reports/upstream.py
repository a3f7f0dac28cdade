"""One failure as a bug report for the project at fault."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from repro.errors import ReproError
from repro.machine.fingerprint import identify
from repro.machine.placement import CHOOSING
from repro.model import Case, Command, Findings, Result, by_case, most_telling
from repro.model.notebook import read_code
from repro.reports.grid import OUTPUT_TAIL
from repro.reports.privacy import Scrubber
from repro.reports.templating import render
from repro.reports.text import describe
from repro.secrets import learn
from repro.store.facts import DRIVER_SECTIONS, facts_of
from repro.store.runs import Run
from repro.store.snapshot import tally
from repro.workflows.failure import distinct_failures
from repro.workflows.shell import harness_command, shell_command

_RELEVANT = re.compile(r"torch|intel|triton|nvidia|cuda|mkl|onednn|oneccl|dpcpp|opencl|^numpy$|^Python$")
# A machine is often named after these: "h100".
_HARDWARE = ("CPU", "GPU")


def choose_failure(run: Run, name: str | None) -> Result:
    failed = {
        case: result
        for case, results in by_case(run.results).items()
        if (result := most_telling(results)).outcome.failed
    }
    if not failed:
        raise ReproError(f"the run {run.folder.name} has no failure to report")
    matches = [name] if name in failed else [case for case in failed if (name or "") in case]
    if len(matches) != 1:
        problem = f"no failure matches {name!r}" if not matches else "there are several failures"
        raise ReproError(f"{problem}; choose one with --case: {', '.join(matches or failed)}")
    return failed[matches[0]]


def _beside(case: Case) -> Case:
    """As it is run from its script's folder, without what the harness added for this machine."""
    placing = (*CHOOSING, "CUDA_DEVICE_ORDER") if case.description.device_name else ()
    env = {n: v for n, v in case.workload.env.items() if n not in placing and "/repro-v1/" not in (v or "")}
    case = case.with_workload(env=env)
    return replace(case, workload=case.workload.at(script.name)) if (script := case.workload.script) else case


def _plain_command(case: Case) -> str:
    return shell_command(_beside(case))


def _script(run: Run, case: Case) -> tuple[str, bool]:
    """The source, and whether it is known to be the one that ran."""
    if case.name in run.scripts or not case.workload.script:
        return run.scripts.get(case.name, ""), True
    # A run from elsewhere must not put this machine's files into a public report.
    if run.info.identity.host != identify().host:
        return "", False
    try:
        return read_code(Path(run.info.cwd, case.workload.script)), False
    except ReproError:
        return "", False


def upstream_report(run: Run, result: Result, findings: Iterable[Findings] = ()) -> str:
    """`findings` may be of any case, newest first."""
    case = result.spec or Case(result.case, Command(""))
    results = by_case(run.results)
    ran = results[result.case]
    environments = [each for each in run.environments if each.python == result.python] or run.environments
    facts = facts_of(run.info.fingerprint, environments, run.drivers)
    packages = {
        name: version for name, version in facts.get("packages", {}).items() if _RELEVANT.search(name)
    }
    named = {name.lower(): version for name, version in {**result.versions, **packages}.items()}
    rows = list(named.items())
    for part in (*DRIVER_SECTIONS, "driver files", "machine"):
        rows += facts.get(part, {}).items()
    rows += [("stack limit", facts["limits"].get("stack", "")), *run.info.fingerprint.variables.items()]
    control = results.get(case.description.control or "", [])
    source, certain = _script(run, case)
    learn(os.environ, source=source)
    scrub = Scrubber([run.info.identity, identify()])
    same = next(runs for runs in distinct_failures(ran) if result in runs)
    signatures = {each.signature for each in same}
    known = [each for each in findings if each.case == result.case and each.signature in signatures]
    workarounds = next((each.workarounds for each in known if each.workarounds), [])
    return render(
        "upstream.md",
        title=scrub(f"{result.outcome}: {result.reason}"),
        case=scrub(result.case),
        hits=len(same),
        runs=tally(ran).runs,
        suspect=scrub(result.suspect),
        script=scrub.script(source),
        certain=certain,
        command=scrub(_plain_command(case)),
        locate=scrub(harness_command(_beside(case))) if result.located else "",
        reduced=scrub.script(next((each.reduced_script for each in known if each.reduced_script), "")),
        evidence=scrub(describe(result)),
        output=scrub(run.output(result))[-OUTPUT_TAIL:],
        has_control=case.description.control is not None,
        control=str(tally(control)) if control else "",
        control_command=scrub(_plain_command(control[0].spec)) if control and control[0].spec else "",
        workarounds=[(scrub(each.setting), scrub(each.command)) for each in workarounds],
        versions="\n".join(
            f"{name}: {value}" if name in _HARDWARE else scrub(f"{name}: {value}")
            for name, value in rows
            if value
        ),
    )
