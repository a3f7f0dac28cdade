"""A bisection's answer, as text and as JSON."""

import json
import math

import msgspec
from msgspec.structs import replace

from repro.model import Outcome
from repro.model.packages import FAMILY, PYTHON
from repro.reports.text import describe, printable
from repro.reports.timeline import point_fields, yank_mark
from repro.workflows.belief import Rate, Standing
from repro.workflows.bisect.axis import Point, summary
from repro.workflows.bisect.bisection import Bisection, Side
from repro.workflows.bisect.blame import Blame
from repro.workflows.failure import resembles
from repro.workflows.sampling import hit_limit
from repro.workflows.shell import harness_command


def as_text(answer: Bisection) -> str:
    good, bad, standing = answer.good, answer.bad, answer.standing
    if good and bad and standing and bad.point.telling:
        commands = _commands(answer)
        sections = [
            _table(answer),
            describe(bad.point.telling),
            "\n".join([_headline(answer), *_details(answer, standing, bad)]),
            f"To see each side:\n  good: {commands['good']}\n  bad : {commands['bad']}",
        ]
    else:
        sections = [f"The ends are not as claimed: {_headline(answer)}", _table(answer)]
    sections.append(f"Every run is stored in {answer.folder}")
    return printable("\n\n".join(section.rstrip() for section in sections))


def _headline(answer: Bisection) -> str:
    if answer.good is None or answer.bad is None:
        return _wrong_ends(answer.points[0], answer.points[-1])
    sides = [f"{answer.good.point.label} (good)", f"{answer.bad.point.label} (bad)"]
    pair = " and ".join(reversed(sides) if answer.fixed else sides)
    vague = "" if answer.found else "somewhere "
    return f"The failure {'ends' if answer.fixed else 'starts'} {vague}between {pair}."


def _wrong_ends(good: Point, bad: Point) -> str:
    first, last, runs = good.telling or good.results[0], bad.results[-1], len(bad.results)
    if good.verdict == "bad":
        return f"the good end, {good.label}, has the same failure as the bad end ({summary(first)})"
    if good.verdict and not good.telling:
        return f"the good end, {good.label}, cannot be tested: {good.unavailable}"
    problems = [f"the good end, {good.label}, gives {summary(first)}"] * (first.outcome is not Outcome.PASS)
    if bad.verdict is None and last.outcome is Outcome.PASS:
        advice = (
            "Are --good and --bad swapped?"
            if first.outcome.failed
            else "If it fails only now and then, allow more --runs"
        )
        problems.append(
            f"the bad end, {bad.label}, passes{f' in {runs} of {runs} runs' * (runs > 1)}. {advice}"
        )
    elif bad.verdict is None:
        problems.append(f"the bad end, {bad.label}, gives {summary(last)}")
    return ", and ".join(problems)


def _details(answer: Bisection, standing: Standing, bad: Side) -> list[str]:
    failure, at_good_end = bad.point.telling, answer.points[0].results[0]
    assert failure
    lines = [f"  {point.label} is untestable: {_why(point)}" for point in answer.untestable]
    if any(resembles(failure, result) for point in answer.untestable for result in point.results):
        lines.append("If that crash is the same bug in renamed code, --by-outcome counts it as bad.")
    percent = min(math.floor(standing.confidence * 1000) / 10, 99.9)
    short = "" if answer.confident else "; the failure is too rare for more, unless --runs is raised"
    flaky = "" if standing.rate.steady else ", so it is flaky"
    lines.append(f"Confidence: {percent}%{short}. The bad side failed {standing.rate}{flaky}.")
    if at_good_end.outcome is Outcome.ERROR:
        lines.append(f"The good end raises a clean error, which counts as good: {at_good_end.reason}")
    if hit_limit(failure):
        lines.append(
            "A time limit gave this verdict; if the bad side is only slower, raise --timeout or --stall."
        )
    if answer.differences:
        lines.append("What else differs, from good to bad:")
        width = max(map(len, answer.differences))
        lines += [
            f"  {n:{width}}  {old or 'absent'} -> {new or 'absent'}"
            for n, (old, new) in answer.differences.items()
        ]
    if answer.blame:
        lines.append(_blame(answer.blame, answer.subject, bad.versions))
    if answer.link:
        lines.append(f"Upstream changes: {answer.link}")
    return lines


