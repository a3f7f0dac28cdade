"""What is stored in a run's folder. A change that an older reader would misread needs a new version."""

import os
from datetime import datetime
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from repro.disk import read_text
from repro.errors import ReproError
from repro.model import Api, Case, Driver, Environment, Findings, Fingerprint, Identity, Result

FORMAT_VERSION = 2
T = TypeVar("T")
Moment = Annotated[datetime, Meta(tz=True)]


class NightlyPlan(Struct, frozen=True, kw_only=True):
    """What a nightly run set out to do."""

    digest: str
    """Of the machine, the environments and the cases."""
    baseline: str | None = None
    """The file that `--baseline` named."""


class RunInfo(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    signature_rules: int = 1
    started: Moment
    argv: list[str]
    cwd: str
    identity: Identity
    fingerprint: Fingerprint
    plan: NightlyPlan | None = None

    @property
    def suite(self) -> str | None:
        """The file that `--baseline` named, from the working folder: a job's own folder may move."""
        return os.path.relpath(self.plan.baseline, self.cwd) if self.plan and self.plan.baseline else None


class Began(Struct, tag="began", omit_defaults=True):
    case: str
    spec: Case | None = None


class Ended(Struct, tag="ended"):
    result: Result


class Used(Struct, tag="environment"):
    environment: Environment


class Queried(Struct, tag="drivers"):
    api: Api
    drivers: list[Driver]


class Source(Struct, tag="script"):
    """The source of a script that failed, as it was then."""

    case: str
    source: str


class Found(Struct, tag="findings"):
    findings: Findings


class Resumed(Struct, tag="resumed"):
    """Closes the journals of a harness that went down."""

    journals: list[str]
    incomplete: list[Result]


class Finished(Struct, tag="finished"):
    pass


Record = Began | Ended | Used | Queried | Source | Found | Resumed | Finished


class _Versioned(msgspec.Struct):
    format: int


def read_versioned(path: Path, kind: type[T], what: str) -> T:
    """`what` names the thing for a person: "the run results/20270101-020000-a1b2c3"."""
    data = read_text(path, what)
    try:
        version = msgspec.json.decode(data, type=_Versioned).format
        if version > FORMAT_VERSION:
            raise ReproError(
                f"{what} is in format {version}; this repro reads up to {FORMAT_VERSION}: upgrade it"
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ReproError(f"{what} is damaged, or was not written by repro: {error}") from error


def read_info(folder: Path) -> RunInfo:
    return read_versioned(folder / "run.json", RunInfo, f"the run {folder}")
