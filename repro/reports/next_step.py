"""The `repro bisect` commands that follow from a comparison."""

import shlex
from collections.abc import Iterator

from repro.model import KEY_PACKAGES, Case, Result, is_check
from repro.workflows.nightly.comparison import Comparison, Kind

MOST_COMMANDS = 5
Versions = dict[str, tuple[str, str]]


def bisect_commands(comparison: Comparison, results: dict[str, Result]) -> list[str]:
    """For each distinct failure that came or went across a change of packages."""
    changed = {
        change.name: (change.old, change.new)
        for change in comparison.changes
        if change.section == "packages" and change.name != "Python" and change.old and change.new
        if "," not in change.old + change.new
    }
    commands: list[str] = []
    seen = set()
    for difference in comparison.differences if changed else ():
        fixed = difference.kind is Kind.FIXED
        result, failing = results.get(difference.case), difference.old if fixed else difference.new
        broke = difference.regression and difference.old and difference.old.runs
        if not (fixed or broke) or not (failing and failing.failures) or failing.signatures in seen:
            continue
        if result and result.spec and not is_check(result.case):
            seen.add(failing.signatures)
            good_and_bad = {name: (new, old) for name, (old, new) in changed.items()} if fixed else changed
            commands += _commands(result.spec, result, good_and_bad)
        if len(commands) >= MOST_COMMANDS:
            break
    return commands[:MOST_COMMANDS]


def _commands(case: Case, result: Result, changed: Versions) -> Iterator[str]:
    variant, given = case.description.variant, case.description.given_args
    start = ["repro", "bisect", *case.workload.harness_words(), *(["--variant", variant] if variant else [])]

    start += ["--locate"] * result.located
    for name in case.description.given_env:
        start += [] if (value := case.workload.env.get(name)) is None else ["--env", f"{name}={value}"]

    def command(names: list[str], *options: str) -> str:
        ends = [
            word
            for side, option in enumerate(("--good", "--bad"))
            for name in names
            for word in (option, f"{name}=={changed[name][side]}")
        ]
        return shlex.join([*start, *ends, *options, *(["--", *given] if given else [])])

    # Most other changes follow from one of torch or IPEX.
    if leading := [name for name in KEY_PACKAGES[:2] if name in changed]:
        yield command(leading)
        return
    for name in sorted(changed, key=lambda name: name not in result.versions):
        yield command([name], *(["--base", result.python] if result.python else []))
