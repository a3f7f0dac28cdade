"""Calls to uv, and what their failures mean."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from uv import find_uv_bin

from repro.disk import walk
from repro.environments.indexes.access import Access
from repro.environments.indexes.settings import Indexes
from repro.errors import ReproError, Unavailable
from repro.secrets.recognition import SECRET_PARAMETER

# Either we have read these already, or they would change what goes where.
_IGNORED = re.compile(
    r"VIRTUAL_ENV|CONDA_PREFIX|UV_(INDEX_URL|EXTRA_INDEX_URL|PYTHON|SYSTEM_PYTHON|(NO_)?MANAGED_PYTHON"
    r"|PYTHON_PREFERENCE|NO_CACHE|CACHE_DIR|LINK_MODE|COMPILE_BYTECODE|TORCH_BACKEND|VENV_SEED|WORKING_DIR)"
)
_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded|File too large|Quota exceeded")
_REFUSED_FILE = re.compile(
    r"\(403 Forbidden\) for url \(\S+\.(whl|tar\.gz|zip)\b|fetched from the network \(`403 Forbidden`\)"
)
_NETWORK = re.compile(
    r"error sending request|Request failed after"
    r"|HTTP status (server error|client error \((401|403|407|408|429))"
    r"|could not be queried|lack of valid authentication|40[13] (Unauthorized|Forbidden)|network timeout"
    r"|error (decoding|reading) (a |response )body|connection (closed|reset)|[Nn]etwork connectivity"
)
_OF_THE_RELEASE = re.compile(
    r"No solution found|Failed to (build|extract|unzip|install|read|download)|[Hh]ash mismatch|404 Not Found"
    r"|invalid package format|wheel is invalid|can't be installed"
)
_OF_THE_MACHINE = re.compile(
    r"Permission denied|Read-only file system|Input/output error|Too many open files"
)


class NotInIndex(Unavailable):
    """No other Python would help."""


class Withheld(Unavailable):
    """An index lists the file, and refuses it."""


class Uv:
    def __init__(self, indexes: Indexes, cache: Path, *, offline: bool) -> None:
        self.indexes = indexes
        self.access = Access(indexes)
        self.offline = offline
        self._cache = cache

    def run(
        self, args: Sequence[str | Path], *, text: str = "", **more: str
    ) -> subprocess.CompletedProcess[str]:
        variables = {name: value for name, value in os.environ.items() if not _IGNORED.fullmatch(name)}
        command = [find_uv_bin(), *args, "--color=never", "--no-progress", "--cache-dir", self._cache]
        command += ["--offline"] * self.offline
        command += ["--no-index"] * (self.indexes.no_index and args[0] == "pip")
        env = variables | self.indexes.uv_variables() | {"UV_INDEX_STRATEGY": self.access.strategy} | more
        try:
            done = subprocess.run(
                command, input=text, capture_output=True, encoding="utf-8", errors="replace", env=env
            )
        finally:
            self._forget_secrets()
        if done.returncode:
            error = explain(self.indexes.scrub(done.stderr), done.returncode)
            if isinstance(error, Withheld):
                # A token that has just expired is not the release's fault.
                self.access.check(refused=True)
            raise error
        return done

    def _forget_secrets(self) -> None:
        """uv notes the address of what it fetched, token and all. Without the note it fetches again."""
        mark = self._cache / ".repro-checked"
        with suppress(OSError):
            since, now = mark.stat().st_mtime - 1 if mark.exists() else 0, time.time()
            for bucket in (each for each in self._cache.iterdir() if not each.name.startswith("archive")):
                for path, stat in walk(bucket):
                    if path.endswith((".http", ".rkyv", ".msgpack", ".rev")) and stat.st_mtime >= since:
                        text = (bucket / path).read_text("latin-1")
                        if SECRET_PARAMETER.search(text):
                            (bucket / path).unlink()
            mark.touch()
            os.utime(mark, (now, now))


def explain(errors: str, status: int) -> ReproError:
    """Only what is surely the release's own fault is `Unavailable`; anything else stops a search."""
    start = re.search(r"^\s*(error:|×)", errors, re.MULTILINE)  # noqa: RUF001
    said = " ".join(errors[start.end() if start else 0 :].split())[:1500] or f"uv ended with status {status}"
    said = said.replace(" cause: ", ": ")
    if _FULL_DISK.search(errors):
        return ReproError(f"the disk is full; try `repro envs prune` or another --cache-dir. uv says: {said}")
    if _REFUSED_FILE.search(" ".join(errors.split())):
        return Withheld(
            f"the index refuses a file: it is withdrawn, or needs other credentials. uv says: {said}"
        )
    if _NETWORK.search(errors):
        return ReproError(f"cannot reach the index; --offline uses what is cached. uv says: {said}")
    if _OF_THE_RELEASE.search(errors) and not _OF_THE_MACHINE.search(errors):
        return NotInIndex(said) if "was not found in the" in said else Unavailable(said)
    return ReproError(f"uv failed: {said}")
