"""The cases that this machine must run: for them, a skip is a failure."""

from collections.abc import Sequence

from repro.errors import ReproError
from repro.model import Case, Outcome, Result, is_check


def is_required(case: Case, words: Sequence[str]) -> bool:
    """A word is `all`, a device, a mark, a variant, a script's name or a case's."""
    about, file = case.description, case.workload.script.name if case.workload.script else ""
    names = {"all", about.device, *about.marks, about.variant, file, file.removesuffix(".py"), case.name}
    return any(word.lower() == name.lower() for word in words for name in names if name)


def skipped_though_required(results: Sequence[Result], words: Sequence[str]) -> list[Result]:
    skipped = (result for result in results if result.outcome is Outcome.SKIP and not is_check(result.case))
    return [result for result in skipped if result.spec and is_required(result.spec, words)]


def split_words(values: Sequence[str]) -> list[str]:
    return [word.strip() for value in values for word in value.split(",") if word.strip()]


def check_required(cases: Sequence[Case], words: Sequence[str]) -> None:
    """A misspelt word would otherwise require nothing, and pass."""
    for word in words:
        if not any(is_required(case, [word]) for case in cases):
            raise ReproError(f"{word!r} is required, but no selected case has that device, mark or name")
