"""Maps evidence to links and next steps, from our data file and the user's."""

import os
import re
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from repro.errors import ReproError
from repro.model import KnownIssue, Outcome, Result

USER_FILE = "repro-known-issues.toml"


class Issue(Struct, rename="kebab", forbid_unknown_fields=True):
    """Every condition that is given must hold. All but `outcomes` are regular expressions."""

    title: str
    link: str
    next_step: str
    confirmed: bool = False
    outcomes: tuple[Outcome, ...] = ()
    signature: str = ""
    frames: str = ""
    text: str = ""
    libraries: str = ""
    versions: str = ""


class _IssueFile(Struct, forbid_unknown_fields=True):
    issue: list[Issue] = []


@cache
def _load(path: Path) -> list[Issue]:
    try:
        entries = msgspec.toml.decode(path.read_text("utf-8-sig"), type=_IssueFile).issue
        for entry in entries:
            for pattern in (entry.signature, entry.frames, entry.text, entry.libraries, entry.versions):
                re.compile(pattern)
    except (OSError, ValueError, msgspec.DecodeError, re.error) as error:
        raise ReproError(f"cannot use the known issues in {path}: {error}") from error
    return entries


def user_entries() -> list[Issue]:
    named = [Path(path) for path in os.environ.get("REPRO_KNOWN_ISSUES", "").split(os.pathsep) if path]
    local = [Path(USER_FILE)] if os.path.exists(USER_FILE) else []
    return [entry for path in (*named, *local) for entry in _load(path.absolute())]


def known_issues(result: Result) -> list[KnownIssue]:
    evidence = result.evidence
    threads = [thread for process in evidence.processes for thread in process.threads[:1]]
    frames = [frame for thread in threads for frame in thread.frames]
    raised = evidence.raised
    facts = {
        "signature": result.signature or "",
        "frames": "\n".join(
            f"{f.function} {f.file} {f.text}" for f in frames + (raised.frames if raised else [])
        ),
        "text": "\n".join([result.reason, raised.message if raised else "", evidence.last_words]),
        "libraries": "\n".join(library.path for library in evidence.libraries),
        "versions": " ".join(f"{name}=={version}" for name, version in result.versions.items()),
    }
    return [
        KnownIssue(entry.title, entry.link, entry.next_step, entry.confirmed)
        for entry in (*user_entries(), *_load(Path(__file__).with_suffix(".toml")))
        if result.outcome in (entry.outcomes or (result.outcome,))
        and all(re.search(getattr(entry, name), fact) for name, fact in facts.items())
    ]
