"""One whole reduction: reproduce the failure, set up the sandboxes, shrink, and keep the best on disk."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import libcst as cst
from msgspec.structs import replace
from typing_extensions import Unpack

from repro.disk import Place
from repro.errors import NothingToStudy, ReproError
from repro.model.case import Case
from repro.model.findings import Findings
from repro.model.header import read_source
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.session import Session
from repro.workflows.belief import Rate
from repro.workflows.failure import BySignature
from repro.workflows.limits import derived_limits, first_limits
from repro.workflows.options import Options, start_search
from repro.workflows.reduce.folder_copy import plan_copy, remove
from repro.workflows.reduce.output import OutputFile, destination
from repro.workflows.reduce.program import Program
from repro.workflows.reduce.reducer import FailsOtherwise, Reducer, Versions
from repro.workflows.reduce.sandbox import open_sandboxes, real_paths, usual_jobs, why_unguarded
from repro.workflows.sampling import Sample, first_failure

BUDGET = 900.0
MOST_LINES, MOST_CHARACTERS = 5_000, 300_000
_CODING = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


@dataclass
class Reduction:
    case: Case
    python: str
    output: Path
    original: str
    confined: bool
    smaller: str | None = None
    """The source that `output` holds; None if no smaller script fails in the same way."""
    signature: str | None = None
    rate: Rate | None = None
    """Of the original."""
    tried: int = 0
    seconds: float = 0.0
    confirmed: Result | None = None
    """A failing run of the smaller script in a fresh interpreter."""
    ending: Literal["interrupted", "out of time", "done"] = "interrupted"


def reduce(
    workload: Place,
    *,
    output: Place | None = None,
    budget: float = BUDGET,
    fork: bool = True,
    jobs: int | None = None,
    unconfined: bool = False,
    runs: int | None = None,
    **options: Unpack[Options],
) -> Reduction:
    """Shrinks a failing script and keeps its failure. Raises NothingToStudy if it does not fail."""
    session, case = start_search(workload, options)
    script, cwd = real_paths(case)
    path = destination(case.workload.script or script, Path(output) if output else None)
    if (exposed := why_unguarded(case)) and not unconfined:
        _ask(session, exposed)
    # Candidates and the result are written as UTF-8.
    source = _CODING.sub(r"\1utf-8", read_source(script))
    original, versions, file = _parse(source, case.name), Versions(), OutputFile(path)

    def save(step: str = "") -> None:
        best = versions.smaller[-1].source if versions.smaller else source
        answer.smaller = best if best.split() != source.split() else None
        answer.tried, answer.confirmed, answer.seconds = (
            versions.tried,
            versions.confirmed,
            time.monotonic() - started,
        )
        file.update(answer.smaller)
        if step:
            lines = f": {len(source.splitlines())} -> {len(best.splitlines())} lines, {answer.tried} tried"
            session.observer.step(f"[{answer.seconds:.0f} s] {step}{lines * bool(answer.tried)}")

    def shrink(jobs: int) -> bool:
        sample = Sample([first], seen.runs)
        failure, limits = BySignature([first], no_weaker=True), derived_limits(case.limits, first)
        with open_sandboxes(session, scratch, plan, case, python, jobs) as (pool, boxes):
            try:
                deadline = started + budget
                return Reducer(
                    pool, boxes, case, original, failure, sample, limits, runs, deadline, versions, save
                ).run(fork=fork)
            finally:
                answer.rate = sample.rate

    with session, ExitStack() as stack:
        case, python = session.prepare(case)
        session.environment(case, python)
        answer, started = Reduction(case, python, path, source, confined=exposed is None), time.monotonic()
        journal = session.store_in()
        scratch = Path(tempfile.mkdtemp(prefix="repro-")).resolve()
        stack.callback(remove, scratch)
        # Planned first, so that candidates start without the files that the original leaves behind.
        plan = plan_copy([cwd, script.parent], [scratch, journal.folder.parent.resolve()])
        seen = _reproduce(session, case, python, runs)
        first = seen.failures[0]
        answer.signature, jobs = first.signature, jobs or usual_jobs(first)
        with _keeping_the_best(session, answer, save):
            try:
                finished = shrink(jobs)
            except FailsOtherwise:
                if jobs == 1:
                    raise
                # Two copies may have fought over a port or over memory.
                finished = shrink(1)
        answer.ending = "done" if finished else "out of time"
        if answer.smaller:
            journal.add_findings(
                Findings(case=case.name, signature=first.signature, reduced_script=answer.smaller)
            )
    return answer


@contextmanager
def _keeping_the_best(session: Session, answer: Reduction, save: Callable[[], None]) -> Iterator[None]:
    try:
        try:
            yield
        except RecursionError:
            raise _too_deep(answer.case.name) from None
        finally:
            save()
    except NothingToStudy as nothing:
        kept = f". {answer.output} holds an attempt that could not be confirmed" if answer.smaller else ""
        raise NothingToStudy(f"{nothing}{kept}") from None
    except (KeyboardInterrupt, ReproError):
        if answer.smaller:
            session.observer.so_far(answer)
        raise


def _ask(session: Session, exposed: str) -> None:
    risk = (
        f"candidates cannot be kept from your files: {exposed}. "
        "With lines deleted, a script may overwrite or remove files that the original left alone"
    )
    if not session.observer.allows(risk):
        raise ReproError(f"{risk}. To accept that, give --unconfined")


def _reproduce(session: Session, case: Case, python: str, runs: int | None) -> Sample:
    sample = first_failure(
        iter(partial(session.run, replace(case, limits=first_limits(case.limits)), python), None), runs
    )
    if sample.failures[0].outcome is Outcome.TIMEOUT:
        raise NothingToStudy(
            f"{case.name} was still making progress when its time ran out. Any slow script "
            "would fail in that way, so there is nothing to keep; raise --timeout"
        )
    return sample


def _parse(source: str, name: str) -> Program:
    if source.count("\n") > MOST_LINES or len(source) > MOST_CHARACTERS:
        raise ReproError(
            f"{name} has over {MOST_LINES:,} lines or {MOST_CHARACTERS:,} characters; "
            "move what is not at fault into a module"
        )
    try:
        return Program(cst.parse_module(source))
    except RecursionError:
        raise _too_deep(name) from None
    except cst.ParserSyntaxError as error:
        raise ReproError(
            f"{name} is not valid Python near line {error.raw_line}, or uses syntax that libcst cannot read"
        ) from error


def _too_deep(name: str) -> ReproError:
    return ReproError(f"{name} is nested too deeply to take apart; split its longest expression")
