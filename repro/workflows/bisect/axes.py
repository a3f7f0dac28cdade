"""The axis that the options of `bisect` or `scan` ask for."""

from collections.abc import Iterator
from contextlib import contextmanager

from typing_extensions import Unpack

from repro.disk import Place, Places
from repro.environments.choice import listed
from repro.errors import ReproError, Unavailable
from repro.session import Session
from repro.workflows.bisect.axis import Axis
from repro.workflows.bisect.candidates import range_ends
from repro.workflows.bisect.releases import Releases
from repro.workflows.bisect.values import Values, read_values
from repro.workflows.options import Options, start_search


class AxisOptions(Options, total=False):
    values: Places
    values_from: Place | None
    nightlies: bool
    no_shortcuts: bool


@contextmanager
def open_axis(
    workload: Place | None,
    first: Places,
    last: Places,
    *,
    scanning: bool = False,
    span: str | None = None,
    fetch_only: bool = False,
    values: Places = (),
    values_from: Place | None = None,
    nightlies: bool = False,
    no_shortcuts: bool = False,
    **options: Unpack[Options],
) -> Iterator[tuple[Session, Axis]]:
    session, case = start_search(workload, options)
    first, last = listed(first), listed(last)
    if fetch_only:
        session.choice.check_online()
    with session:
        if values or values_from:
            yield session, Values(session, case, read_values(listed(values), values_from, first, last))
            return
        provisioner = session.provisioner(session.choice)
        if span or (scanning and first and not last):
            ends = range_ends(span or first[0], provisioner.locker.catalog, open_ended=not span)
            first, last = first or ends[:1], ends[1:]
        if not (first and last):
            example = "--from torch==2.1.2 --to" if scanning else "--good torch==2.1.2 --bad"
            raise ReproError(f"give both ends, as in {example} torch==2.6.0, or --values")
        lean = not (no_shortcuts or fetch_only)
        yield session, Releases(provisioner, case, first, last, nightlies, lean=lean, need_ends=not scanning)


def fetch_all(axis: Axis) -> None:
    """Readies every point for a later run without a network."""
    for point in (point for point in axis.points if not point.unavailable):
        try:
            axis.open(point)
        except Unavailable as error:
            point.unavailable = str(error)
