"""A list of values, each put into an interpreter's path, a variable, an argument or a command line."""

import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from repro.digest import digest
from repro.disk import Place, decode, read_limited
from repro.environments.cache.kernel_caches import with_kernel_caches
from repro.environments.cache.location import cache_folder
from repro.environments.choice import EnvironmentChoice
from repro.environments.resolve.reported import read_reported
from repro.errors import ReproError, Unavailable
from repro.machine.driver_files import read_driver_files
from repro.machine.interpreters import find_python, probe
from repro.model import Case
from repro.secrets import learn, scrubbed
from repro.session import Session
from repro.workflows.bisect.axis import Axis, Point
from repro.workflows.bisect.resume import file_times

MOST_VALUES = 10_000
LARGEST_FILE = 16 << 20


def read_values(
    given: Sequence[str], file: Place | None, first: Sequence[str], last: Sequence[str]
) -> list[str]:
    """From one named end to the other; by default, all."""
    # Repeating the option is the way to give a value that holds a comma.
    values = given[0].split(",") if len(given) == 1 else list(given)
    values += [line for line in _lines(file) if not line.lstrip().startswith("#")] if file else []
    if len(values) > MOST_VALUES:
        raise ReproError(f"{len(values)} values are more than the limit of {MOST_VALUES}")
    values = [
        re.sub(r"^~(?=/)", lambda _: str(Path.home()), value.strip()) for value in values if value.strip()
    ]
    for end in (first, last):
        if len(end) > 1 or (end and end[0] not in values):
            raise ReproError(f"an end must be one of the values, not {' '.join(end)}")
    start = values.index(first[0]) if first else None
    stop = values.index(last[0]) if last else None
    if start is None:
        start = len(values) - 1 if stop == 0 else 0
    if stop is None:
        stop = 0 if start == len(values) - 1 else len(values) - 1
    return values[start : stop + 1] if start <= stop else values[stop : start + 1][::-1]


def _lines(path: Place) -> list[str]:
    with suppress(UnicodeError):
        if "\0" not in (text := decode(read_limited(path, LARGEST_FILE, "a list of values"))):
            return text.splitlines()
    raise ReproError(f"{path} is not text; save it as UTF-8, one value a line")


class Values(Axis):
    def __init__(self, session: Session, case: Case, values: Sequence[str]) -> None:
        if len(values) < 2 or len(set(values)) < len(values):
            raise ReproError("give at least two values, and each only once")
        self.case, self._session, self._choice = case, session, session.choice
        marks = [mark for mark in ("{value}", "{}") if self._filled(mark, "") != (case, self._choice)]
        if not marks:
            raise ReproError("say where the values go: put {} in --python, --env, --command or an argument")
        self._mark = marks[0]
        self._varied = [name for name, value in case.workload.env.items() if self._mark in (value or "")]
        self.subject = self._varied[0] if self._varied else "value"
        self._values = {Point(self._label(value, n)): value for n, value in enumerate(values, 1)}
        self.points = list(self._values)
        report = self._choice.with_report and read_reported(self._choice.with_report)
        self.identity = digest(
            list(values), self._choice.arguments(), report, [*map(self._state, self.points)]
        )

    def _label(self, value: str, number: int) -> str:
        """Two values may differ only in their secrets."""
        filled = self.case.workload.filled(self._mark, value)
        learn(filled.env, filled.plain_words(value))
        return value if scrubbed(value) == value else f"{scrubbed(value)} (value {number})"

    def _filled(self, mark: str, value: str) -> tuple[Case, EnvironmentChoice]:
        choice = self._choice
        return replace(self.case, workload=self.case.workload.filled(mark, value)), dataclasses.replace(
            choice,
            python=choice.python and choice.python.replace(mark, value),
            base=choice.base and choice.base.replace(mark, value),
            with_=tuple(spec.replace(mark, value) for spec in choice.with_),
        )

    def reproduction(self, point: Point, other: Point | None = None) -> tuple[Case, EnvironmentChoice]:
        return self._filled(self._mark, self._values[point])

    def _paths(self, point: Point) -> list[str]:
        """Each place where the value could be a path, or one folder of a search path."""
        value = self._values[point]
        parts = [
            part for name in self._varied for part in self.case.workload.variable(name).split(os.pathsep)
        ]
        return [value, *(part.replace(self._mark, value) for part in (self._choice.python or "", *parts))]

    def _state(self, point: Point) -> object:
        """Changes when a file, a package or a driver of this point does."""
        case, choice = self.reproduction(point)
        interpreter = choice.python or choice.base or sys.executable
        python = Path(find_python(interpreter) or interpreter).absolute()
        return (
            [os.stat(path).st_mtime_ns for path in self._paths(point) if os.path.exists(path)],
            file_times(case.workload),
            sorted(map(str, python.parent.parent.glob("lib/python3*/site-packages/*-info"))),
            self._varied and read_driver_files(case.workload.variables()),
        )

    def open(self, point: Point) -> tuple[Case, str]:
        # A mistyped driver folder fails like a broken driver, and must not be taken for one.
        for own, *others in zip(self._paths(point), *map(self._paths, self.points), strict=True):
            if "/" in own and not os.path.exists(own) and any(map(os.path.exists, others)):
                raise Unavailable(f"{own} does not exist")
        case, choice = self.reproduction(point)
        if interpreter := choice.python or choice.base:
            try:
                probe(interpreter)
            except ReproError as error:
                raise Unavailable(str(error)) from error
        identity = digest(self.identity, self._values[point])
        return self._session.prepare(
            with_kernel_caches(case, cache_folder(choice.cache_dir), identity), choice
        )

    def versions(self, point: Point) -> dict[str, str]:
        return {self.subject: point.label} | (point.results[0].versions if point.results else {})
