"""One whole reduction: reproduce the failure, set up the sandboxes, shrink, and keep the best on disk."""

import re
from contextlib import ExitStack
from pathlib import Path

import libcst as cst
from typing_extensions import Unpack

from repro.disk import Place
from repro.errors import NothingToStudy, ReproError, check_range
from repro.model import Findings, Outcome
from repro.model.header import read_source
from repro.scratch import scratch_folder
from repro.session import Session
from repro.workflows.options import Options, start_search
from repro.workflows.reduce.best_so_far import BestSoFar, Reduction, destination
from repro.workflows.reduce.folder_copy import plan_copy
from repro.workflows.reduce.program import Program
from repro.workflows.reduce.reducer import FailsOtherwise, Reducer
from repro.workflows.reduce.sandbox import memory_limit, open_sandboxes, real_paths, usual_jobs, why_unguarded
from repro.workflows.sampling import Sample, reproduce

BUDGET = 900.0
MOST_LINES, MOST_CHARACTERS = 5_000, 300_000
_CODING = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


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
    check_range(1, runs=runs)
    check_range(1, 64, jobs=jobs)
    check_range(0, budget=budget)
    session, case = start_search(workload, options)
    script, cwd = real_paths(case)
    path = destination(case.workload.script or script, Path(output) if output else None)
    if (exposed := why_unguarded(case)) and not unconfined:
        _ask(session, exposed)
    # Candidates and the result are written as UTF-8.
    source = _CODING.sub(r"\1utf-8", read_source(script))
    original = _parse(source, case.name)
    with session, ExitStack() as stack:
        case, python = session.prepare(case)
        session.environment(case, python)
        answer = Reduction(case, python, path, source, confined=exposed is None)
        best, journal = BestSoFar(answer, session.observer, budget), session.store_in()
        scratch = stack.enter_context(scratch_folder())
        # Planned first, so that candidates start without the files that the original leaves behind.
        plan = plan_copy([cwd, script.parent], [scratch, session.results.resolve()])
        seen, case = reproduce(session, case, python, runs)
        first = seen.failures[0]
        if first.outcome is Outcome.TIMEOUT:
            raise NothingToStudy(
                f"{case.name} was still making progress when its time ran out. Any slow script "
                "would fail in that way, so there is nothing to keep; raise --timeout"
            )
        if first.cause and first.cause.kind == "out_of_memory":
            raise NothingToStudy(
                f"{case.name} used up the machine's memory, and so would every candidate that fails like it. "
                "Reduce it under `ulimit -v`, where it fails sooner and harms nothing"
            )

        def shrink(jobs: int) -> None:
            answer.sample = Sample([first], seen.runs)
            capped = case.with_limits(memory=memory_limit(first, jobs))
            with open_sandboxes(session, scratch, plan, capped, python, jobs) as (pool, boxes):
                finished = Reducer(pool, boxes, case, original, best, runs).run(fork=fork)
            answer.ending = "done" if finished else "out of time"

        with best.kept():
            try:
                shrink(jobs := jobs or usual_jobs(first))
            except FailsOtherwise:
                if jobs == 1:
                    raise
                # Two copies may have fought over a port or over memory.
                shrink(1)
            except RecursionError:
                raise _too_deep(case.name) from None
        if answer.smaller:
            journal.add_findings(
                Findings(case=case.name, signature=first.signature, reduced_script=answer.smaller)
            )
    return answer


def _ask(session: Session, exposed: str) -> None:
    risk = (
        f"candidates cannot be kept from your files: {exposed}. "
        "With lines deleted, a script may overwrite or remove files that the original left alone"
    )
    if not session.observer.allows(risk):
        raise ReproError(f"{risk}. To accept that, give --unconfined")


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
