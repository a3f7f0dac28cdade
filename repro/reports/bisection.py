"""A bisection's answer, as text and as JSON."""

import json
import math
import shlex

import msgspec
from msgspec.structs import replace

from repro.environments.names import FAMILY, PYTHON
from repro.machine.variables import is_secret, without_credentials
from repro.model.outcome import Outcome
from repro.reports.text import describe, printable
from repro.reports.timeline import point_fields, yank_mark
from repro.workflows.bisect.axis import Point
from repro.workflows.bisect.bisection import Answer
from repro.workflows.bisect.blame import Blame
from repro.workflows.bisect.conclusion import Conclusion
from repro.workflows.bisect.judge import summary
from repro.workflows.failure import hit_limit


def as_text(conclusion: Conclusion) -> str:
    answer = conclusion.answer
    if answer.sides is None or answer.judge is None or answer.standing is None:
        sections = [f"The ends are not as claimed: {answer.problem}", _table(answer)]
    else:
        good, bad = answer.sides
        failure = answer.judge.telling(bad) or answer.judge.failure
        commands = (
            f"  {side}: {reproduce(conclusion, *pair)}"
            for side, pair in (("good", (good, bad)), ("bad ", (bad, good)))
        )
        sections = [
            _table(answer),
            describe(failure),
            "\n".join([_headline(conclusion, good, bad), *_details(conclusion)]),
            "\n".join(["To see each side:", *commands]),
        ]
    sections.append(f"Every run is stored in {conclusion.folder}")
    return printable("\n\n".join(section.rstrip() for section in sections))


def _headline(conclusion: Conclusion, good: Point, bad: Point) -> str:
    pair = (
        f"{bad.label} (bad) and {good.label} (good)"
        if conclusion.fixed
        else f"{good.label} (good) and {bad.label} (bad)"
    )
    vague = "" if conclusion.found else "somewhere "
    return f"The failure {'ends' if conclusion.fixed else 'starts'} {vague}between {pair}."


def _details(conclusion: Conclusion) -> list[str]:
    answer = conclusion.answer
    assert answer.standing and answer.judge
    standing = answer.standing
    lines = [f"  {point.label} is untestable: {_why(answer, point)}" for point in answer.gap]
    if any(answer.judge.resembles(result) for point in answer.gap for result in point.results):
        lines.append("If that crash is the same bug in renamed code, --by-outcome counts it as bad.")
    flaky = "" if standing.failures == standing.runs else ", so it is flaky"
    percent = math.floor(standing.confidence * 1000) / 10
    short = "" if answer.confident else "; the failure is too rare for more, unless --runs is raised"
    lines.append(
        f"Confidence: {min(percent, 99.9)}%{short}. "
        f"The bad side failed {standing.failures} of {standing.runs} runs{flaky}."
    )
    if error := answer.judge.good_error:
        lines.append(f"The good end raises a clean error, which counts as good: {error.reason}")
    if hit_limit(answer.judge.failure):
        lines.append(
            "A time limit gave this verdict; if the bad side is only slower, raise --timeout or --stall."
        )
    if conclusion.differences:
        lines.append("What else differs, from good to bad:")
        width = max(map(len, conclusion.differences))
        lines += [
            f"  {n:{width}}  {old or 'absent'} -> {new or 'absent'}"
            for n, (old, new) in conclusion.differences.items()
        ]
    if conclusion.blame:
        lines.append(_blame(conclusion.blame))
    if conclusion.link:
        lines.append(f"Upstream changes: {conclusion.link}")
    return lines


def _blame(blame: Blame) -> str:
    if blame.package is None:
        return f"No single package is shown to be responsible: {blame.why}."
    why = f": {blame.why}" if blame.why else ""
    if not blame.tied:
        return f"Responsible: {blame.package}{why}."
    tied = sorted(blame.tied, key=lambda name: name not in (*FAMILY, PYTHON))
    names = ", ".join(tied[:3]) + (f" and {len(tied) - 3} more" if len(tied) > 3 else "")
    return f"Responsible: {blame.package}, or what cannot be swapped apart from it ({names}){why}."


