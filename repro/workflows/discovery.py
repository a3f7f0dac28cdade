"""Turns files, folders, modules and command lines into cases, and says which of them may not skip."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from repro.errors import ReproError
from repro.machine.cpu import available_memory, read_cpu
from repro.machine.gpus import read_gpus
from repro.model import (
    Case,
    Command,
    Description,
    Limits,
    Module,
    Notebook,
    Outcome,
    PytestTest,
    Result,
    Script,
    Workload,
    is_check,
)
from repro.model.header import FullSize, Header, ReproTable, Variant, read_header
from repro.model.notebook import SUFFIX, read_cells
from repro.model.workload import AnyWorkload
from repro.secrets import learn, scrubbed
from repro.workflows.mistakes import as_command, module_name, require_script
from repro.workflows.test_files import TEST_FILE, holds_tests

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


def module_case(name: str, args: Sequence[str]) -> Case:
    if name.endswith(".py") or not all(re.fullmatch(r"[\w-]+", part) for part in name.split(".")):
        example = module_name(name) if os.path.isfile(name) else "package.module"
        raise ReproError(f"-m takes a module's name, such as {example}, and not {name!r}")
    return _case(f"-m {name}", Module(name, args=tuple(args)))


def _case(name: str, workload: AnyWorkload) -> Case:
    return Case(name + _suffix(workload.args), workload, description=Description(given_args=workload.args))


def _suffix(args: Sequence[str]) -> str:
    learn(os.environ, args)
    return f" {shlex.join(scrubbed(Workload(args=tuple(args))).args)}" if args else ""


def find_cases(paths: Sequence[str], args: Sequence[str] = (), *, full_size: bool = False) -> list[Case]:
    """The cases of files, variants (`script.py[name]`), tests and folders; by default the bundled ones."""
    if args and not paths:
        advice = (
            "name it before --"
            if args[0].endswith((".py", SUFFIX)) or args[0][:1] == "-"
            else as_command(args)
        )
        raise ReproError(
            f"what follows -- are the arguments of a script; to run {shlex.join(args)}, {advice}"
        )
    cases: dict[str, Case] = {}
    for path in paths or [str(bundled_cases())]:
        for case in _cases_at(path, args, full_size, [*paths, *args]):
            cases.setdefault(case.name, case)
    return list(cases.values())


def _cases_of_file(path: str, args: Sequence[str], full_size: bool, typed: Sequence[str]) -> list[Case]:
    if path.endswith(SUFFIX):
        read_cells(Path(path))
        if args:
            raise ReproError("a notebook takes no arguments; give it variables with --env NAME=VALUE")
        return [_case(case_name(path), Notebook(path))]
    is_python = path.endswith(".py") and os.path.isfile(path)
    header = read_header(Path(path)) if is_python else None
    if is_python and not (header and header.tool.repro) and holds_tests(Path(path)):
        return [_case(case_name(path), PytestTest(path, args=tuple(args)))]
    require_script(path, typed)
    return script_cases(path, header if is_python else read_header(Path(path)), args, full_size=full_size)


def _test_case(path: str, node: str, args: Sequence[str]) -> Case:
    if not os.path.isfile(path):
        raise ReproError(f"cannot read {path}: No such file or directory")
    if path.endswith(".py") and (header := read_header(Path(path))) and header.tool.repro:
        variant = "".join(node.partition("[")[1:])
        raise ReproError(f"{path} is a case, and holds no tests; give {shlex.quote(path + variant)}")
    return _case(f"{case_name(path)}::{node}".removesuffix("::"), PytestTest(path, node, args=tuple(args)))


def _cases_at(path: str, args: Sequence[str], full_size: bool, typed: Sequence[str]) -> list[Case]:
    if os.path.isdir(path):
        if os.path.isfile(main := os.path.join(path, "__main__.py")):
            raise ReproError(f"{path} is a package; from the folder above it, give -m {module_name(main)}")
        scripts = _scripts_in(Path(path))
        if not scripts:
            raise ReproError(f"{path} holds no Python scripts; name its notebooks or subfolders one by one")
        return [case for script in scripts for case in _cases_of_file(str(script), args, full_size, typed)]
    file, is_test, node = path.partition("::")
    if is_test and not os.path.exists(path):
        return [_test_case(file, node, args)]
    script, bracket, variant = path.removesuffix("]").rpartition("[")
    if os.path.exists(path) or not bracket:
        return _cases_of_file(path, args, full_size, typed)
    if copy := re.search(r"\](@\d+)$", variant):
        raise ReproError(
            f"{copy[1]} is the copy of a variant for a further device; leave it out to run on every device"
        )
    cases = _cases_at(script, args, full_size, [script])
    chosen = [case for case in cases if case.description.variant == variant]
    if not chosen:
        names = ", ".join(case.description.variant for case in cases if case.description.variant) or "none"
        raise ReproError(f"{script} has no variant {variant!r}; it has {names}")
    return chosen


def _scripts_in(folder: Path) -> list[Path]:
    """A folder of tests stands for its test files at any depth too."""
    scripts = sorted(file for file in folder.glob("*.py") if _is_script(file))
    if folder.resolve().name not in ("test", "tests") and not any(
        TEST_FILE.fullmatch(each.name) for each in scripts
    ):
        return scripts
    tests, skipped = [], re.compile(r"[._].*|build|dist|node_modules|results|.*-packages")
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(each for each in folders if not skipped.fullmatch(each))
        files = (Path(place, name) for name in sorted(names) if TEST_FILE.fullmatch(name))
        tests += [file for file in files if Path(place) != folder and holds_tests(file)]
    return scripts + tests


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
    base, suffix = case_name(script), _suffix(args)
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
