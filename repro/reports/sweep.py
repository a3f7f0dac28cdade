"""What `repro sweep` says."""

import json
from collections import Counter

from repro.model import HEAP_DAMAGE, Outcome
from repro.reports.text import printable
from repro.workflows.sweep.sweep import Attempt, Sweep


def _detail(attempt: Attempt) -> str:
    last, control = attempt.results[-1], attempt.control
    if control:
        state = f"rare ({control})" if control.failures else "gone"
        return f"the failure is now {state} without this setting too"
    if attempt.effect == "undecided" and last.outcome is Outcome.SKIP:
        return f"it skips itself: {last.reason}"
    if attempt.effect == "undecided":
        return f"still making progress after {last.seconds:.0f} s; raise --timeout to see it end"
    counts = Counter(result.signature or "passed" for result in attempt.results)
    return "; ".join(f"{what} in {count} of {counts.total()} runs" for what, count in counts.most_common())


def as_text(sweep: Sweep) -> str:
    signatures = dict.fromkeys(str(failure.signature) for failure in sweep.sample.failures)
    lines = [f"{sweep.case.name} fails in {sweep.sample.rate}: {'; or '.join(signatures)}"]
    if not sweep.having("avoids"):
        tried = f"{len(sweep.attempts)} settings"
        if not sweep.finished:
            lines.append(f"\nNone of the first {tried} avoids it; the rest were not tried.")
        elif sweep.having("undecided") or sweep.having("changes"):
            lines.append(f"\nNo workaround: none of the {tried} that apply was shown to avoid it.")
        else:
            lines.append(f"\nNothing helps: none of the {tried} that apply avoids or changes it.")
    for title, attempts in (
        ("Avoids it", sweep.having("avoids")),
        ("Changes it", sweep.having("changes")),
        ("Undecided", sweep.having("undecided")),
    ):
        lines += [f"\n{title}:"] if attempts else []
        for attempt in attempts:
            lines.append(f"  {attempt.trial.name}: {_detail(attempt)}")
            lines += [f"  {attempt.trial.setting.note}"] if attempt.trial.setting.note else []
            lines.append(f"    {attempt.command(sweep.python)}")
    if sweep.having("avoids") and any(HEAP_DAMAGE in failure.symptoms for failure in sweep.sample.failures):
        lines.append(
            "\nAny setting can move the heap and so hide the damage. Check the script's results too."
        )
    if useless := sweep.having("none"):
        lines += ["\nStill fails with:", *(f"  {attempt.trial.name}" for attempt in useless)]
    return printable("\n".join(lines))


def as_json(sweep: Sweep) -> str:
    return json.dumps(
        {
            "answer": bool(sweep.having("avoids")),
            "case": sweep.case.name,
            "signature": sweep.sample.failures[0].signature,
            "failures": len(sweep.sample.failures),
            "runs": sweep.sample.runs,
            "finished": sweep.finished,
            "settings": [
                {
                    "name": attempt.trial.name,
                    "effect": attempt.effect,
                    "detail": _detail(attempt),
                    "command": attempt.command(sweep.python),
                }
                for attempt in sweep.attempts
            ],
        }
    )
