"""A run cut down to what a comparison needs. A baseline is one of these in a file."""

from statistics import median

from msgspec import Struct

from repro.model import Outcome, Result, by_case, most_telling
from repro.store.facts import Facts, facts_of
from repro.store.records import FORMAT_VERSION, Moment
from repro.store.runs import Run


class Tally(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All the runs of one case. If any failed, the outcome is that failure's."""

    outcome: Outcome
    signatures: tuple[str, ...] = ()
    symptoms: tuple[tuple[str, ...], ...] = ()
    """For each signature, those that all its runs had."""
    runs: int = 1
    """Skips are not counted."""
    failures: int = 0
    seconds: float = 0.0
    reduced: bool = False
    device: str = ""
    """Its name without its address, which differs between the jobs on a node."""

    @property
    def flaky(self) -> bool:
        return 0 < self.failures < self.runs

    @property
    def consistent(self) -> bool:
        return (
            0 <= self.failures <= self.runs
            and (self.outcome is Outcome.SKIP) == (self.runs == 0)
            and self.outcome.failed == bool(self.failures) == bool(self.signatures)
        )

    def __str__(self) -> str:
        return f"{self.outcome} in {self.failures} of {self.runs} runs" if self.flaky else str(self.outcome)


class Snapshot(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    signature_rules: int = 1
    run: str
    started: Moment
    machine: str = ""
    """Empty unless the user named it."""
    digest: str = ""
    """Of a nightly run's plan; empty for any other run."""
    facts: Facts
    cases: dict[str, Tally]


def failure_identity(result: Result) -> str:
    return result.signature or result.outcome.value


def tally(results: list[Result]) -> Tally:
    ran = [result for result in results if result.outcome is not Outcome.SKIP]
    if not ran:
        return Tally(outcome=Outcome.SKIP, runs=0)
    failed = [result for result in ran if result.outcome is not Outcome.PASS]
    shared: dict[str, set[str]] = {}
    # The aids stop at the first misuse, which would hide a new failure further on.
    unaided = [
        run for result in failed if result.located and (run := result.other_run) and run.outcome.failed
    ]
    for result in sorted([*failed, *unaided], key=failure_identity):
        shared.setdefault(failure_identity(result), set(result.symptoms)).intersection_update(result.symptoms)
    telling = most_telling(ran)
    return Tally(
        outcome=telling.outcome,
        signatures=tuple(shared),
        symptoms=tuple(tuple(sorted(each)) for each in shared.values()),
        runs=len(ran),
        failures=len(failed),
        seconds=round(telling.seconds if len(ran) == 1 else median(result.seconds for result in ran), 2),
        device=telling.device.partition(" at ")[0],
        reduced=bool(telling.spec and telling.spec.description.reduced),
    )


def run_facts(run: Run) -> Facts:
    return facts_of(run.info.fingerprint, run.environments, run.drivers)


def snapshot_of(run: Run) -> Snapshot:
    return Snapshot(
        signature_rules=run.info.signature_rules,
        run=run.folder.name,
        started=run.info.started,
        machine=run.info.identity.name,
        digest=run.info.plan.digest if run.info.plan else "",
        facts=run_facts(run),
        cases={case: tally(results) for case, results in by_case(run.results).items()},
    )
