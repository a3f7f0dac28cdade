"""One whole reduction: reproduce, confine, search, confirm."""

import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import libcst as cst

from repro.engine.controller.engine import Engine
from repro.errors import ReproError
from repro.model.case import Case
from repro.model.header import read_source
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.workflows.failure import derived_limits, first_limits, hit_limit
from repro.workflows.rate import NothingToStudy, Rate, first_failure, measure
from repro.workflows.reduce.edit import Hints
from repro.workflows.reduce.folder_copy import Plan, plan_mirror, remove
from repro.workflows.reduce.instrumentation import note_failure
from repro.workflows.reduce.judge import Judge, still_fails
from repro.workflows.reduce.program import Program
from repro.workflows.reduce.sandbox import Sandbox, gpu_nodes, real_paths, why_unguarded
from repro.workflows.reduce.search import Search, tightened

MOST_LINES, MOST_CHARACTERS = 5_000, 300_000
CONFIRMATIONS = 3
_CODING = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


@dataclass(frozen=True)
class Options:
    budget: float = 900
    fork: bool = True
    jobs: int | None = None
    runs: int | None = None


@dataclass
class State:
    """Where a reduction stands. It is complete at every moment, since Ctrl-C may come at any."""

    original: str
    best: str
    step: str = "reproducing the failure"
    first: Result | None = None
    rate: Rate | None = None
    tried: int = 0
    seconds: float = 0.0
    confirmed: Result | None = None
    """A failing run of `best` in a fresh interpreter."""
    ending: Literal["interrupted", "out of time", "done"] = "interrupted"
    confined: bool = True

    @property
    def shrank(self) -> bool:
        return self.best != self.original and self.best.split() != self.original.split()


class _Differs(ReproError):
    pass


