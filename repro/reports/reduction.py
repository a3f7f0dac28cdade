"""What `repro reduce` says."""

import json

from msgspec.structs import replace

from repro.model import Description
from repro.reports.text import printable
from repro.workflows.reduce.best_so_far import Reduction
from repro.workflows.shell import harness_command, shell_command

LONGEST_SHOWN = 40


def _lines(source: str) -> int:
    return len(source.splitlines())


def no_smaller(reduction: Reduction) -> str:
    if reduction.ending == "out of time":
        return (
            f"The budget ran out after {reduction.tried} candidates, before any was smaller; raise --budget."
        )
    return f"No smaller script fails in the same way ({reduction.tried} tried)."


def as_text(reduction: Reduction) -> str:
    output, smaller = reduction.output, reduction.smaller or ""
    lines = [smaller.rstrip("\n"), ""] if _lines(smaller) <= LONGEST_SHOWN else []
    lines.append(
        f"{output}: {_lines(reduction.original)} -> {_lines(smaller)} lines, "
        f"{reduction.tried} candidates in {reduction.seconds:.0f} s"
    )
    if reduction.confirmed:
        lines.append(f"Confirmed in a fresh interpreter: {reduction.confirmed.signature}")
    else:
        lines.append("This is the best so far. It has not been confirmed in a fresh interpreter.")
    if not reduction.sample.rate.steady:
        lines.append(
            f"The original failed in {reduction.sample.rate}, so this one may need several runs too."
        )
    if reduction.ending != "done":
        why = "The budget ran out" if reduction.ending == "out of time" else "The search was cut short"
        lines.append(f"{why}; reduce {output} again to go on.")
    home = reduction.case.workload.import_folders()[0]
    if output.resolve().parent != home:
        lines.append(f"If it still needs modules or files beside the original, move it to {home}.")
    lines.append(
        "It has run only with its writes confined. Read it, then:" if reduction.confined else "Read it, then:"
    )
    case = reduction.case.with_workload(path=str(output))
    bare = replace(case, description=Description(given_args=case.workload.args))
    command = (
        harness_command(bare, python=reduction.python)
        if case.aided
        else shell_command(case, reduction.python)
    )
    lines.append(f"  {command}")
    return printable("\n".join(lines))


def as_json(reduction: Reduction) -> str:
    return json.dumps(
        {
            "answer": True,
            "output": str(reduction.output),
            "signature": reduction.sample.failures[0].signature,
            "original_lines": _lines(reduction.original),
            "lines": _lines(reduction.smaller or ""),
            "candidates": reduction.tried,
            "seconds": round(reduction.seconds, 1),
            "confirmed": reduction.confirmed is not None,
            "ending": reduction.ending,
        }
    )
