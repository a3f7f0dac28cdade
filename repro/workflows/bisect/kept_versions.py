"""Finds versions of everything but the subject that suit both ends, for every point to keep."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from repro.environments.indexes.catalog import Release
from repro.environments.resolve.lock import Lock, Requirements
from repro.environments.resolve.locker import Locker
from repro.errors import Unavailable
from repro.model.packages import PYTHON
from repro.workflows.bisect.axis import Point
from repro.workflows.bisect.candidates import Candidate


def versions_to_keep(
    locker: Locker, candidates: Mapping[Point, Candidate], need_ends: bool
) -> tuple[dict[str, str], dict[Point, Lock]]:
    """Also returns the locks of the oldest and the newest point that can be had."""

    def first_lock(points: Sequence[Point], keep: dict[str, str]) -> tuple[Point, Lock]:
        try:
            return points[0], locker.lock(replace(candidates[points[0]].requirements, keep=keep))
        except Unavailable as error:
            if need_ends or len(points) == 1:
                raise Unavailable(f"cannot test {points[0].label}: {error}") from error
        return first_lock(points[1:], keep)

    ordered = sorted(candidates, key=lambda point: candidates[point].release.parsed)
    releases = [candidates[point].release for point in ordered]
    python = _python_for(locker, candidates[ordered[0]].requirements, releases)
    older, draft = first_lock(ordered, python)
    if releases[-1].fits(draft.python.version):
        python = {PYTHON: draft.python.version}
    newer, lock = first_lock(ordered[::-1], draft.versions | python)
    keep = draft.versions | lock.versions | python
    locks = {newer: lock, older: first_lock([older], keep)[1]}
    return keep | locks[older].versions | python, locks


def _python_for(locker: Locker, requirements: Requirements, releases: list[Release]) -> dict[str, str]:
    """The installed Python that has wheels for both ends, and for the most releases between them."""
    if requirements.base or requirements.interpreter or releases[0].name == PYTHON:
        return {}
    fits: dict[str, tuple[int, int]] = {}
    for python in locker.pythons.candidates():
        if python.path and SpecifierSet(requirements.requires_python).contains(python.version):
            fitting = [release.fits(python.version) for release in releases]
            fits[python.version] = fitting[0] + fitting[-1], sum(fitting)
            if all(fitting):
                break
    return {PYTHON: max(fits, key=fits.__getitem__)} if fits else {}
