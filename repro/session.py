"""The one path by which pytest, `run` and `nightly` run a case and store its result."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from repro.engine.controller.engine import Engine, Fork, Upcoming
from repro.environments.choice import Target
from repro.errors import ReproError
from repro.machine import checks
from repro.machine.gpu_locks import gpu_turn
from repro.model.case import Case
from repro.model.environment import Environment
from repro.model.header import read_source
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.store.harm import Suspicion
from repro.store.runs import Journal

WARM_CASES = 50


class Runner:
    def __init__(self, engine: Engine, journal: Journal, target: Target, fork: Fork = False) -> None:
        self.engine = engine
        self.journal = journal
        self.target = target
        self.fork = fork
        self.machine = journal.info.fingerprint
        self.shares_gpus_with: str | None = None
        """An id that the other workers of this run have too."""
        self._suspicion = Suspicion(journal.folder if journal.is_local else None)
        self._environments: dict[str, Environment] = {}
        self._torch_used = False

    def warm_up(self, cases: Sequence[Case]) -> None:
        if self.fork and not (self.target.builds or self.target.fetch_only):
            # A fault of a case is reported when its turn comes.
            with suppress(ReproError):
                self.engine.warm_up(map(self.target.prepare, cases[:WARM_CASES]))

    def run(self, case: Case, following: Case | None = None, left: int = 0) -> Result:
        """`following`, the first of `left` more, is sure to be next, so it may start as this one exits."""
        prepared, python = self.target.prepare(case)
        source = read_source(Path(case.cwd or "", case.script)) if case.script else None
        self._torch_used |= source is None or "torch" in source
        self._use(self.engine.environment(python, prepared))
        upcoming = self._upcoming(case, python, following, left)
        with gpu_turn(case, self.machine, self.shares_gpus_with) if self.shares_gpus_with else nullcontext():
            result = self.record(
                case, lambda: self.engine.run(prepared, python, fork=self.fork, upcoming=upcoming)
            )
        if result.outcome.failed and source:
            self.journal.keep_script(case.name, source)
        return result

    def _upcoming(self, case: Case, python: str, following: Case | None, left: int) -> Upcoming | None:
        if not (self.fork and following) or following.device not in (None, "cpu"):
            return None
        # An environment may take minutes to build, so only a case that shares this one's is looked at.
        if (following.dependencies, following.requires_python) != (case.dependencies, case.requires_python):
            return None
        with suppress(ReproError):
            prepared, its_python = self.target.prepare(following)
            if its_python == python:
                return Upcoming(prepared, left, lambda: self.journal.begin(prepared.name, spec=prepared))
        return None

    def record(self, case: Case, run: Callable[[], Result], *, sync: bool = True) -> Result:
        """Without `sync`, only a failure is forced to disk; the rest still outlives the harness."""
        self.journal.begin(case.name, spec=case, sync=sync)
        try:
            result = self._suspicion.review(run())
        except KeyboardInterrupt:
            if self.engine.interrupted:
                self.journal.end(self.engine.interrupted)
            raise
        return self.journal.end(result, sync=sync or result.outcome.failed)

    def check(self, case: Case, python: str) -> Result:
        """Runs one of the device queries, and stores what the drivers said of themselves."""

        def query() -> Result:
            result = checks.plainly(self.engine.run(case, python))
            if api := checks.queried_api(case.name):
                self.journal.add_drivers(api, checks.drivers_in(result.output))
            return result

        listener, self.engine.on_output = self.engine.on_output, None
        try:
            return self.record(case, query)
        finally:
            self.engine.on_output = listener

    def check_devices(self, results: Sequence[Result]) -> list[Result]:
        """Asks the drivers that were loaded, and whether torch reaches the GPUs that were not tested."""
        if not self._environments:
            return []
        environment = checks.environment_to_ask(list(self._environments.values()))
        untested = {gpu.vendor for gpu in checks.untested_gpus(self.machine, results)}
        reach = checks.torch_checks(self.machine, compute=False) if "torch" in environment.packages else {}
        reach = {vendor: case for vendor, case in reach.items() if vendor in untested}
        needed = {library.runtime for result in results for library in result.evidence.libraries}
        needed |= {api for vendor, api in checks.VENDOR_APIS.items() if vendor in reach}
        found = [
            self.check(case, environment.python)
            for api, case in checks.driver_checks(self.machine).items()
            if api in needed
        ]
        for vendor, case in reach.items():
            # Importing torch takes seconds. A run that did not use it makes do with the driver's word.
            if self._torch_used or not checks.driver_vouches(self.machine, vendor, self.journal.drivers):
                found.append(self.check(case, environment.python))
        return [result for result in found if result.outcome is not Outcome.PASS]

    def _use(self, environment: Environment) -> None:
        self._environments[environment.python] = environment
        self.journal.use(environment)
