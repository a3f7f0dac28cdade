"""One whole sweep: measure the failure, try each setting, and rule out luck."""

import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from typing_extensions import Unpack

from repro.disk import Place, Places
from repro.environments.choice import listed
from repro.errors import ReproError, check_range
from repro.machine.cpu import read_cpu
from repro.model import Case, Findings, Outcome, Result, Workaround
from repro.scratch import scratch_folder
from repro.session import Session
from repro.workflows.belief import Rate, passes_needed
from repro.workflows.failure import BySignature, Failure
from repro.workflows.options import Options, start_search
from repro.workflows.sampling import Sample, measure, reproduce
from repro.workflows.shell import shell_command
from repro.workflows.sweep.import_orders import keep_copy
from repro.workflows.sweep.settings import EMPTY, read_settings
from repro.workflows.sweep.trials import Trial, make_trials

BASELINE_FAILURES = 5
RISK = 0.01
"""The chance that a whole sweep reports any effect that is only luck."""
Effect = Literal["avoids", "changes", "none", "undecided"]


@dataclass
class Attempt:
    trial: Trial
    effect: Effect
    results: list[Result]
    control: Rate | None = None
    """Set when it is undecided because the failure has grown this rare without the setting too."""

    def command(self, python: str = "python") -> str:
        return shell_command(self.trial.case, python).replace(f"={shlex.quote(EMPTY)} ", '="$(mktemp -d)" ')


@dataclass
class Sweep:
    case: Case
    python: str
    sample: Sample
    """The runs with no setting changed."""
    attempts: list[Attempt] = field(default_factory=list)
    finished: bool = False

    def having(self, effect: Effect) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.effect == effect]

    @property
    def workarounds(self) -> list[Workaround]:
        return [Workaround(attempt.trial.name, attempt.command()) for attempt in self.having("avoids")]


def sweep(
    workload: Place | None = None,
    *,
    settings: Places = (),
    runs: int | None = None,
    **options: Unpack[Options],
) -> Sweep:
    """Reruns a failing case with one setting changed at a time. Raises NothingToStudy if it does not fail."""
    check_range(1, runs=runs)
    session, case = start_search(workload, options)
    known, say = read_settings([*map(Path, listed(settings))]), session.observer.step
    with session, scratch_folder() as copies:
        case, python = session.prepare(case)
        session.environment(case, python)
        journal = session.store_in()
        sample, case = reproduce(session, case, python, runs)
        say(f"measuring how often it fails: {sample.failures[0].signature}")
        unchanged = iter(partial(session.run, case, python), None)
        measure(sample, unchanged, lambda result: result.outcome.failed, BASELINE_FAILURES, runs)
        libraries = [library for result in sample.failures for library in result.evidence.libraries]
        trials = make_trials(known, case, libraries, read_cpu(), copies)
        answer = Sweep(case, python, sample)
        trier = _Trier(session, python, BySignature(sample.failures), RISK / max(len(trials), 1))
        try:
            for number, trial in enumerate(trials, 1):
                solved = {attempt.trial.setting.group for attempt in answer.having("avoids")} - {""}
                if trial.setting.group not in solved:
                    say(f"[{number}/{len(trials)}] {trial.name}")
                    attempt = trier.attempt(trial, sample.rate)
                    if (copy := trial.case.workload.script) and copy.is_relative_to(copies):
                        kept = trial.case.with_workload(path=keep_copy(copy, journal.folder))
                        attempt.trial = replace(trial, case=kept)
                    answer.attempts.append(attempt)
            answer.finished = True
        except (KeyboardInterrupt, ReproError):
            if answer.attempts:
                session.observer.so_far(answer)
            raise
        finally:
            for signature in {failure.signature for failure in sample.failures}:
                journal.add_findings(
                    Findings(case=case.name, signature=signature, workarounds=answer.workarounds)
                )
    return answer


@dataclass
class _Trier:
    session: Session
    python: str
    failure: Failure
    risk: float

    def attempt(self, trial: Trial, rate: Rate) -> Attempt:
        results: list[Result] = []
        if effect := self._refute(trial, results, rate):
            return Attempt(trial, effect, results)
        # A cache that has filled or a file that is now there can end a failure, or make it rare.
        now, patience = Sample(), passes_needed(rate, self.risk, wary=True)
        if not now.fill(self._runs(trial.control), self.failure.shows, BASELINE_FAILURES, patience):
            return Attempt(trial, "undecided", results, now.rate)
        effect = self._refute(trial, results, now.rate)
        changed = any(result.outcome.failed for result in results)
        return Attempt(trial, effect or ("changes" if changed else "avoids"), results)

    def _refute(self, trial: Trial, results: list[Result], rate: Rate) -> Effect | None:
        """Adds runs to `results` until luck is ruled out, or one settles the matter."""
        runs = self._runs(trial.case)
        while len(results) < passes_needed(rate, self.risk, wary=True):
            results.append(next(runs))
            if self.failure.shows(results[-1]):
                return "none"
            if results[-1].outcome in (Outcome.SKIP, Outcome.TIMEOUT):
                return "undecided"
        return None

    def _runs(self, case: Case) -> Iterator[Result]:
        emptied = [name for name, value in case.workload.env.items() if value == EMPTY]
        while True:
            with scratch_folder() as scratch:
                folders = {name: tempfile.mkdtemp(dir=scratch) for name in emptied}
                result = self.session.run(case.with_env(folders), self.python, store=False)
            yield result
