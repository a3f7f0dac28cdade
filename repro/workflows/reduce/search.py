"""The search itself: keeps every sandbox busy with the most promising edits."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass

import libcst as cst

from repro.model import Limits, Outcome, Result
from repro.workflows.reduce.batches import Batcher, changes_of
from repro.workflows.reduce.check import Check
from repro.workflows.reduce.edit import Context, Edit, Hints
from repro.workflows.reduce.instrumentation import NOTES, Instrumented
from repro.workflows.reduce.passes import propose
from repro.workflows.reduce.program import Program
from repro.workflows.reduce.sandbox import Sandbox

SLOWDOWN, SLACK_SECONDS = 3, 1.5
_QUICK_EXIT = '__import__("atexit").register(__import__("os")._exit, 0)'


@dataclass
class _Running:
    sandbox: Sandbox
    batch: Sequence[Edit]
    base: Program
    candidate: Program


@dataclass
class Search:
    pool: Executor
    sandboxes: Sequence[Sandbox]
    check: Check
    first: Result
    hints: Hints
    public: str
    """The user's own text, from which a candidate may take strings."""
    deadline: float
    on_tried: Callable[[Program | None], None]
    """Called after each candidate, with it if it is the new best."""
    _best: Program

    def __post_init__(self) -> None:
        self._context = Context(self._best, self.hints)
        self._batcher = Batcher()
        self._jobs: dict[Future[Result | None], _Running] = {}
        self._lost: set[str] = set()
        self._watched_at = self._fastest = float("inf")
        self._roomy = self.check.limits

    def run(self) -> bool:
        """True if no edit is left to try, false if time ran out."""
        self._start(self._without_comments(self._best))
        while time.monotonic() < self.deadline:
            self._fill()
            if not self._jobs:
                if self._watched_at == self._best.weight(self._best.module):
                    return True
                # Shapes have shrunk since, so the values may be worth another try.
                self._watch(self.sandboxes[0])
                continue
            done, _ = wait(self._jobs, self.deadline - time.monotonic(), FIRST_COMPLETED)
            for future in done:
                self._finish(self._jobs.pop(future), future.result())
        for future in list(self._jobs):
            self._finish(self._jobs.pop(future), future.result())
        return False

    def _without_comments(self, program: Program) -> Program:
        plain = program.plain()
        if plain.source == program.source:
            return program
        result = self.pool.submit(self._in_time(), self.sandboxes[0], plain.source).result()
        self.on_tried(plain if result else None)
        self.check = self.check.tightened(result) if result else self.check
        return plain if result else program

    def _start(self, program: Program) -> None:
        self._best, self._context = program, Context(program, self.hints)
        self._batcher.start(program, propose(self._context))

    def _fill(self) -> None:
        busy = [job.sandbox for job in self._jobs.values()]
        for sandbox in (each for each in self.sandboxes if each not in busy):
            if self._best.weight(self._best.module) < self._watched_at / 2:
                self._watch(sandbox)
            if job := self._next_job(sandbox):
                # Other imports mean a new fork server, and its start takes time.
                check = self._in_time(self._roomy if any(edit.late for edit in job.batch) else None)
                self._jobs[self.pool.submit(check, sandbox, self._dressed(job.candidate))] = job

    def _dressed(self, candidate: Program) -> str:
        """A candidate that reaches its end has lost a crash that comes earlier, and need not exit slowly."""
        first = self.first
        early = first.phase != "exit" and (first.outcome.crashed or first.outcome is Outcome.HANG)
        return candidate.source_with(_QUICK_EXIT) if early and self.check.quick else candidate.source

    def _in_time(self, limits: Limits | None = None) -> Check:
        return self.check.ending_by(self.deadline, limits or self.check.limits)

    def _next_job(self, sandbox: Sandbox) -> _Running | None:
        best = self._best
        while batch := self._batcher.choose([job.batch for job in self._jobs.values()]):
            try:
                candidate = best.apply(changes_of(batch))
                smaller = candidate.weight(candidate.module) < best.weight(best.module)
                if smaller and candidate.source not in self._lost:
                    return _Running(sandbox, batch, best, candidate)
            except (cst.CSTValidationError, cst.CSTLogicError, TypeError):
                # libcst refuses a tree that would not be Python, such as a `try` with no handler.
                pass
            self._batcher.lost(batch, current=True)
        return None

    def _watch(self, sandbox: Sandbox) -> None:
        self._watched_at = self._best.weight(self._best.module)
        watch = Instrumented(self._context)
        run = self.pool.submit(sandbox.run, watch.source, self._in_time().limits, fork=self.check.fork)
        faithful = run.result().outcome is self.first.outcome
        notes = sandbox.temporary / NOTES
        said = notes.read_text("utf-8", "replace") if notes.is_file() else ""
        watch.read(said, self.hints, self.public, faithful=faithful)
        self._batcher.refresh(propose(self._context))

    def _finish(self, job: _Running, result: Result | None) -> None:
        current = job.base is self._best
        if result and self.check.quick:
            # A candidate can fail by luck in an endless loop, and each smaller one then takes longer to.
            self._fastest = min(self._fastest, result.seconds)
            result = result if result.seconds <= SLOWDOWN * self._fastest + SLACK_SECONDS else None
        if result is None:
            self._lost.add(job.candidate.source)
            self._batcher.lost(job.batch, current=current)
        elif not current:
            self._batcher.kept(job.batch)
        self.on_tried(job.candidate if result and current else None)
        if result and current:
            self.check = self.check.tightened(result)
            self._start(job.candidate)
