"""One whole sweep: measure the failure, try each setting, and rule out luck."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from repro.machine.cpu import read_cpu
from repro.model.case import Case
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.workflows.failure import derived_limits, first_limits, same_failure
from repro.workflows.rate import Rate, clean_runs_needed, first_failure, measure
from repro.workflows.sweep.settings import EMPTY, Setting
from repro.workflows.sweep.trials import Trial, make_trials

BASELINE_FAILURES = 5
RISK = 0.01
"""The chance that a whole sweep reports any effect that is only luck."""
Effect = Literal["avoids", "changes", "none", "undecided"]
Run = Callable[[Case], Result]


@dataclass
class Verdict:
    trial: Trial
    effect: Effect
    results: list[Result]
    why: str = ""
    """For an undecided one."""


@dataclass
class Sweep:
    """Its fields say where it stands, also after Ctrl-C."""

    case: Case
    settings: Sequence[Setting]
    runs: int | None = None
    on_step: Callable[[str], None] = lambda _: None
    rate: Rate = field(default_factory=Rate)
    trials: list[Trial] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    finished: bool = False

    def having(self, effect: Effect) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.effect == effect]

    def run(self, run_unchanged: Run, run_changed: Run, folder: Path) -> None:
        self._run = run_changed
        self.on_step("reproducing the failure")
        self.rate = first_failure(iter(partial(run_unchanged, first_limits(self.case)), None), self.runs)
        first = self.rate.failures[0]
        case = derived_limits(self.case, first)
        self.on_step(f"measuring how often it fails: {first.signature}")
        results = iter(partial(run_unchanged, case), None)
        measure(self.rate, results, lambda result: result.outcome.failed, BASELINE_FAILURES, self.runs)
        libraries = [library for result in self.rate.failures for library in result.evidence.libraries]
        self.trials = make_trials(self.settings, case, libraries, read_cpu(), folder)
        risk = RISK / max(len(self.trials), 1)
        for number, trial in enumerate(self.trials, 1):
            solved = {verdict.trial.setting.group for verdict in self.having("avoids")} - {""}
            if trial.setting.group not in solved:
                self.on_step(f"[{number}/{len(self.trials)}] {trial.name}")
                self.verdicts.append(self._try(trial, risk))
        self.finished = True

    def _try(self, trial: Trial, risk: float) -> Verdict:
        results: list[Result] = []
        needed = clean_runs_needed(self.rate, risk)
        if verdict := self._refute(trial, results, needed):
            return verdict
        # A cache that has filled or a file that is now there can end a failure, or make it rare.
        now = Rate()
        while len(now.failures) < BASELINE_FAILURES:
            if now.runs >= needed * (len(now.failures) + 1):
                state = f"rare ({now})" if now.failures else "gone"
                why = f"the failure is now {state} without this setting too"
                return Verdict(trial, "undecided", results, why)
            now.runs += 1
            now.failures += filter(self._is_known, [self._run_once(trial.control)])
        return self._refute(trial, results, clean_runs_needed(now, risk)) or Verdict(
            trial, "changes" if any(each.outcome.failed for each in results) else "avoids", results
        )

    def _refute(self, trial: Trial, results: list[Result], needed: int) -> Verdict | None:
        """Adds runs to `results` until there are `needed`, or one settles the matter."""
        while len(results) < needed:
            result = self._run_once(trial.case)
            results.append(result)
            if self._is_known(result):
                return Verdict(trial, "none", results)
            if result.outcome is Outcome.SKIP:
                return Verdict(trial, "undecided", results, f"it skips itself: {result.reason}")
            if result.outcome is Outcome.TIMEOUT:
                why = f"still making progress after {result.seconds:.0f} s; raise --timeout to see it end"
                return Verdict(trial, "undecided", results, why)
        return None

    def _is_known(self, result: Result) -> bool:
        return any(same_failure(failure, result) for failure in self.rate.failures)

    def _run_once(self, case: Case) -> Result:
        with tempfile.TemporaryDirectory(prefix="repro-", ignore_cleanup_errors=True) as scratch:
            empty = {
                name: tempfile.mkdtemp(dir=scratch) for name, value in case.env.items() if value == EMPTY
            }
            return self._run(replace(case, env={**case.env, **empty}))
