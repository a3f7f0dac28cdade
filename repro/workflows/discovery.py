"""Turns scripts and folders into cases, and says which of them may not skip."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from repro.errors import ReproError
from repro.machine.cpu import available_memory, read_cpu
from repro.machine.gpus import read_gpus
from repro.model import Case, Command, Description, Limits, Outcome, Result, Script, is_check
from repro.model.header import FullSize, Header, ReproTable, Variant, read_header
from repro.secrets import learn, scrubbed

_PACKAGE = Path(__file__).parents[1]


def bundled_cases() -> Path:
    """In a wheel they lie inside the package; in a checkout, beside it."""
    return _PACKAGE / "cases" if (_PACKAGE / "cases").is_dir() else _PACKAGE.parent / "cases"


def command_case(command: str) -> Case:
    if not isinstance(command, str):
        raise ReproError("give the command as one string, as you would type it into a shell")
    if not command.strip():
        raise ReproError("the command is empty")
    learn(os.environ, [command])
    return Case(scrubbed(command), Command(command))


def find_cases(paths: Sequence[str], args: Sequence[str] = (), *, full_size: bool = False) -> list[Case]:
    """The cases of scripts, variants (`script.py[name]`) and folders; by default the bundled ones."""
    cases: dict[str, Case] = {}
    for path in paths or [str(bundled_cases())]:
        for case in _cases_at(path, args, full_size):
            cases.setdefault(case.name, case)
    return list(cases.values())


def _cases_at(path: str, args: Sequence[str], full_size: bool) -> list[Case]:
    if os.path.isdir(path):
        scripts = sorted(file for file in Path(path).glob("*.py") if _is_script(file))
        if not scripts:
            raise ReproError(f"{path} holds no Python scripts")
        return [case for script in scripts for case in _cases_at(str(script), args, full_size)]
    script, bracket, variant = path.removesuffix("]").rpartition("[")
    if os.path.exists(path) or not bracket:
        return script_cases(path, read_header(Path(path)), args, full_size=full_size)
    if copy := re.search(r"\](@\d+)$", variant):
        raise ReproError(
            f"{copy[1]} is the copy of a variant for a further device; leave it out to run on every device"
        )
    cases = _cases_at(script, args, full_size)
    chosen = [case for case in cases if case.description.variant == variant]
    if not chosen:
        names = ", ".join(case.description.variant for case in cases if case.description.variant) or "none"
        raise ReproError(f"{script} has no variant {variant!r}; it has {names}")
    return chosen


def _is_script(file: Path) -> bool:
    return not file.name.startswith(("_", ".")) and file.name not in ("conftest.py", "setup.py")


def case_name(script: str) -> str:
    """The path from the working folder; a bundled case has one name wherever it is installed."""
    path = Path(os.path.abspath(script))
    name = f"cases/{path.name}" if path.parent == bundled_cases() else os.path.relpath(path)
    return str(path) if name.startswith("../") else name


def script_cases(
    script: str, header: Header | None, args: Sequence[str] = (), *, full_size: bool = False
) -> list[Case]:
    header = header or Header()
    table = header.tool.repro or ReproTable()
    size = table.full_size
    base = case_name(script)
    learn(os.environ, args)
    suffix = f" {shlex.join(scrubbed(Script(script, args=tuple(args))).args)}" if args else ""
    # A control at another size would control nothing.
    as_reported = {name for v in table.variants if v.reported for name in (v.name, v.control)} or {""}
    affordable = size is not None and can_run_full_size(size)
    cases = []
    for variant in table.variants or (Variant("", reported=True),):
        full = size if full_size or (affordable and variant.name in as_reported) else None
        workload = Script(
            script,
            args=(*variant.args, *(full.args if full else ()), *args),
            env={name: str(value) for name, value in variant.env.items()},
            dependencies=header.dependencies + variant.dependencies,
            requires_python=header.requires_python,
        )
        limits = Limits(
            timeout=(full.timeout if full else None) or variant.timeout or table.timeout, stall=table.stall
        )
        description = Description(
            variant=variant.name or None,
            given_args=tuple(args),
            device=variant.device,
            needs_gpu=table.needs_gpu if variant.device is None else variant.device != "cpu",
            marks=variant.marks,
            report=table.report,
            reported_outcome=table.reported_outcome if variant.reported else None,
            reported_versions=table.reported_versions,
            control=f"{base}[{variant.control}]{suffix}" if variant.control else None,
            full_size=full is not None,
            reduced=size is not None and full is None,
        )
        name = f"{base}[{variant.name}]" if variant.name else base
        cases.append(Case(name + suffix, workload, limits, description))
    return cases


def can_run_full_size(size: FullSize) -> bool:
    cpu = read_cpu()
    return (
        cpu.cores >= size.cores
        and set(cpu.flags).issuperset(size.cpu_flags)
        and (size.gpu is None or any(size.gpu in ("any", gpu.vendor) for gpu in read_gpus()))
        and available_memory() >= size.memory_gb * 2**30
    )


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
