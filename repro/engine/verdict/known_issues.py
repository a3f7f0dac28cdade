"""Maps evidence to links and next steps, from our data file and the user's."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from repro.disk import read_text
from repro.errors import ReproError
from repro.machine.gpus import read_gpus
from repro.model import KnownIssue, Outcome, Result

USER_FILE = "repro-known-issues.toml"
_PATTERNS = ("signature", "frames", "all_frames", "text", "libraries", "versions", "source", "warnings")


class Issue(Struct, rename="kebab", forbid_unknown_fields=True):
    """Every condition that is given must hold. The texts among them are regular expressions."""

    title: str
    link: str
    next_step: str
    confirmed: bool = False
    outcomes: tuple[Outcome, ...] = ()
    signature: str = ""
    frames: str = ""
    all_frames: str = ""
    text: str = ""
    libraries: str = ""
    versions: str = ""
    source: str = ""
    warnings: str = ""
    address_space_limited: bool = False
    small_bar: bool = False


class _IssueFile(Struct, forbid_unknown_fields=True):
    issue: list[Issue] = []


@cache
def _load(path: Path) -> list[Issue]:
    try:
        entries = msgspec.toml.decode(read_text(path, "a list of known issues"), type=_IssueFile).issue
        for entry in entries:
            for pattern in _PATTERNS:
                re.compile(getattr(entry, pattern))
    except (ReproError, ValueError, msgspec.DecodeError, re.error) as error:
        raise ReproError(f"cannot use the known issues in {path}: {error}") from error
    return entries


def user_entries() -> list[Issue]:
    named = [Path(path) for path in os.environ.get("REPRO_KNOWN_ISSUES", "").split(os.pathsep) if path]
    local = [Path(USER_FILE)] if os.path.exists(USER_FILE) else []
    return [entry for path in (*named, *local) for entry in _load(path.absolute())]


def _may_have_a_small_bar(result: Result) -> bool:
    gpus = [
        gpu for gpu in read_gpus() if gpu.vendor == "intel" and gpu.address in (result.gpus or [gpu.address])
    ]
    return not gpus or any(gpu.small_bar or not (gpu.bar or gpu.integrated) for gpu in gpus)


def known_issues(result: Result, source: Callable[[], str] = str) -> list[KnownIssue]:
    """`source` gives the program's own code. It is asked only for an issue that fits otherwise."""
    evidence = result.evidence
    raised = evidence.raised

    def frames(most_threads: int | None) -> str:
        threads = (thread for process in evidence.processes for thread in process.threads[:most_threads])
        own = [frame for thread in threads for frame in thread.frames] + (raised.frames if raised else [])
        return "\n".join(f"{frame.function} {frame.file} {frame.text}" for frame in own)

    facts = {
        "signature": result.signature or "",
        "frames": frames(1),
        "all_frames": frames(None),
        "text": "\n".join([result.reason, raised.message if raised else "", evidence.last_words]),
        "libraries": "\n".join(library.path for library in evidence.libraries),
        "versions": " ".join(f"{name}=={version}" for name, version in result.versions.items()),
        "warnings": "\n".join(result.warnings),
    }
    return [
        KnownIssue(entry.title, entry.link, entry.next_step, entry.confirmed)
        for entry in (*user_entries(), *_load(Path(__file__).with_suffix(".toml")))
        if result.outcome in (entry.outcomes or (result.outcome,))
        and all(re.search(getattr(entry, name), fact) for name, fact in facts.items())
        and (evidence.address_space is not None or not entry.address_space_limited)
        and (not entry.small_bar or _may_have_a_small_bar(result))
        and (not entry.source or re.search(entry.source, source()))
    ]
