"""Runs cases, one at a time. Everything above the engine runs cases through it."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from repro.engine.channel import Request, WarmUp
from repro.engine.controller.connection import Link, OutputListener
from repro.engine.controller.lookahead import Lookahead, series_of
from repro.engine.controller.requirements import probe, unmet_requirement, versions_under_test
from repro.engine.verdict.classify import classify
from repro.engine.verdict.observation import Observation
from repro.engine.verdict.result import build_result
from repro.errors import ReproError
from repro.model.case import Case
from repro.model.environment import Environment
from repro.model.header import read_source
from repro.model.outcome import Outcome
from repro.model.result import Result

Fork = bool | Literal["auto"]
"""`auto` forks only where there is an import to save."""
WARM_SERVERS = 5
# In a command's place: after a separator, assignments and wrappers.
_RUNS_A_DEBUGGER = re.compile(
    r"(^|[;&|(\n])\s*((\w+=\S*|exec|env|time|nice|timeout \S+)\s+)*(\S*/)?"
    r"(gdb|lldb|cuda-gdb|gdb-oneapi|strace|ltrace|rr|py-spy|pystack|sudo)\s"
)


class Upcoming(NamedTuple):
    case: Case
    left: int
    """Cases still to run, this one included."""
    announce: Callable[[], None]
    """Called just before the case is started early."""


def settle(forked: Result, fresh: Result) -> Result:
    """The fresh run decides, except that a crash is never dropped."""
    if forked.outcome is fresh.outcome or forked.signature == fresh.signature:
        return fresh
    kept, other = (forked, fresh) if forked.outcome.crashed and not fresh.outcome.crashed else (fresh, forked)
    warning = f"the runs disagree: {forked.outcome} when forked, {fresh.outcome} in a fresh interpreter"
    return replace(kept, other_run=other, warnings=[*kept.warnings, warning])


def may_trace(env: dict[str, str], command: str = "") -> bool:
    """A process has only one tracer. Debuggers and LeakSanitizer need to be it, and sudo refuses any."""
    sanitized = any(name in env.get("LD_PRELOAD", "") for name in ("asan", "lsan"))
    return env.get("REPRO_PTRACE") != "0" and not sanitized and not _RUNS_A_DEBUGGER.search(command)


def needs_self_report(*paths: str) -> bool:
    """pystack cannot read the frames of a file whose path is not ASCII."""
    return not all((path + os.path.realpath(path)).isascii() for path in paths)


class Engine:
    def __init__(self, on_output: OutputListener | None = None) -> None:
        self.on_output = on_output
        self.interrupted: Result | None = None
        """The case that Ctrl-C or SIGTERM cut short, with its backtraces."""
        self._link: Link | None = None
        self._lookahead = Lookahead()
        self._environments: dict[tuple[str, str | None], Environment] = {}

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lookahead.close()
        if self._link:
            self._link.close()
            self._link = None

    def abort(self) -> None:
        """From another thread: makes the running case end as `incomplete`."""
        if link := self._link:
            link.interrupt()

    def link(self) -> Link:
        if self._link and self._link.process.poll() is not None:
            self.close()
        self._link = self._link or Link()
        return self._link

    def environment(self, python: str = sys.executable, case: Case | None = None) -> Environment:
        path = _variables(case).get("PYTHONPATH") if case else os.environ.get("PYTHONPATH")
        if (python, path) not in self._environments:
            self._environments[python, path] = probe(python, os.environ | {"PYTHONPATH": path or ""})
        return self._environments[python, path]

    def warm_up(self, cases: Iterable[tuple[Case, str]]) -> None:
        """Starts the first few fork servers that these cases need at once, rather than each in its turn."""
        series: dict[str, list[Request]] = {}
        for case, python in cases:
            environment = self.environment(python, case)
            if not unmet_requirement(case, environment):
                request = _request(case, environment.python, "auto", echo=False)
                if roots := tuple(name for name in request.preload or () if "." not in name):
                    series.setdefault(repr(series_of(replace(request, preload=roots))), []).append(request)
        if series:
            self.link().send(WarmUp([requests[0] for requests in series.values()][:WARM_SERVERS]))
            if len(series) == 1:
                self._lookahead.warm_up(*series.values())
            self.link().receive()

    def run(
        self,
        case: Case,
        python: str = sys.executable,
        *,
        fork: Fork = False,
        confirm: bool = True,
        upcoming: Upcoming | None = None,
    ) -> Result:
        """`upcoming` promises which case is run next, with the same interpreter and mode."""
        self.link()
        environment = self.environment(python, case)
        versions = versions_under_test(case, environment)
        about = {"spec": case, "python": environment.python, "versions": versions}
        if unmet := unmet_requirement(case, environment):
            return replace(Result(case=case.name, outcome=Outcome.SKIP, reason=unmet), **about)

        def finish(seen: Observation) -> Result:
            return replace(build_result(case, seen, classify(seen), versions), **about)

        def start_upcoming() -> None:
            # A fault of the next case is reported when its turn comes.
            with suppress(ReproError):
                if upcoming and not unmet_requirement(upcoming.case, environment):
                    following = _request(upcoming.case, environment.python, fork, echo=False)
                    if self._lookahead.is_worthwhile(following, upcoming.left):
                        upcoming.announce()
                        self._lookahead.start(following)

        request = _request(case, environment.python, fork, echo=self.on_output is not None)
        result = self.supervise(request, finish, start_upcoming)
        self._lookahead.count(request, result.mode == "fork")
        if result.mode == "fresh" or not result.outcome.failed or not confirm:
            return result
        try:
            return settle(result, self.supervise(replace(request, preload=None, echo=False), finish))
        except KeyboardInterrupt:
            self.interrupted = result
            raise

    def supervise(
        self,
        request: Request,
        finish: Callable[[Observation], Result],
        on_exiting: Callable[[], None] | None = None,
    ) -> Result:
        link = self.link()
        self.interrupted = None
        try:
            if running := self._lookahead.claim(request, link):
                link = self._link = running
            else:
                link.send(request)
            return finish(link.receive(self.on_output, on_exiting))
        except BaseException as error:
            with suppress(KeyboardInterrupt):
                if isinstance(error, KeyboardInterrupt) and link.busy:
                    link.interrupt()
                    self.interrupted = finish(link.receive())
            self.close()
            raise


def _variables(case: Case) -> dict[str, str]:
    # pytest's own variables would not be there under plain `python`, and one changes with every item.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return {name: value for name, value in (inherited | case.env).items() if value is not None}


def _request(case: Case, python: str, fork: Fork, *, echo: bool) -> Request:
    env, cwd = _variables(case), os.path.abspath(case.cwd or ".")
    if not os.path.isdir(cwd):
        raise ReproError(f"the working folder {cwd} does not exist")
    if case.writable is not None and case.script is None:
        raise ReproError("only a script's writes can be confined, not a command's")
    request = Request(
        kind="command" if case.script is None else "script",
        program=case.command or python,
        script=case.script or "",
        args=case.args,
        env=env,
        cwd=cwd,
        limits=case.limits,
        writable=case.writable,
        timeout=case.timeout,
        stall=case.stall,
        trace=may_trace(env, case.command or ""),
        self_report=needs_self_report(python, case.command or "", os.path.join(cwd, case.script or "")),
        echo=echo,
    )
    if case.script is not None:
        script = Path(cwd, case.script)
        source = read_source(script)
        if fork:
            from repro.engine.controller.preload import preloadable

            folders = [
                str(script.resolve().parent),
                *filter(None, env.get("PYTHONPATH", "").split(os.pathsep)),
            ]
            preload = preloadable(source, case.args, folders)
            request.preload = preload if preload or fork is True else None
    return request