class Reduction:
    def __init__(
        self, case: Case, python: str, options: Options, on_change: Callable[[State], None] = lambda _: None
    ) -> None:
        self._case, self._python, self._options, self._on_change = case, python, options, on_change
        self._script, self._cwd = real_paths(case)
        # Candidates and the result are written as UTF-8.
        source = _CODING.sub(r"\1utf-8", read_source(self._script))
        self._original = _parse(source, str(case.script))
        self.state = State(source, source, confined=why_unguarded(case) is None)
        self._versions: list[Program] = []

    def run(self, run_original: Callable[[Case], Result], leave_out: Path) -> None:
        """`run_original` runs the user's script in place. Candidates need not see `leave_out`."""
        self._started = time.monotonic()
        self._deadline = self._started + self._options.budget
        self._scratch = Path(tempfile.mkdtemp(prefix="repro-")).resolve()
        try:
            # Planned first, so that candidates start without the files that the original leaves behind.
            plan = plan_mirror([self._cwd, self._script.parent], [self._scratch, leave_out.resolve()])
            rate = first_failure(
                iter(partial(run_original, first_limits(self._case)), None), self._options.runs
            )
            self._first = self.state.first = rate.failures[0]
            if self._first.outcome is Outcome.TIMEOUT:
                raise NothingToStudy(
                    f"{self._case.name} was still making progress when its time ran out. Any slow script "
                    "would fail in that way, so there is nothing to keep; raise --timeout"
                )
            self._limits = derived_limits(self._case, self._first)
            jobs = self._options.jobs or self._usual_jobs()
            try:
                self._reduce(plan, jobs, Rate([self._first], rate.runs))
            except _Differs:
                if jobs == 1:
                    raise
                # Two copies may have fought over a port or over memory.
                self._reduce(plan, 1, rate)
        except RecursionError:
            raise _too_deep(self._case.name) from None
        finally:
            self.state.seconds = time.monotonic() - self._started
            remove(self._scratch)

    def _usual_jobs(self) -> int:
        runtimes = {library.runtime for library in self._first.evidence.libraries}
        on_gpu = gpu_nodes() and runtimes & {"CUDA", "Level Zero", "OpenCL"}
        return 1 if on_gpu else min(2, len(os.sched_getaffinity(0)))

    @contextmanager
    def _sandboxes(self, plan: Plan, jobs: int) -> Iterator[None]:
        with ThreadPoolExecutor(jobs) as self._pool, ExitStack() as engines:
            self._boxes = []
            for _ in range(jobs):
                folder = Path(tempfile.mkdtemp(prefix="", dir=self._scratch))
                engine = engines.enter_context(Engine())
                self._boxes.append(Sandbox(engine, folder, plan, self._case, self._python))
                engines.callback(self._boxes[-1].stop)
            yield

    def _reduce(self, plan: Plan, jobs: int, rate: Rate) -> None:
        with self._sandboxes(plan, jobs):
            self._step("checking that it fails with its writes confined")
            self.state.rate = rate
            fork = self._options.fork and self._fails_forked(rate)
            doubted = self._options.fork and len(rate.failures) == 1
            self._measure(rate, 2 * CONFIRMATIONS if doubted else CONFIRMATIONS)
            hints = Hints()
            note_failure(self._original, self._first, self._script.name, hints)
            quick = tightened(Judge(self._first, self._limits, fork, quick=True), self._first)
            # When a result is not confirmed, ask for more failures against luck; then drop the shortcuts.
            for judge in (quick, replace(quick, failures=CONFIRMATIONS)) if rate.steady else ():
                finished = self._search(judge, hints)
                if self._confirm(rate):
                    break
                self._go_back(rate)
            else:
                if rate.steady:
                    self._measure(rate, 3 * CONFIRMATIONS)
                finished = self._search(self._careful(rate), hints)
                if not self._confirm(rate):
                    self._go_back(rate)
            self.state.ending = "done" if finished else "out of time"

    def _everywhere(self, source: str, *, fork: bool) -> list[Result]:
        return list(self._pool.map(lambda box: box.run(source, self._limits, fork=fork), self._boxes))

    def _fails_forked(self, rate: Rate) -> bool:
        """Each server has seeds and a heap of its own, so its first child counts as one more run."""
        results = self._everywhere(self._original.source, fork=True)
        same = [result for result in results if still_fails(self._first, result)]
        if same == results:
            rate.failures += results
            rate.runs += len(results)
        return any(result.mode == "fork" for result in same)

    def _fresh_runs(self, source: str) -> Iterator[Result]:
        while True:
            yield from self._everywhere(source, fork=False)

    def _measure(self, rate: Rate, wanted: int) -> None:
        errors: list[Result] = []

        def counts(result: Result) -> bool:
            if still_fails(self._first, result):
                return True
            if result.outcome is not Outcome.PASS and not result.outcome.crashed:
                errors.append(result)
            if len(errors) == 2 and len(rate.failures) == 1:
                raise _Differs(
                    f"{self._case.name} no longer fails in the same way when it may write only to a scratch "
                    f"folder: {result.outcome}, {result.reason}. Have it write to relative paths or through "
                    "tempfile, and reduce it again"
                )
            return False

        results = self._fresh_runs(self._original.source)
        try:
            measure(rate, results, counts, wanted, self._options.runs)
            measure(rate, results, counts, wanted if rate.steady else 2 * CONFIRMATIONS, self._options.runs)
        except NothingToStudy as rare:
            if len(rate.failures) > 1:
                raise
            raise NothingToStudy(
                f"{rare}. Its one failure was the run without confinement: it may also need to write "
                "outside the scratch folder"
            ) from None

    def _careful(self, rate: Rate) -> Judge:
        """Children of one fork server share their seeds and heap, so a rate needs fresh interpreters."""
        failures = 1 if hit_limit(self._first) and rate.steady else CONFIRMATIONS
        return Judge(self._first, self._limits, False, failures, len(rate.failures) / rate.runs)

    def _search(self, judge: Judge, hints: Hints) -> bool:
        if time.monotonic() >= self._deadline:
            return False
        self._step("reducing" if judge.fork else "reducing in fresh interpreters")
        public = "\n".join([self.state.original, *self._case.args])
        search = Search(self._pool, self._boxes, judge, hints, public, self._deadline, self._tried)
        return search.run(self._versions[-1] if self._versions else self._original)

    def _confirm(self, rate: Rate) -> bool:
        if self.state.confirmed is None:
            self._step("confirming in a fresh interpreter")
            self.state.confirmed = self._check(self.state.best, rate) if self._versions else self._first
        return self.state.confirmed is not None

    def _check(self, source: str, rate: Rate) -> Result | None:
        judge = self._careful(rate)
        boxes = self._boxes[: judge.failures]
        share = replace(judge, failures=math.ceil(judge.failures / len(boxes)))
        results = list(self._pool.map(partial(share, source=source), boxes))
        return results[0] if all(results) else None

    def _go_back(self, rate: Rate) -> None:
        """Finds, by halving, the last version that fails in a fresh interpreter."""
        self._step("going back to a version that fails in a fresh interpreter")
        good, bad, confirmed = -1, len(self._versions) - 1, self._first
        while bad - good > 1:
            middle = (good + bad) // 2
            if result := self._check(self._versions[middle].source, rate):
                good, confirmed = middle, result
            else:
                bad = middle
        del self._versions[good + 1 :]
        self.state.best = self._versions[-1].source if self._versions else self.state.original
        self.state.confirmed = confirmed

    def _tried(self, better: Program | None) -> None:
        self.state.tried += 1
        if better:
            self._versions.append(better)
            self.state.best = better.source
            self.state.confirmed = None
        self._step(self.state.step)

    def _step(self, step: str) -> None:
        self.state.step, self.state.seconds = step, time.monotonic() - self._started
        self._on_change(self.state)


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
