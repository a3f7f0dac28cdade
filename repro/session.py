"""The one way to run a case: in its environment, through the engine, with the GPU checks, into the store."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import islice, takewhile
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from repro.disk import Place
from repro.engine.controller.engine import Engine
from repro.engine.controller.function import Function
from repro.engine.controller.lookahead import Upcoming
from repro.engine.controller.request import Fork
from repro.engine.verdict.locating import Locate
from repro.engine.verdict.result import unrun
from repro.environments.cache.kernel_caches import kernel_caches_held
from repro.environments.cache.location import cache_budget, cache_folder
from repro.environments.choice import EnvironmentChoice
from repro.errors import NothingToStudy, ReproError
from repro.machine import checks, coverage
from repro.machine.gpu_locks import gpu_lock
from repro.machine.interpreters import require_python
from repro.machine.placement import Placer
from repro.model import Case, Cause, Command, Environment, Outcome, Result, Workload, is_check
from repro.model.imports import own_code
from repro.observer import Observer, OutputListener
from repro.scratch import remove_abandoned
from repro.secrets import learn, scrubbed
from repro.store.harm import HarmLog
from repro.store.journal import Journal, create_run, results_folder
from repro.store.records import RunInfo

if TYPE_CHECKING:
    from repro.environments.provisioner import Provisioner


def _learn_secrets(workload: Workload, source: str | None) -> None:
    scripts = [own_code(workload)] if isinstance(workload, Command) else []
    learn(workload.variables(), [*workload.plain_words(""), *scripts], source or "")


def _announce(journal: Journal, case: Case) -> None:
    _learn_secrets(case.workload, case.workload.source())
    journal.begin(case)


class Session:
    def __init__(
        self,
        choice: EnvironmentChoice | None = None,
        observer: Observer | None = None,
        results: Place | None = None,
    ) -> None:
        remove_abandoned()
        self.results = results_folder(results)
        self.choice = choice or EnvironmentChoice()
        self.observer = observer or Observer()
        self.engine = Engine(os.path.abspath(self.results), self.observer.stalled)
        self.journal: Journal | None = None
        self.searching = False
        """A search builds on its runs, so it must stop at one that is in doubt."""
        self.locate: Locate = "never"
        self.shares_gpus_with: str | None = None
        """An id that the other workers of this run have too."""
        self._harm = HarmLog(None)
        self._placer = Placer(
            partial(self.run, python=sys.executable, store=False), cache_folder(self.choice.cache_dir)
        )
        self._compiled = False
        self._provisioners: dict[EnvironmentChoice, Provisioner] = {}

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(finished=kind is None or kind is NothingToStudy)

    def close(self, *, finished: bool) -> None:
        self.engine.close()
        if self._compiled:
            from repro.environments.cache.cache import Cache

            cache, budget = Cache(cache_folder(self.choice.cache_dir)), cache_budget(self.choice.cache_budget)
            cache.fit_kernels(budget, offline=self.choice.offline)
        self.release_environments()
        if self.journal:
            self.journal.close(finished=finished)

    def store_in(self, journal: Journal | None = None, info: RunInfo | None = None) -> Journal:
        """By default in a new run. The journal is closed with the session."""
        journal = self.journal = journal or Journal(create_run(self.results, info))
        self._harm = HarmLog(journal.folder if journal.is_local else None)
        return journal

    def beside(self) -> "Session":
        """For another thread. It stores nothing, but knows of harm to the machine as this one does."""
        other = Session(self.choice)
        other.searching, other._harm = self.searching, self._harm
        return other

    def provisioner(self, choice: EnvironmentChoice) -> "Provisioner":
        if choice not in self._provisioners:
            from repro.environments.provisioner import Provisioner

            self._provisioners[choice] = Provisioner(choice, self.observer.note)
        return self._provisioners[choice]

    def release_environments(self) -> None:
        for provisioner in self._provisioners.values():
            provisioner.release()

    def prepare(self, case: Case, choice: EnvironmentChoice | None = None) -> tuple[Case, str]:
        """The case as it must run in its environment, and that environment's interpreter."""
        choice = choice or self.choice
        if choice.builds:
            return self.provisioner(choice).prepare(case)
        if not choice.python:
            return case, sys.executable
        python = require_python(choice.python)
        return replace(case, workload=case.workload.activated(os.path.dirname(python), {})), python

    def fetch(self, cases: Sequence[Case]) -> None:
        self.choice.check_online()
        if not self.choice.builds:
            self.observer.note("there is nothing to fetch without --with, --with-report or --base")
        for case in cases:
            self.prepare(case)

    def environment(self, case: Case, python: str | None = None) -> Environment:
        case, python = (case, python) if python else self.prepare(case)
        return self.engine.environment(python, case.workload)

    def is_unchanged(self, recorded: Environment) -> bool:
        """A command may have run in an environment of its own choice."""
        with suppress(ReproError):
            return self.engine.has(recorded)
        return False

    def run(
        self,
        case: Case,
        python: str | None = None,
        *,
        fork: Fork = False,
        confirm: bool = True,
        store: bool = True,
        review: Callable[[Result], Result] = lambda result: result,
        body: Workload | Function | None = None,
        on_output: OutputListener | None = None,
        following: Iterable[Case] = (),
    ) -> Result:
        """With `python`, the case is prepared already. `review` sees the result before it is stored.

        `following` are the cases still to come, if the first of them is sure to be next.
        """
        asked = case
        case, python = (case, python) if python else self.prepare(case)
        later = self._sharing(asked, python, following)
        journal, source = self.journal if store else None, None if body else case.workload.source()
        if not isinstance(body, Function):
            _learn_secrets(case.workload, source)
        upcoming = Upcoming(later, partial(_announce, journal)) if journal else None
        # Which Python a command starts shows only as it runs.
        foreseen = not isinstance(case.workload, Command)
        # A forked test is over in milliseconds, so only its failure is forced to disk.
        sync = body is None
        with self._gpus(case), kernel_caches_held(case) as compiles:
            self._compiled |= compiles
            if journal and foreseen and not is_check(case.name):
                journal.use(self.environment(case, python))
            if journal:
                journal.begin(case, sync=sync)
            try:
                if case.aided and (lacking := self.engine.aids(case, python)[1]):
                    raise ReproError(lacking)
                run = partial(self.engine.run, python=python, confirm=confirm, body=body)
                when: Locate = "never" if body or is_check(case.name) else self.locate
                result = self.engine.locate(
                    case, run, when, fork=fork, on_output=on_output, upcoming=upcoming
                )
                strayed = None if foreseen else self._strayed(case, python, journal)
                if strayed and self.searching:
                    raise strayed
                result = self._harm.review(review(result))
                if result.suspect and self.searching:
                    raise ReproError(
                        f"{result.suspect}, so later failures prove nothing; reboot, and try again"
                    )
            except (KeyboardInterrupt, ReproError):
                self._cut_short(case, journal)
                raise
        if journal and result.outcome.failed and source:
            journal.keep_script(case.name, source)
        result = journal.end(result, sync=sync or result.outcome.failed) if journal else result
        if strayed:
            raise strayed
        return result

    def _strayed(self, case: Case, python: str, journal: Journal | None) -> ReproError | None:
        """Notes where a command ran, and objects if that is not the environment which was chosen for it."""
        asked, ran = self.environment(case, python), self.engine.last_environment
        if journal:
            journal.use(ran or asked)
        # `prepare` puts a chosen environment's programs first.
        programs = os.path.dirname(python)
        if ran is None or not (case.workload.env.get("PATH") or "").startswith(programs + os.pathsep):
            return None
        if (
            os.path.samefile(os.path.dirname(ran.python), programs)
            or replace(ran, python=asked.python) == asked
        ):
            return None
        return ReproError(
            f"the command ran {ran.python}, and not the Python that you asked for. Start its programs "
            "with `python -m NAME`, or install them there with --with NAME"
        )

    def _gpus(self, case: Case) -> AbstractContextManager[None]:
        if self.shares_gpus_with and self.journal:
            return gpu_lock(case, self.journal.info.fingerprint, self.shares_gpus_with)
        return nullcontext()

    def _cut_short(self, case: Case, journal: Journal | None) -> None:
        # A scheduler that ends us may have ended the case too.
        result = None if self.searching else self.engine.interrupted
        if journal:
            journal.end(result or unrun(case, Outcome.INCOMPLETE, Cause("interrupted")))
        if result:
            self.observer.interrupted(scrubbed(result))

    def run_each(self, cases: Sequence[Case], fork: Fork) -> list[Result]:
        on_output, results = self.observer.planned(cases), []
        for number, case in enumerate(cases, 1):
            self.observer.started(case)
            results.append(
                self.run(case, fork=fork, on_output=on_output, following=islice(cases, number, None))
            )
            self.observer.ended(results[-1])
        return results

    def _sharing(self, case: Case, python: str, following: Iterable[Case]) -> Iterator[Case]:
        """Prepared, while they need what this case does: another environment may take minutes to build."""
        needs = attrgetter("workload.dependencies", "workload.requires_python")
        for later in takewhile(lambda later: later != case and needs(later) == needs(case), following):
            prepared, its_python = self.prepare(later)
            if its_python != python:
                return
            yield prepared

    def place(self, cases: list[Case]) -> list[Case]:
        """With a copy of each device variant for each further device. It may query the drivers."""
        return self._placer.place(cases)

    def check(self, query: Case, python: str) -> Result:
        """Runs one of the device queries, and stores what the drivers said of themselves."""

        def review(result: Result) -> Result:
            if self.journal and (api := checks.queried_api(query.name)):
                self.journal.add_drivers(api, checks.drivers_of(result))
            return checks.plainly(result)

        return self.run(query, python, review=review)

    def check_devices(self, results: Sequence[Result]) -> list[Result]:
        """Asks the drivers that were loaded, and whether torch reaches the GPUs that were not tested."""
        if not (self.journal and self.journal.environments):
            return []
        environment = checks.environment_to_ask(list(self.journal.environments.values()))
        queries = coverage.needed_after(
            results, self.journal.info.fingerprint, environment, self.journal.drivers
        )
        found = [self.check(query, environment.python) for query in queries]
        return [result for result in found if result.outcome is not Outcome.PASS]
