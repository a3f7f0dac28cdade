"""What `repro reduce` says."""

import json
from pathlib import Path

from msgspec.structs import replace

from repro.model.case import Case
from repro.reports.commands import shell_command
from repro.reports.text import printable
from repro.workflows.reduce.reduction import State

LONGEST_SHOWN = 40


def _lines(source: str) -> int:
    return len(source.splitlines())


def progress_line(state: State) -> str:
    counts = (
        f": {_lines(state.original)} -> {_lines(state.best)} lines, {state.tried} tried"
        if state.tried
        else ""
    )
    return f"[{state.seconds:.0f} s] {state.step}{counts}"


def no_smaller(state: State) -> str:
    if state.ending == "out of time":
        return f"The budget ran out after {state.tried} candidates, before any was smaller; raise --budget."
    return f"No smaller script fails in the same way ({state.tried} tried)."


def summary(state: State, output: Path, case: Case, python: str) -> str:
    lines = [state.best.rstrip("\n"), ""] if _lines(state.best) <= LONGEST_SHOWN else []
    lines.append(
        f"{output}: {_lines(state.original)} -> {_lines(state.best)} lines, "
        f"{state.tried} candidates in {state.seconds:.0f} s"
    )
    if state.confirmed:
        lines.append(f"Confirmed in a fresh interpreter: {state.confirmed.signature}")
    else:
        lines.append("This is the best so far. It has not been confirmed in a fresh interpreter.")
    if state.rate and not state.rate.steady:
        lines.append(f"The original failed in {state.rate}, so this one may need several runs too.")
    if state.ending != "done":
        why = "The budget ran out" if state.ending == "out of time" else "The search was cut short"
        lines.append(f"{why}; reduce {output} again to go on.")
    home = Path(str(case.script)).resolve().parent
    if output.resolve().parent != home:
        lines.append(f"If it still needs modules or files beside the original, move it to {home}.")
    lines.append(
        "It has run only with its writes confined. Read it, then:" if state.confined else "Read it, then:"
    )
    lines.append(f"  {shell_command(replace(case, script=str(output)), python)}")
    return printable("\n".join(lines))


def as_json(state: State, output: Path) -> str:
    return json.dumps(
        {
            "answer": True,
            "output": str(output),
            "signature": state.first.signature if state.first else None,
            "original_lines": _lines(state.original),
            "lines": _lines(state.best),
            "candidates": state.tried,
            "seconds": round(state.seconds, 1),
            "confirmed": state.confirmed is not None,
            "ending": state.ending,
        }
    )
