"""Runs cases, one at a time, through a supervisor."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from repro.engine.channel import Request
from repro.engine.controller.aids import Aids
from repro.engine.controller.connection import Connection
from repro.engine.controller.function import Forker, Function
from repro.engine.controller.inheritance import Inputs
from repro.engine.controller.lookahead import Lookahead, Upcoming
from repro.engine.controller.request import Fork, request_for
from repro.engine.controller.requirements import unmet_requirement, versions_under_test
from repro.engine.verdict.classify import classify
from repro.engine.verdict.endings import stopped
from repro.engine.verdict.known_issues import known_issues
from repro.engine.verdict.locating import Locate, is_worth_locating, together, with_aids
from repro.engine.verdict.observation import Observation, PythonUsed
from repro.engine.verdict.result import build_result, settle, unrun
from repro.errors import ReproError
from repro.machine.interpreters import probe
from repro.model import Case, Cause, Environment, Outcome, Result, Workload
from repro.model.imports import own_code
from repro.observer import OutputListener
from repro.secrets import remember, scrubbed, values_in


def _without_secrets(seen: Observation) -> Observation:
    """Before its words are cut or reworded, after which a secret could not be recognised."""
    remember(seen.secrets | values_in(seen.variables))
    for name in ("output", "stdout_tail", "stderr_tail", "ending"):
        setattr(seen, name, scrubbed(getattr(seen, name)))
    for death in filter(None, (seen.death, *seen.child_deaths)):
        death.last_words = scrubbed(death.last_words)
    return seen


class Engine:
    def __init__(self, results: str = "", on_stalled: Callable[[Result], None] = lambda _: None) -> None:
        self._results, self._on_stalled = results, on_stalled
        self.interrupted: Result | None = None
        """The case that Ctrl-C or SIGTERM cut short, with its backtraces."""
        self.last_environment: Environment | None = None
        """The one that the last command turned out to run in."""
        self._connection: Connection | None = None
        self._inputs = Inputs()
        self._lookahead = Lookahead(self._inputs, results)
        self._forker = Forker()
        self._aids = Aids()
        self._environments: dict[tuple[str, str], Environment] = {}

    def close(self) -> None:
        self._disconnect()
        self._aids.close()

    def _disconnect(self) -> None:
        self._lookahead.close()
        if self._connection:
            self._connection.close()
            self._connection = None

    def abort(self) -> None:
        """From another thread: makes the running case end as `incomplete`."""
        if connection := self._connection:
            connection.interrupt()

    def connection(self) -> Connection:
        if self._connection and self._connection.process.poll() is not None:
            self._disconnect()
        self._connection = self._connection or Connection(self._inputs, self._results)
        return self._connection

    def environment(self, python: str, workload: Workload) -> Environment:
        return self._probed(python, workload.variable("PYTHONPATH"))

    def has(self, recorded: Environment) -> bool:
        return recorded in self._environments.values() or recorded == self.environment(
            recorded.python, Workload()
        )

    def _probed(self, python: str, pythonpath: str) -> Environment:
        if (python, pythonpath) not in self._environments:
            self._environments[python, pythonpath] = probe(python, pythonpath).environment()
        return self._environments[python, pythonpath]

    def _environment_of(self, used: PythonUsed | None) -> Environment | None:
        """If we can still ask it."""
        with suppress(ReproError):
            return used and self._probed(used.path, used.pythonpath)
        return None

    def aids(self, case: Case, python: str) -> tuple[dict[str, str], str]:
        """Their variables, and why those lack the most of them, if they do."""
        return self._aids.variables(case.workload.variables(), python)

    def run(
        self,
        case: Case,
        python: str = sys.executable,
        *,
        fork: Fork = False,
        confirm: bool = True,
        body: Workload | Function | None = None,
        on_output: OutputListener | None = None,
        upcoming: Upcoming | None = None,
    ) -> Result:
        """`body` is started in place of a workload that cannot start by itself, such as a collected test."""
        self.interrupted = self.last_environment = None
        connection = self.connection()
        environment = self.environment(python, case.workload)
        python, versions = environment.python, versions_under_test(case.workload, environment)
        if unmet := unmet_requirement(case.workload, environment):
            skipped = unrun(case, Outcome.SKIP, Cause("skipped", message=unmet))
            return replace(skipped, python=python, versions=versions)

        aids, lacking = self.aids(case, python) if case.aided else ({}, "")

        def finish(seen: Observation) -> Result:
            verdict = classify(_without_secrets(seen))
            if isinstance(body, Function) and verdict.outcome.failed:
                seen.stdout_tail, seen.stderr_tail = scrubbed(body.read_output())
                seen.output = seen.stdout_tail + seen.stderr_tail
            ran: Environment | None = environment
            if seen.kind == "command":
                self.last_environment = self._environment_of(next(iter(seen.pythons), None))
                ran = (
                    self._environment_of(verdict.culprit.python if verdict.culprit else None)
                    or self.last_environment
                )
            result = build_result(case, seen, verdict, versions_under_test(case.workload, ran) if ran else {})
            if result.outcome.failed:
                result.evidence.known_issues = known_issues(result, cache(partial(own_code, case.workload)))
            result.warnings += filter(None, [lacking])
            return replace(result, python=ran.python if ran else "")

        def stalled(seen: Observation) -> None:
            self._on_stalled(scrubbed(build_result(case, _without_secrets(seen), stopped(seen), versions)))

        supervise = partial(self._supervise, finish=finish, on_stalled=stalled)
        if isinstance(body, Function):
            return supervise(self._forker.fork(body, case.limits, connection))
        # The children of a fork server would share what they read.
        fork = not self._inputs.claim(case.workload) and fork
        request = request_for(body or case.workload, case.limits, python, fork=fork)
        request = replace(request, env=request.env | aids, wants_mailbox=request.wants_mailbox or case.aided)
        on_exiting = upcoming and partial(self._lookahead.start_next, request, upcoming)
        result = supervise(replace(request, echo=bool(on_output)), on_output=on_output, on_exiting=on_exiting)
        if result.mode == "fresh" or not result.outcome.failed or not confirm:
            return result
        try:
            return settle(result, supervise(replace(request, preload=None)))
        except KeyboardInterrupt:
            self.interrupted = result
            raise

    def locate(self, case: Case, run: Callable[..., Result], when: Locate, **first_run: Any) -> Result:
        """Runs a case as it is, and then under the aids if that is wanted. `run` is a form of our own."""
        first = run(case, **first_run | ({"upcoming": None} if when == "always" else {}))
        wanted = when == "always" or (when == "failures" and is_worth_locating(first))
        harmed = first.unkillable or first.evidence.kernel_log.gpu_wedged
        if not wanted or harmed or first.outcome in (Outcome.SKIP, Outcome.INCOMPLETE):
            return first
        if on_output := first_run.get("on_output"):
            on_output(2, b"repro: running it again, under the aids\n")
        try:
            aided = run(with_aids(case, first), on_output=on_output)
        except KeyboardInterrupt:
            self.interrupted = first if first.outcome.failed else self.interrupted
            raise
        except ReproError as error:
            return replace(first, warnings=[*first.warnings, f"it could not be run a second time: {error}"])
        return together(first, replace(aided, spec=replace(case, aided=True)))

    def _supervise(
        self,
        request: Request,
        finish: Callable[[Observation], Result],
        on_stalled: Callable[[Observation], None],
        on_output: OutputListener | None = None,
        on_exiting: Callable[[], None] | None = None,
    ) -> Result:
        connection = self.connection()
        try:
            if running := self._lookahead.claim(request, connection):
                connection = self._connection = running
            else:
                connection.send(request)
            return finish(connection.receive(on_output, on_exiting, on_stalled))
        except BaseException as error:
            with suppress(KeyboardInterrupt):
                if isinstance(error, KeyboardInterrupt) and connection.busy:
                    connection.interrupt()
                    self.interrupted = finish(connection.receive())
            self._disconnect()
            raise
