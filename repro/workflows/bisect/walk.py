"""What `bisect` and `scan` share: the axis that their options ask for, and a prober on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from typing_extensions import Unpack

from repro.disk import Place, Places
from repro.environments.choice import listed
from repro.errors import ReproError, Unavailable
from repro.workflows.bisect.axis import Axis
from repro.workflows.bisect.candidates import range_ends
from repro.workflows.bisect.prober import Prober
from repro.workflows.bisect.releases import Releases
from repro.workflows.bisect.resume import resuming, search_key
from repro.workflows.bisect.values import Values, read_values
from repro.workflows.options import Options, start_search


class AxisOptions(Options, total=False):
    values: Places
    values_from: Place | None
    nightlies: bool
    no_shortcuts: bool
    restart: bool
    fetch_only: bool


@contextmanager
def walk(
    kind: Literal["bisect", "scan"],
    workload: Place | None,
    first: Places,
    last: Places,
    span: str | None = None,
    **options: Unpack[AxisOptions],
) -> Iterator[tuple[Axis, Prober | None]]:
    """With `fetch_only`, every point is readied for a later run without a network, and there is no prober."""
    values, values_from = listed(options.pop("values", ())), options.pop("values_from", None)
    nightlies, restart = options.pop("nightlies", False), options.pop("restart", False)
    no_shortcuts, fetch_only = options.pop("no_shortcuts", False), options.pop("fetch_only", False)
    session, case = start_search(workload, options)
    first, last, scanning = listed(first), listed(last), kind == "scan"
    if fetch_only:
        session.choice.check_online()
    with session:
        axis: Axis
        if values or values_from:
            axis = Values(session, case, read_values(values, values_from, first, last))
            if fetch_only:
                session.fetch([])
        else:
            provisioner, lean = session.provisioner(session.choice), not (no_shortcuts or fetch_only)
            if span or (scanning and first and not last):
                ends = range_ends(span or first[0], provisioner.locker.catalog, open_ended=not span)
                first, last = first or ends[:1], ends[1:]
            if not (first and last):
                example = "--from torch==2.1.2 --to" if scanning else "--good torch==2.1.2 --bad"
                raise ReproError(f"give both ends, as in {example} torch==2.6.0, or --values")
            axis = Releases(provisioner, case, first, last, nightlies, lean=lean, need_ends=not scanning)
        if fetch_only:
            for point in (point for point in axis.points if not point.unavailable):
                try:
                    axis.open(point)
                except Unavailable as error:
                    point.unavailable = str(error)
            yield axis, None
        else:
            with resuming(session, search_key(kind, axis), restart=restart) as earlier:
                yield axis, Prober(session, axis, earlier)
