"""Reads from the indexes, and tells a project that one lacks from a login that it refuses."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from http.client import responses
from operator import attrgetter
from urllib.parse import unquote, urlsplit

import requests
from pypi_simple import ACCEPT_JSON_PREFERRED, IndexPage, UnsupportedContentTypeError
from requests.adapters import HTTPAdapter

from repro.environments.indexes.settings import Indexes
from repro.errors import ReproError
from repro.model.packages import IPEX, TORCH

TIMEOUT = (10, 60)
UNREADABLE = (OSError, ValueError, UnsupportedContentTypeError)
_NO_PROJECT = "repro-no-such-project"
_REFUSALS = (401, 403)


def open_session(indexes: Indexes, address: str) -> requests.Session:
    """Logs in only where the address is on the host of an index that has credentials."""
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=2))
    server = attrgetter("scheme", "hostname", "port")
    for known in map(urlsplit, (address, indexes.default or "", *indexes.extra, *indexes.folders)):
        if "@" in known.netloc and server(known) == server(urlsplit(address)):
            session.auth = (unquote(known.username or ""), unquote(known.password or ""))
            break
    return session


def page_address(index: str, name: str) -> str:
    return f"{index.rstrip('/')}/{name}/"


class Access:
    def __init__(self, indexes: Indexes) -> None:
        self.strategy = indexes.strategy
        """The one for uv. Where it is not the user's, `Catalog.check_origin` makes up for it."""
        self._indexes = indexes
        self._wanted = dict.fromkeys((TORCH, IPEX))
        self._status = cache(self._ask)

    def expect(self, names: Iterable[str]) -> None:
        """An index that serves one of these projects has let us in."""
        self._wanted |= dict.fromkeys(names)

    def get(self, address: str) -> requests.Response:
        with open_session(self._indexes, address) as session:
            return session.get(address, headers={"Accept": ACCEPT_JSON_PREFERRED}, timeout=TIMEOUT)

    def means_missing(self, index: str, status: int) -> bool:
        """PyTorch's and Intel's indexes lie in buckets, which answer 403 for whatever they lack."""
        if status == 404 or status in self._indexes.ignored_codes.get(index, ()):
            return True
        return status == self._status(index, _NO_PROJECT) == 403 and any(
            self._status(index, name) == 200 for name in self._projects(index)
        )

    def check(self, *, refused: bool = False) -> None:
        """Under first-index, uv stops at any refusal. Otherwise it passes over all, a failed login too."""
        self._status.cache_clear()
        indexes = self._indexes
        refusals = {
            index: status
            for index in filter(None, () if indexes.no_index else (*indexes.extra, indexes.default))
            if (status := self._status(index, _NO_PROJECT)) in _REFUSALS
        }
        shut = [index for index, status in refusals.items() if not self.means_missing(index, status)]
        passed = [index for index, status in refusals.items() if status in indexes.ignored_by_uv(index)]
        if self.strategy == "first-index" and refusals.keys() - {*shut, *passed}:
            self.strategy = "unsafe-first-match"
        for index in shut:
            # uv may have credentials that we lack, from a keyring.
            if refused or index in passed or self.strategy != "first-index":
                raise self.failure(index, refusals[index])

    def failure(self, address: str, cause: int | BaseException) -> ReproError:
        if isinstance(cause, int):
            problem = f"it answers {cause} {responses.get(cause, '')}"
            problem += "; check the credentials" * (cause in _REFUSALS)
            problem += ". If that is its answer for a missing project, set ignore-error-codes" * (
                cause == 403
            )
        else:
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            problem = f"{cause}; --offline uses what is cached"
        return ReproError(self._indexes.scrub(f"cannot reach the index at {address}: {problem}"))

    def _ask(self, index: str, name: str) -> int:
        """0 for a folder, and for a failure that whoever needs the index will report."""
        with suppress(*UNREADABLE):
            return self.get(page_address(index, name)).status_code
        return 0

    def _projects(self, index: str) -> Iterator[str]:
        yield from self._wanted
        with suppress(*UNREADABLE):
            yield from IndexPage.from_response(self.get(f"{index.rstrip('/')}/")).projects[:1]
