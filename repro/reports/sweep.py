"""What `repro sweep` says."""

import json
import shlex
from collections import Counter

from repro.engine.verdict.signature import HEAP_CORRUPTION
from repro.model.findings import Workaround
from repro.reports.commands import shell_command
from repro.reports.text import printable
from repro.workflows.sweep.settings import EMPTY
from repro.workflows.sweep.sweep import Sweep, Verdict


def command(verdict: Verdict, python: str) -> str:
    return shell_command(verdict.trial.case, python).replace(f"={shlex.quote(EMPTY)} ", '="$(mktemp -d)" ')


def workarounds(sweep: Sweep) -> list[Workaround]:
    return [Workaround(verdict.trial.name, command(verdict, "python")) for verdict in sweep.having("avoids")]


def _tally(verdict: Verdict) -> str:
    counts = Counter(result.signature or "passed" for result in verdict.results)
    return "; ".join(f"{what} in {count} of {counts.total()} runs" for what, count in counts.most_common())


def summary(sweep: Sweep, python: str) -> str:
    signatures = dict.fromkeys(str(failure.signature) for failure in sweep.rate.failures)
    lines = [f"{sweep.case.name} fails in {sweep.rate}: {'; or '.join(signatures)}"]
    if not sweep.having("avoids"):
        tried = f"{len(sweep.verdicts)} settings"
        if not sweep.finished:
            lines.append(f"\nNone of the first {tried} avoids it; the rest were not tried.")
        elif sweep.having("undecided") or sweep.having("changes"):
            lines.append(f"\nNo workaround: none of the {tried} that apply was shown to avoid it.")
        else:
            lines.append(f"\nNothing helps: none of the {tried} that apply avoids or changes it.")
    for title, verdicts in (
        ("Avoids it", sweep.having("avoids")),
        ("Changes it", sweep.having("changes")),
        ("Undecided", sweep.having("undecided")),
    ):
        lines += [f"\n{title}:"] if verdicts else []
        for verdict in verdicts:
            lines.append(f"  {verdict.trial.name}: {verdict.why or _tally(verdict)}")
            lines += [f"  {verdict.trial.setting.note}"] if verdict.trial.setting.note else []
            lines.append(f"    {command(verdict, python)}")
    if sweep.having("avoids") and any(each.startswith(HEAP_CORRUPTION) for each in signatures):
        lines.append(
            "\nAny setting can move the heap and so hide the damage. Check the script's results too."
        )
    if useless := sweep.having("none"):
        lines += ["\nStill fails with:", *(f"  {verdict.trial.name}" for verdict in useless)]
    return printable("\n".join(lines))


def as_json(sweep: Sweep, python: str) -> str:
    return json.dumps(
        {
            "answer": bool(sweep.having("avoids")),
            "case": sweep.case.name,
            "signature": sweep.rate.failures[0].signature,
            "failures": len(sweep.rate.failures),
            "runs": sweep.rate.runs,
            "finished": sweep.finished,
            "settings": [
                {
                    "name": verdict.trial.name,
                    "effect": verdict.effect,
                    "detail": verdict.why or _tally(verdict),
                    "command": command(verdict, python),
                }
                for verdict in sweep.verdicts
            ],
        }
    )
