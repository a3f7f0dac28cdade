"""What is asked for, and the exact environment that answers it."""

from msgspec import Struct

from repro.digest import digest
from repro.environments.resolve.pythons import Python
from repro.model.packages import PYTHON


class Requirements(Struct, frozen=True, kw_only=True):
    named: dict[str, str] = {}
    """The user's requirement for each package; it replaces the script's."""
    needed: tuple[str, ...] = ()
    """The script's requirements."""
    optional: tuple[str, ...] = ()
    """Those packages of `needed` that are left out when they cannot be had."""
    reported: dict[str, str] = {}
    """Versions from a pasted report, to be matched as nearly as can be."""
    keep: dict[str, str] = {}
    """Versions to stay at where the rest allows it, Python's among them."""
    requires_python: str = ""
    interpreter: str | None = None
    base: str | None = None
    cpu: bool = False
    """No GPU is needed, so CPU builds will do."""


class Wheel(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    key: str
    """`name-version-digest`. Another file under the same version has another digest."""
    requirement: str
    """The line that makes uv install it."""
    is_folder: bool = False
    url: str = ""
    size: int = 0
    """Of the download; 0 where the index does not say."""
    stand_in: bool = False


class Base(Struct, frozen=True, kw_only=True):
    """An environment of the user's, as it was when it was read."""

    prefix: str
    sites: tuple[str, ...]
    versions: dict[str, str]
    state: str
    dropped: tuple[str, ...] = ()


class Lock(Struct, frozen=True, kw_only=True):
    python: Python
    wheels: tuple[Wheel, ...]
    base: Base | None = None
    left_out: tuple[str, ...] = ()
    """Optional packages that could not be had."""
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return digest(
            self.python, sorted(wheel.key + "-lean" * wheel.stand_in for wheel in self.wheels), self.base
        )

    @property
    def versions(self) -> dict[str, str]:
        kept = (
            {n: v for n, v in self.base.versions.items() if n not in self.base.dropped} if self.base else {}
        )
        packages = kept | {wheel.name: wheel.version for wheel in self.wheels}
        return {PYTHON: self.python.version, **dict(sorted(packages.items()))}
