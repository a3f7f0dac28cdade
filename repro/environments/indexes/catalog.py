"""The releases that the indexes offer for this platform, yanked ones included."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct
from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, ProjectPage

from repro.digest import digest
from repro.disk import replace_file, writing
from repro.environments.indexes.access import UNREADABLE, Access, page_address
from repro.environments.indexes.settings import Indexes
from repro.environments.indexes.uv import NotInIndex
from repro.errors import ReproError
from repro.model.packages import WELL_KNOWN_IMPORTS

_BELOW_TORCH = re.compile(r"nvidia-[a-z-]+-cu\d+|(pytorch-)?triton(-xpu|-rocm)?")


class Release(Struct, kw_only=True):
    name: str
    version: str
    tags: set[str] = set()
    """Interpreter and ABI of each wheel for this platform, such as `cp311-cp311`; empty for source only."""
    requires_python: str = ""
    yanked: str | None = None
    """The reason, which may be empty; None when it is not yanked."""
    source: int = 0
    """The place, in the order of search, of the first folder or index that has it; -1 for none."""

    @property
    def parsed(self) -> Version:
        return Version(self.version)

    def fits(self, python: str) -> bool:
        try:
            allowed = SpecifierSet(self.requires_python).contains(python, prereleases=True)
        except InvalidSpecifier:
            allowed = True
        return allowed and (not self.tags.isdisjoint(_tags_of(Version(python).release[:2])) or not self.tags)

    @property
    def why_yanked(self) -> str:
        return "" if self.yanked is None else self.yanked.rstrip(".") or "no reason is given"


@cache
def _tags_of(python: tuple[int, ...]) -> frozenset[str]:
    interpreter = f"cp{python[0]}{python[1]}"
    own = tags.cpython_tags(python, [interpreter + ("m" if python < (3, 8) else "")], ["any"])
    return frozenset(
        f"{t.interpreter}-{t.abi}" for t in (*own, *tags.compatible_tags(python, interpreter, ["any"]))
    )


@cache
def _platforms() -> frozenset[str]:
    return frozenset((*tags.platform_tags(), "any"))


def local_path(address: str) -> Path | None:
    return Path(unquote(urlsplit(address).path)) if address.startswith("file:") else None


class Catalog:
    def __init__(
        self, indexes: Indexes, folder: Path, *, offline: bool, access: Access | None = None
    ) -> None:
        self._indexes = indexes
        self._access = access or Access(indexes)
        self._folder = folder
        self._offline = offline
        self._known: dict[str, list[Release]] = {}

    def releases(self, name: str) -> list[Release]:
        """Oldest first; empty for a package that no index has."""
        if name not in self._known:
            self._access.expect([name])
            self._known[name] = self._load(name)
        return self._known[name]

    def check_origin(self, spec: Requirement) -> None:
        """On a later index, the name of a private package may be a stranger's."""
        indexes, name = self._indexes, spec.name
        # Where uv could not be left to apply first-index, it holds for every index and package.
        strict = self._access.strategy != indexes.strategy
        if spec.url or (not strict and (name in WELL_KNOWN_IMPORTS.values() or _BELOW_TORCH.fullmatch(name))):
            return
        guarded = (self._project(index, name) for index in (indexes.extra if strict else indexes.private))
        if not (pages := [*islice(filter(None, guarded), 1 if strict else None)]):
            return
        pages += (self._page(folder, name) for folder in indexes.folders)
        own = [release.version for release in _releases(name, iter(pages))]
        if not any(spec.specifier.contains(version, prereleases=True) for version in own):
            raise NotInIndex(
                f"your index has {name} {', '.join(own[-5:])} but not {name}{spec.specifier}, and "
                "a later index's may be a stranger's. To trust it, set UV_INDEX_STRATEGY=unsafe-first-match"
            )

    def _load(self, name: str) -> list[Release]:
        saved = self._folder / f"{name}-{digest(self._indexes.identity(), _platforms())}.json"
        if self._offline:
            try:
                return msgspec.json.decode(saved.read_bytes(), type=list[Release])
            except (OSError, msgspec.DecodeError) as error:
                raise ReproError(
                    f"the releases of {name} are not in the cache; run the same command with --fetch-only "
                    "where there is a network"
                ) from error
        releases = _releases(name, self._pages(name))
        with writing(self._folder, "the list of releases"):
            replace_file(saved, msgspec.json.encode(releases))
        return releases

    def _pages(self, name: str) -> Iterator[list[DistributionPackage]]:
        indexes = self._indexes
        yield [file for folder in indexes.folders for file in self._page(folder, name)]
        for index in () if indexes.no_index else (*indexes.extra, indexes.default or PYPI_SIMPLE_ENDPOINT):
            files = self._project(index, name)
            yield files
            if files and indexes.strategy == "first-index":
                return

    def _project(self, index: str, name: str) -> list[DistributionPackage]:
        return self._page(page_address(index, name), name, index)

    def _page(self, address: str, name: str, index: str = "") -> list[DistributionPackage]:
        try:
            if path := local_path(address):
                return _local_page(path, name)
            if (response := self._access.get(address)).ok:
                return ProjectPage.from_response(response, name).packages
        except UNREADABLE as error:
            raise self._access.failure(address, error) from None
        if self._access.means_missing(index, response.status_code):
            return []
        raise self._access.failure(address, response.status_code)


def _local_page(path: Path, name: str) -> list[DistributionPackage]:
    page = path / "index.html" if path.is_dir() else path
    if page.is_file():
        return ProjectPage.from_html(name, page.read_bytes()).packages
    links = "".join(f'<a href="#">{file.name}</a>' for file in path.glob("*"))
    return ProjectPage.from_html(name, links).packages


def _releases(name: str, pages: Iterator[list[DistributionPackage]]) -> list[Release]:
    found: dict[Version, Release] = {}
    for source, file in ((source, file) for source, page in enumerate(pages) for file in page):
        if canonicalize_name(file.project or "") != name:
            continue
        try:
            version = Version(file.version or "")
            wheel = parse_wheel_filename(file.filename)[3] if file.package_type == "wheel" else ()
        except (InvalidVersion, InvalidWheelFilename):
            continue
        usable = {f"{tag.interpreter}-{tag.abi}" for tag in wheel if tag.platform in _platforms()}
        if usable or file.package_type == "sdist":
            first = Release(name=name, version=str(version), yanked=file.yanked_reason or "", source=source)
            release = found.setdefault(version, first)
            release.tags |= usable
            release.requires_python = file.requires_python or release.requires_python
            release.yanked = release.yanked if file.is_yanked else None
    return [found[version] for version in sorted(found)]
