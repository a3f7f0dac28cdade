"""The table that closes a run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from repro.machine.coverage import untested_gpus, why_untested
from repro.model import Fingerprint, Outcome, Result, is_check
from repro.reports.text import printable
from repro.workflows.discovery import is_required
from repro.workflows.failure import distinct_failures

# In a longer run, the table leaves out the passes that need no remark.
MOST_ROWS = 100


class Line(NamedTuple):
    text: str
    colour: Literal["red", "green", "yellow"] | None = None


def row(result: Result, width: int = 0, remarks: Sequence[str] = ()) -> Line:
    said = [] if result.outcome is Outcome.PASS else [result.reason]
    said += [f"on {result.device}"] * bool(result.device)
    reason = "; ".join([*said, *remarks]).replace("\n", " ")
    text = printable(
        f"{result.case:{width}}  {result.outcome!s:9} {result.seconds:6.1f} s  {reason}".rstrip()
    )
    return Line(
        text, "red" if result.outcome.failed else "green" if result.outcome is Outcome.PASS else "yellow"
    )


def remarks(result: Result, by_name: dict[str, Result], required: Sequence[str] = ()) -> list[str]:
    spec = result.spec
    if result.suspect:
        return [f"suspect: {result.suspect}"]
    if spec is None or result.outcome is Outcome.SKIP:
        return ["REQUIRED on this machine"] if spec and is_required(spec, required) else []
    about, found = spec.description, []
    if about.reported_outcome is result.outcome:
        found.append("matches the report")
    elif about.reported_outcome:
        found.append(f"the report had {about.reported_outcome}")
    control = by_name.get(about.control or "")
    if control and control.outcome not in (result.outcome, Outcome.SKIP):
        found.append(f"differs from its control ({control.outcome})")
    elif control and control.outcome.failed:
        found.append("its control fails too")
    if about.reduced and result.outcome is Outcome.PASS:
        found.append("at reduced size")
    return found


def summary(
    results: Sequence[Result], required: Sequence[str] = (), machine: Fingerprint | None = None
) -> Iterator[Line]:
    """Of the device queries among the results, only those that failed get a row."""
    notes = gpu_notes(machine, results) if machine else []
    results = [result for result in results if result.outcome.failed or not is_check(result.case)]
    by_name = {result.case: result for result in results}
    rows = [(result, remarks(result, by_name, required)) for result in results]
    if len(rows) > MOST_ROWS:
        rows = [(result, said) for result, said in rows if said or result.outcome is not Outcome.PASS]
    width = min(max((len(result.case) for result, _ in rows), default=0), 70)
    if rows:
        yield Line(f"{'variant':{width}}  {'outcome':9} {'time':>8}  reason")
    yield from (row(result, width, said) for result, said in rows)
    yield from warning_lines(results)
    failures = [(_name_of(runs), run.case) for runs in distinct_failures(results) for run in runs]
    yield from _grouped("one failure", failures, fewest=2)
    yield from (Line(printable(note), "yellow") for note in notes)
    yield Line(outcome_counts(results))


def warning_lines(results: Sequence[Result]) -> Iterator[Line]:
    return _grouped("warning", [(text, r.case) for r in results for text in r.warnings], fewest=1)


def _name_of(runs: Sequence[Result]) -> str:
    first, *others = dict.fromkeys(str(run.signature) for run in runs)
    if not others:
        return first
    places = "".join(f"\n    {place}" for place in (first, *others))
    return f"it wanders, so each line is only where it surfaced:{places}"


def gpu_notes(machine: Fingerprint, results: Sequence[Result]) -> list[str]:
    untested = untested_gpus(machine, results)
    return [f"GPU not tested: {gpu.label}: {why_untested(gpu, machine, results)}" for gpu in untested]


def _grouped(title: str, pairs: list[tuple[str, str]], fewest: int) -> Iterator[Line]:
    groups: dict[str, Counter[str]] = {}
    for text, case in pairs:
        groups.setdefault(text, Counter())[case] += 1
    for text, cases in groups.items():
        if cases.total() >= fewest:
            names = [name + (f" ({count} times)" if count > 1 else "") for name, count in cases.items()]
            more = f" and {len(names) - 8} more" if len(names) > 8 else ""
            yield Line(printable(f"{title}: {text}"), "yellow")
            yield Line(printable(f"  in {', '.join(names[:8])}{more}"))


def outcome_counts(results: Sequence[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    text = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])
    return f"{text}: nothing ran, so nothing was shown to work" if set(counts) == {Outcome.SKIP} else text
