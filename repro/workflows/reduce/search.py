"""The search itself: keeps every sandbox busy with the most promising edits."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, replace

import libcst as cst
import msgspec

from repro.model.case import Case
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.workflows.failure import derived_limits
from repro.workflows.reduce.batches import Planner, changes_of
from repro.workflows.reduce.edit import Context, Edit, Hints
from repro.workflows.reduce.instrumentation import NOTES, Watch
from repro.workflows.reduce.judge import Judge
from repro.workflows.reduce.passes import propose
from repro.workflows.reduce.program import Program
from repro.workflows.reduce.sandbox import Sandbox

SHORTEST_STALL, SHORTEST_TIMEOUT = 3.0, 5.0
"""For a candidate. Too short a limit only loses an edit, and an endless loop is a common candidate."""
SLOWDOWN, SLACK_SECONDS = 3, 1.5
_QUICK_EXIT = '__import__("atexit").register(__import__("os")._exit, 0)'


@dataclass
class _Job:
    sandbox: Sandbox
    batch: Sequence[Edit]
    base: Program
    candidate: Program


@dataclass
class Search:
    pool: Executor
    sandboxes: Sequence[Sandbox]
    judge: Judge
    hints: Hints
    public: str
    """The user's own text, from which a candidate may take strings."""
    deadline: float
    on_tried: Callable[[Program | None], None]
    """Called after each candidate, with it if it is the new best."""

    def run(self, program: Program) -> bool:
        """True if no edit is left to try, false if time ran out."""
        self._planner = Planner()
        self._jobs: dict[Future[Result | None], _Job] = {}
        self._lost: set[str] = set()
        self._watched_at = float("inf")
        self._fastest = float("inf")
        self._roomy = self.judge.limits
        self._start(self._without_comments(program))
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
        self.judge = tightened(self.judge, result) if result else self.judge
        return plain if result else program

    def _start(self, program: Program) -> None:
        self._best, self._context = program, Context(program, self.hints)
        self._planner.start(program, propose(self._context))

    def _fill(self) -> None:
        busy = [job.sandbox for job in self._jobs.values()]
        for sandbox in (each for each in self.sandboxes if each not in busy):
            if self._best.weight(self._best.module) < self._watched_at / 2:
                self._watch(sandbox)
            if job := self._next_job(sandbox):
                # Other imports mean a new fork server, and its start takes time.
                judge = self._in_time(self._roomy if any(edit.late for edit in job.batch) else None)
                self._jobs[self.pool.submit(judge, sandbox, self._dressed(job.candidate))] = job

    def _dressed(self, candidate: Program) -> str:
        """A candidate that reaches its end has lost a crash that comes earlier, and need not exit slowly."""
        first = self.judge.first
        early = first.phase != "exit" and (first.outcome.crashed or first.outcome is Outcome.HANG)
        return candidate.source_with(_QUICK_EXIT) if early and self.judge.quick else candidate.source

    def _in_time(self, limits: Case | None = None) -> Judge:
        """The judge, with no run allowed far past the end of the budget."""
        left = max(1.0, self.deadline - time.monotonic())
        limits = limits or self.judge.limits
        timeout = min(limits.timeout or left, left)
        return replace(
            self.judge, limits=msgspec.structs.replace(limits, timeout=timeout), until=self.deadline
        )

    def _next_job(self, sandbox: Sandbox) -> _Job | None:
        best = self._best
        while batch := self._planner.choose([job.batch for job in self._jobs.values()]):
            try:
                candidate = best.apply(changes_of(batch))
                smaller = candidate.weight(candidate.module) < best.weight(best.module)
                if smaller and candidate.source not in self._lost:
                    return _Job(sandbox, batch, best, candidate)
            except (cst.CSTValidationError, cst.CSTLogicError, TypeError):
                # libcst refuses a tree that would not be Python, such as a `try` with no handler.
                pass
            self._planner.lost(batch, current=True)
        return None

    def _watch(self, sandbox: Sandbox) -> None:
        self._watched_at = self._best.weight(self._best.module)
        watch = Watch(self._context)
        run = self.pool.submit(sandbox.run, watch.source, self._in_time().limits, fork=self.judge.fork)
        faithful = run.result().outcome is self.judge.first.outcome
        notes = sandbox.temporary / NOTES
        watch.read(
            notes.read_text("utf-8", "replace") if notes.is_file() else "",
            self.hints,
            self.public,
            faithful=faithful,
        )
        self._planner.refresh(propose(self._context))

    def _finish(self, job: _Job, result: Result | None) -> None:
        current = job.base is self._best
        if result and self.judge.quick:
            # A candidate can fail by luck in an endless loop, and each smaller one then takes longer to.
            self._fastest = min(self._fastest, result.seconds)
            result = result if result.seconds <= SLOWDOWN * self._fastest + SLACK_SECONDS else None
        if result is None:
            self._lost.add(job.candidate.source)
            self._planner.lost(job.batch, current=current)
        elif not current:
            self._planner.kept(job.batch)
        self.on_tried(job.candidate if result and current else None)
        if result and current:
            self.judge = tightened(self.judge, result)
            self._start(job.candidate)


def tightened(judge: Judge, latest: Result) -> Judge:
    """The limits follow the script down as it gets quicker."""
    if not judge.quick:
        return judge
    old = judge.limits
    free = msgspec.structs.replace(old, timeout=None, stall=None)
    new = derived_limits(free, latest, stall=SHORTEST_STALL, timeout=SHORTEST_TIMEOUT)
    timeout, stall = (
        min(filter(None, pair)) for pair in ((old.timeout, new.timeout), (old.stall, new.stall))
    )
    return replace(judge, limits=msgspec.structs.replace(old, timeout=timeout, stall=stall))
