"""A comparison as Markdown, for a CI job's summary."""

from itertools import groupby

from repro.reports.comparison import headline, remarks, telling_results, title, transition
from repro.reports.next_step import bisect_commands
from repro.reports.summary import gpu_notes
from repro.reports.templating import render
from repro.reports.text import describe
from repro.store.runs import Run
from repro.workflows.nightly.comparison import Comparison

# GitHub drops a summary of more than 1 MiB.
MOST_ROWS = 100
MOST_EVIDENCE = 20


def markdown_summary(comparison: Comparison, run: Run) -> str:
    results = telling_results(comparison, run)
    groups = [(heading, list(group)) for heading, group in groupby(comparison.differences, key=title)]
    failures = [
        results[difference.case]
        for difference in comparison.differences
        if difference.regression and difference.new and difference.new.failures
    ]
    return render(
        "summary.md",
        comparison=comparison,
        headline=headline(comparison),
        machine=run.info.identity.machine,
        groups=groups,
        most=MOST_ROWS,
        transition=transition,
        remarks=lambda difference: [
            line[:200] for line in remarks(difference, results.get(difference.case))[:4]
        ],
        notes=gpu_notes(run.info.fingerprint, run.results)
        + list(
            dict.fromkeys(f"Warning in {r.case}: {text}"[:400] for r in run.results for text in r.warnings)
        )[:MOST_EVIDENCE]
        + ["This run did not finish."] * (not run.finished),
        commands=bisect_commands(comparison, results),
        evidence=[(result.case, describe(result)[:8000]) for result in failures[:MOST_EVIDENCE]],
    )
