"""Shrinks a script whose failure has been seen: measure it confined, search, and confirm."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import libcst as cst

from repro.errors import NothingToStudy, ReproError
from repro.model import Case, Outcome, Result
from repro.secrets import scrubbed, scrubbed_source
from repro.workflows.belief import passes_needed
from repro.workflows.failure import STEADY_FAILURES, BySignature, wandering
from repro.workflows.reduce.best_so_far import BestSoFar
from repro.workflows.reduce.check import Check
from repro.workflows.reduce.edit import Hints
from repro.workflows.reduce.instrumentation import note_failure
from repro.workflows.reduce.program import Program
from repro.workflows.reduce.sandbox import Sandbox, real_paths
from repro.workflows.reduce.search import Search
from repro.workflows.sampling import hit_limit, measure

CONFIRMATIONS = 3
LOST_BY_LUCK = 0.12
"""The chance of giving up on a candidate that fails as often as the original."""


class FailsOtherwise(ReproError):
    """Under confinement, or beside another copy of itself."""


class Reducer:
    def __init__(
        self,
        pool: Executor,
        sandboxes: Sequence[Sandbox],
        case: Case,
        original: Program,
        best: BestSoFar,
        runs: int | None,
    ) -> None:
        self.pool, self.sandboxes, self.case, self.original = pool, sandboxes, case, original
        self.best, self.runs, self.sample = best, runs, best.answer.sample
        self.failure = BySignature(self.sample.failures[:1], no_weaker=True)
        self._looked_again = False

    def run(self, *, fork: bool) -> bool:
        """True if no edit is left to try, false if time ran out."""
        first, hints = self.sample.failures[0], Hints()
        self.best.step("checking that it fails with its writes confined")
        forks = fork and self._fails_forked()
        self._measure(2 * CONFIRMATIONS if fork and len(self.sample.failures) == 1 else CONFIRMATIONS)
        self._remove_secrets()
        note_failure(self.original, first, real_paths(self.case)[0].name, hints)
        if self.sample.rate.steady:
            quick = Check(self.failure, self.case.limits, forks, quick=True).tightened(first)
            # When a result is not confirmed, ask for more failures against luck; then drop the shortcuts.
            for check in (quick, replace(quick, wanted=CONFIRMATIONS)):
                finished = self._search(check, hints)
                if self._confirm():
                    return finished
            self._measure(3 * CONFIRMATIONS)
        finished = self._search(self._careful(), hints)
        self._confirm()
        return finished

    def _remove_secrets(self) -> None:
        """Unless the failure needs them. The search then removes those that it can."""
        clean = Program(cst.parse_module(scrubbed_source(self.original.source)))
        if clean.source != self.original.source and self._check(clean):
            self.original = clean

    def _everywhere(self, *, fork: bool) -> list[Result]:
        source, limits = self.original.source, self.case.limits
        results = list(self.pool.map(lambda box: box.run(source, limits, fork=fork), self.sandboxes))
        if any(map(self.failure.may_wander_to, results)) and not self._looked_again:
            # One other place, and always the same, would be the confinement's doing.
            self._looked_again, fresh = True, [] if fork else list(results)
            while len(fresh) < STEADY_FAILURES and not wandering(fresh):
                fresh += self._everywhere(fork=False)
            self.failure.add_examples(fresh if wandering(fresh) else ())
        return results

    def _fails_forked(self) -> bool:
        """Each server has seeds and a heap of its own, so its first child counts as one more run."""
        results = self._everywhere(fork=True)
        same = list(filter(self.failure.shows, results))
        if same == results:
            self.sample.failures += results
            self.sample.runs += len(results)
        return any(result.mode == "fork" for result in same)

    def _measure(self, wanted: int) -> None:
        def fresh_runs() -> Iterator[Result]:
            errors = 0
            while True:
                for result in self._everywhere(fork=False):
                    errors += not (result.outcome is Outcome.PASS or result.outcome.crashed or shows(result))
                    if errors == 2 and len(sample.failures) == 1 and not shows(result):
                        raise FailsOtherwise(
                            f"{self.case.name} no longer fails in the same way when it may write only to a "
                            f"scratch folder: {result.outcome}, {result.reason}. Have it write to relative "
                            "paths or through tempfile, and reduce it again"
                        )
                    yield result

        sample, shows, results = self.sample, self.failure.shows, fresh_runs()
        try:
            measure(sample, results, shows, wanted, self.runs)
            measure(sample, results, shows, wanted if sample.rate.steady else 2 * CONFIRMATIONS, self.runs)
        except NothingToStudy as rare:
            if len(sample.failures) > 1:
                raise
            raise NothingToStudy(
                f"{rare}. Its one failure was the run without confinement: it may also need to write "
                "outside the scratch folder"
            ) from None

    def _careful(self) -> Check:
        """Children of one fork server share their seeds and heap, so a rate needs fresh interpreters."""
        rate = self.sample.rate
        wanted = 1 if hit_limit(self.sample.failures[0]) and rate.steady else CONFIRMATIONS
        return Check(self.failure, self.case.limits, False, wanted, passes_needed(rate, LOST_BY_LUCK))

    def _search(self, check: Check, hints: Hints) -> bool:
        best, step = self.best, "reducing" if check.fork else "reducing in fresh interpreters"

        def on_tried(better: Program | None) -> None:
            best.answer.tried += 1
            if better:
                best.answer.confirmed = None
                best.versions.append(better)
            best.step(step)

        if time.monotonic() >= best.deadline:
            return False
        best.step(step)
        public = "\n".join([self.original.source, *scrubbed(self.case.workload).args])
        first = self.sample.failures[0]
        start = [self.original, *best.versions][-1]
        return Search(
            self.pool, self.sandboxes, check, first, hints, public, best.deadline, on_tried, start
        ).run()

    def _confirm(self) -> bool:
        """If the last version does not fail in a fresh interpreter, goes back by halving to one that does."""
        answer, versions, first = self.best.answer, self.best.versions, self.sample.failures[0]
        self.best.step("confirming in a fresh interpreter")
        answer.confirmed = answer.confirmed or (self._check(versions[-1]) if versions else first)
        if answer.confirmed:
            return True
        self.best.step("going back to a version that fails in a fresh interpreter")
        good, bad, confirmed = -1, len(versions) - 1, first
        while bad - good > 1:
            middle = (good + bad) // 2
            if result := self._check(versions[middle]):
                good, confirmed = middle, result
            else:
                bad = middle
        del versions[good + 1 :]
        answer.confirmed = confirmed
        return False

    def _check(self, version: Program) -> Result | None:
        check = self._careful()
        boxes = self.sandboxes[: check.wanted]
        share = replace(check, wanted=math.ceil(check.wanted / len(boxes)))
        results = list(self.pool.map(partial(share, source=version.source), boxes))
        return results[0] if all(results) else None