def _blame(blame: Blame, subject: str, bad: dict[str, str]) -> str:
    walked, other = (f"{name} {bad.get(name)}" for name in (subject, blame.package or blame.partner))
    why = {
        "only_difference": ": nothing else differs",
        "inseparable": "",
        "subject": f": the good side fails with {walked}",
        "other": f": the good side fails with {other}, but not with {walked}",
        "together": f": it takes {walked} and {other} together",
        "no_single": f": {walked} alone does not bring the failure, nor does any other single change",
        "unmixable": f": the two sides cannot be mixed: {blame.obstacle}",
    }[blame.finding]
    if blame.package is None:
        return f"No single package is shown to be responsible{why}."
    if not blame.tied:
        return f"Responsible: {blame.package}{why}."
    tied = sorted(blame.tied, key=lambda name: name not in (*FAMILY, PYTHON))
    names = ", ".join(tied[:3]) + (f" and {len(tied) - 3} more" if len(tied) > 3 else "")
    return f"Responsible: {blame.package}, or what cannot be swapped apart from it ({names}){why}."


def _why(point: Point) -> str:
    result = point.telling if point.verdict else point.results[-1] if point.results else None
    if result is None:
        return point.unavailable
    other = point.verdict == "untestable" and result.outcome is not Outcome.SKIP
    return "it fails in another way, " * other + summary(result)


def _tried(answer: Bisection) -> list[Point]:
    return [point for point in (*answer.points, *answer.mixes) if point.results or point.unavailable]


def _table(answer: Bisection) -> str:
    width = max(len(point.label) for point in _tried(answer))
    lines = []
    for point in _tried(answer):
        runs = len(point.results)
        count = Rate(point.counts.failures, runs) if point.verdict == "bad" else f"{runs} runs"
        said = _why(point) + f" ({count})" * (runs > 1) + yank_mark(point)
        lines.append(f"  {point.label:{width}}  {point.verdict or '':{10 if point.verdict else 0}}  {said}")
    return "\n".join(lines)


def _commands(answer: Bisection) -> dict[str, str]:
    """For each side."""
    assert answer.good and answer.bad and answer.bad.point.telling and answer.standing
    rate, limits = answer.standing.rate, hit_limit(answer.bad.point.telling)
    repeat = [] if rate.steady else ["--repeat", str(math.ceil(4 * rate.runs / rate.failures))]
    return {
        name: harness_command(side.case, *side.options, *repeat, limits=limits)
        for name, side in (("good", answer.good), ("bad", answer.bad))
    }


def as_json(answer: Bisection) -> str:
    standing, blame = answer.standing, answer.blame
    failure = (answer.bad.point if answer.bad else answer.points[-1]).telling
    return json.dumps(
        {
            "answer": answer.found,
            "reason": _headline(answer),
            "good": answer.good and answer.good.versions,
            "bad": answer.bad and answer.bad.versions,
            "probes": [point_fields(point) | {"verdict": point.verdict} for point in _tried(answer)],
            "subject": answer.subject,
            "direction": standing and ("ends" if answer.fixed else "starts"),
            "untestable": {point.label: _why(point) for point in answer.untestable},
            "confidence": standing and standing.confidence,
            "failure_rate": standing and standing.rate.failures / standing.rate.runs,
            "differences": answer.differences,
            "responsible": blame and blame.package,
            "tied": blame.tied if blame else [],
            "link": answer.link,
            "commands": standing and _commands(answer),
            "failure": failure and msgspec.to_builtins(replace(failure, output="", spec=None)),
            "results": str(answer.folder),
        }
    )