def _why(answer: Answer, point: Point) -> str:
    result = answer.judge.telling(point) if answer.judge else point.results[-1] if point.results else None
    if result is None:
        return point.unavailable
    other = answer.judge and answer.judge.point(point) == "untestable" and result.outcome is not Outcome.SKIP
    return ("it fails in another way, " if other else "") + summary(result)


def _tried(answer: Answer) -> list[Point]:
    return [point for point in (*answer.axis.points, *answer.mixes) if point.results or point.unavailable]


def _table(answer: Answer) -> str:
    points, judge = _tried(answer), answer.judge
    width = max(len(point.label) for point in points)
    lines = []
    for point in points:
        verdict, runs = judge.point(point) if judge else "", len(point.results)
        count = (
            f"{judge.tally(point).failures} of {runs} runs"
            if judge and verdict == "bad" and runs > 1
            else f"{runs} runs"
        )
        said = _why(answer, point) + (f" ({count})" if runs > 1 else "")
        lines.append(f"  {point.label:{width}}  {verdict:{10 if judge else 0}}  {said}{yank_mark(point)}")
    return "\n".join(lines)


def reproduce(conclusion: Conclusion, point: Point, other: Point) -> str:
    answer = conclusion.answer
    assert answer.judge and answer.standing
    case, target = answer.axis.reproduction(point, other)
    if hit_limit(answer.judge.failure):
        case = replace(case, timeout=conclusion.limits.timeout, stall=conclusion.limits.stall)
    variables = [f"{n}={'REMOVED' if is_secret(n) else shlex.quote(v or '')}" for n, v in case.env.items()]
    script = f"{case.script}[{case.variant}]" if case.variant else case.script
    words = [
        "repro",
        "run",
        *([script] if script else ["--command", case.command or ""]),
        *target.arguments(),
    ]
    for name, seconds in (("--timeout", case.timeout), ("--stall", case.stall)):
        words += [name, f"{seconds:.4g}"] if seconds and hit_limit(answer.judge.failure) else []
    if answer.standing.failures < answer.standing.runs:
        words += ["--repeat", str(math.ceil(4 * answer.standing.runs / answer.standing.failures))]
    given = conclusion.given_arguments
    words += ["--", *case.args[-given:]] if given else []
    return without_credentials(" ".join([*variables, shlex.join(words)]))


def as_json(conclusion: Conclusion) -> str:
    answer = conclusion.answer
    axis, judge, standing, sides = answer.axis, answer.judge, answer.standing, answer.sides
    failure = judge and ((sides and judge.telling(sides[1])) or judge.failure)
    probes = [
        point_fields(point, judge.telling(point) if judge else None)
        | {"verdict": judge and judge.point(point)}
        for point in _tried(answer)
    ]
    return json.dumps(
        {
            "answer": conclusion.found,
            "reason": answer.problem or (sides and _headline(conclusion, *sides)),
            "good": sides and axis.versions(sides[0]),
            "bad": sides and axis.versions(sides[1]),
            "probes": probes,
            "subject": axis.subject,
            "direction": sides and ("ends" if conclusion.fixed else "starts"),
            "untestable": {point.label: _why(answer, point) for point in answer.gap} if sides else {},
            "confidence": sides and standing and standing.confidence,
            "failure_rate": sides and standing and standing.failures / standing.runs,
            "differences": conclusion.differences,
            "responsible": conclusion.blame and conclusion.blame.package,
            "tied": conclusion.blame.tied if conclusion.blame else [],
            "link": conclusion.link,
            "commands": sides
            and {"good": reproduce(conclusion, *sides), "bad": reproduce(conclusion, *sides[::-1])},
            "failure": failure and msgspec.to_builtins(replace(failure, output="", spec=None)),
            "results": str(conclusion.folder),
        }
    )
