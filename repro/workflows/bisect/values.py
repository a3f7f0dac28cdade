"""A list of values, each put into an interpreter's path, a variable, an argument or a command line."""

import dataclasses
import os
import shlex
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from repro.digest import digest
from repro.environments.cache.kernel_caches import case_environ, interpreter_identity, with_kernel_caches
from repro.environments.cache.location import cache_folder
from repro.environments.choice import Target
from repro.environments.errors import Unavailable
from repro.environments.resolve.pythons import inspect
from repro.environments.resolve.reported import read_pasted
from repro.errors import ReproError
from repro.machine.driver_files import read_driver_files
from repro.machine.interpreters import find_python
from repro.machine.variables import without_credentials
from repro.model.case import Case
from repro.workflows.bisect.axis import Axis, Point, Setting
from repro.workflows.changes import stamp, stamp_named


class Values(Axis):
    def __init__(self, case: Case, target: Target, values: Sequence[str]) -> None:
        if len(values) < 2 or len(set(values)) < len(values):
            raise ReproError("give at least two values, and each only once")
        self.case = case
        self._target = target
        variables = [value or "" for value in case.env.values()]
        places = [
            case.command or "",
            target.python or "",
            target.base or "",
            *case.args,
            *variables,
            *target.specs,
        ]
        self._mark = "{value}" if any("{value}" in place for place in places) else "{}"
        if not any(self._mark in place for place in places):
            raise ReproError("say where the values go: put {} in --python, --env, --command or an argument")
        self._varied = [name for name, value in case.env.items() if self._mark in (value or "")]
        self.subject = self._varied[0] if self._varied else "value"
        self._values = {Point(without_credentials(value)): value for value in values}
        self.points = list(self._values)
        report = read_pasted(target.report) if target.report else None
        self.identity = digest(
            list(values), target.arguments(), report, stamp(case), [*map(self._stamp, self.points)]
        )
        self._targets: dict[str, Target] = {}

    def reproduction(self, point: Point, other: Point | None = None) -> tuple[Case, Target]:
        case, target, value = self.case, self._target, self._values[point]

        def fill(text: str) -> str:
            return text.replace(self._mark, value)

        case = replace(
            case,
            command=case.command and fill_command(case.command, self._mark, value),
            args=tuple(map(fill, case.args)),
            env={name: text and fill(text) for name, text in case.env.items()},
        )
        return case, dataclasses.replace(
            target,
            python=target.python and fill(target.python),
            base=target.base and fill(target.base),
            specs=tuple(map(fill, target.specs)),
        )

    def _paths(self, point: Point) -> list[str]:
        """Each place where the value could be a path, or one folder of a search path."""
        value = self._values[point]
        parts = [part for name in self._varied for part in (self.case.env[name] or "").split(os.pathsep)]
        return [value, *(part.replace(self._mark, value) for part in (self._target.python or "", *parts))]

    def _stamp(self, point: Point) -> object:
        case, target = self.reproduction(point)
        interpreter = target.python or target.base or sys.executable
        return (
            [os.stat(path).st_mtime_ns for path in self._paths(point) if os.path.exists(path)],
            stamp_named(case),
            interpreter_identity(find_python(interpreter) or interpreter),
            self._varied and read_driver_files(case_environ(case)),
        )

    def open(self, point: Point) -> Setting:
        # A mistyped driver folder fails like a broken driver, and must not be taken for one.
        for own, *others in zip(self._paths(point), *map(self._paths, self.points), strict=True):
            if "/" in own and not os.path.exists(own) and any(map(os.path.exists, others)):
                raise Unavailable(f"{own} does not exist")
        case, target = self.reproduction(point)
        target = self._targets.setdefault(repr(target), target)
        if interpreter := target.python or target.base:
            try:
                inspect(interpreter)
            except ReproError as error:
                raise Unavailable(str(error)) from error
        identity = digest(self.identity, self._values[point])
        return Setting(*target.prepare(with_kernel_caches(case, cache_folder(target.cache_dir), identity)))

    def versions(self, point: Point) -> dict[str, str]:
        return {self.subject: point.label} | (point.results[0].versions if point.results else {})


def fill_command(command: str, mark: str, value: str) -> str:
    """The value stays one word of text, also where the mark stands between quotes."""
    filled, quote, escaped = "", "", False
    for index, part in enumerate(command.split(mark)):
        if index:
            word = shlex.quote(value)
            filled += word if word == value else f"{quote}{word}{quote}"
        for character in part:
            if not escaped and character in (quote or "'\""):
                quote = "" if quote else character
            escaped = not escaped and character == "\\" and quote != "'"
        filled += part
    return filled
