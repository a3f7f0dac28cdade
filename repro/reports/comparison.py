"""A comparison in words: the headline, a line for each case, and what to run next."""

from collections import Counter

from repro.engine.verdict.reason import line_in_words
from repro.model import Outcome, Result, by_case, is_check, most_telling
from repro.reports.next_step import bisect_commands
from repro.reports.summary import Line, gpu_notes, outcome_counts, warning_lines
from repro.reports.text import driver_line, issue_line, printable
from repro.store.facts import in_brief
from repro.store.runs import Run
from repro.store.snapshot import failure_identity
from repro.workflows.nightly.comparison import Comparison, Difference, Kind, unknown_failures

_PLURAL = (Kind.NEW_FAILURE, Kind.DIFFERENT_FAILURE, Kind.NEW_CASE)


def headline(comparison: Comparison) -> str:
    """Reads "PoCL 3.1 to 5.0; 2 new failures"."""
    counts = Counter(difference.kind for difference in comparison.differences)
    outcomes = [
        f"{counts[kind]} {kind}{'s' * (counts[kind] > 1 and kind in _PLURAL)}"
        for kind in Kind
        if counts[kind]
    ]
    if comparison.nothing_ran:
        outcomes.append("nothing ran")
    machine = (
        in_brief(comparison.changes) or "no change to the machine" if comparison.old else "no baseline yet"
    )
    return f"{machine}; {', '.join(outcomes) or 'no change in outcome'}"


def telling_results(comparison: Comparison, run: Run | None) -> dict[str, Result]:
    """The result to show for each case. Of several failures, it is the one that the old run lacks."""
    chosen = {}
    for case, results in by_case(run.results if run else ()).items():
        if len(results) > 1 and comparison.old and (old := comparison.old.cases.get(case)):
            unknown = unknown_failures(old, comparison.new.cases[case], comparison.other_rules)
            results = [result for result in results if failure_identity(result) in unknown] or results
        chosen[case] = most_telling(results)
    return chosen


def transition(difference: Difference) -> str:
    old, new = difference.old, difference.new
    if new is None:
        return f"{old}, now missing"
    if old is None or (difference.kind in (Kind.STILL_FAILING, Kind.REQUIRED) and str(old) == str(new)):
        return str(new)
    if difference.kind is Kind.MUCH_SLOWER:
        return f"{old.seconds:.1f} s, now {new.seconds:.1f} s"
    if new.runs and new.reduced and not old.reduced:
        return f"{old} at the reported size, now {new} at a reduced size"
    return f"{old}, now {new}" + (
        f" in {new.runs} of {new.runs} runs" if new.runs > 1 and not new.flaky else ""
    )


def remarks(difference: Difference, result: Result | None) -> list[str]:
    lines = []
    if result and result.outcome is not Outcome.PASS:
        lines.append(result.reason + (f" ({line_in_words(result.line, result.file)})" if result.line else ""))
    if result and difference.regression:
        lines += [*driver_line(result), *map(issue_line, result.evidence.known_issues)]
    old, new = (tally.signatures if tally else () for tally in (difference.old, difference.new))
    if difference.kind in (Kind.DIFFERENT_FAILURE, Kind.STILL_FAILING) and not set(new) <= set(old):
        lines += [*(f"was: {signature}" for signature in old), *(f"now: {signature}" for signature in new)]
    if result and result.suspect:
        lines.append(f"suspect: {result.suspect}")
    return lines


def comparison_text(comparison: Comparison, run: Run | None) -> str:
    results = telling_results(comparison, run)
    lines = [headline(comparison)]
    if comparison.changes:
        lines += ["", "Changes to the machine", *(f"  {change}" for change in comparison.changes)]
    heading = None
    for difference in comparison.differences:
        if heading != title(difference):
            heading = title(difference)
            lines += ["", heading]
        lines.append(f"  {difference.case}: {transition(difference)}")
        lines += [f"      {line}" for line in remarks(difference, results.get(difference.case))]
    if commands := bisect_commands(comparison, results):
        lines += ["", "To find the release", *(f"  {command}" for command in commands)]
    return printable("\n".join(line.replace("\n", " ") for line in lines))


def night_lines(comparison: Comparison, run: Run) -> list[Line | str]:
    if any(difference.kind is Kind.REQUIRED for difference in comparison.differences):
        verdict = Line("A required case skipped. No baseline excuses that.", "red")
    elif comparison.regressed:
        verdict = Line(
            "Regression. Once you have seen it, `repro accept` makes this run the baseline.", "red"
        )
    elif comparison.old is None:
        verdict = Line("There is no baseline: `repro accept` makes this run the first.", "yellow")
    else:
        verdict = Line(f"No regression against {comparison.old.run}.", "green")
    counts = outcome_counts([result for result in run.results if not is_check(result.case)])
    notes = gpu_notes(run.info.fingerprint, run.results)
    return [comparison_text(comparison, run), "", *warning_lines(run.results), *notes, counts, verdict]


def title(difference: Difference) -> str:
    return difference.kind.value.capitalize() + (" (regression)" if difference.regression else "")


def comparison_data(comparison: Comparison, run: Run | None) -> dict[str, object]:
    """For `--json`."""
    return {
        "headline": headline(comparison),
        "regressed": comparison.regressed,
        "old": comparison.old.run if comparison.old else None,
        "new": comparison.new.run,
        "changes": comparison.changes,
        "differences": comparison.differences,
        "bisect": bisect_commands(comparison, telling_results(comparison, run)),
    }
