"""An environment of the user's as the starting point. It is only ever read."""

import csv
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from repro.digest import digest
from repro.disk import walk
from repro.environments.resolve.lock import Base
from repro.machine.interpreters import Interpreter

_LAUNCHER = re.compile(rb"#!\S*python[\w.]*\n|#!/bin/sh\n'''exec' .*python.*\n' '''\n")
LARGEST_COPY = 1 << 20
"""Smaller files are copied, so that a script which edits one cannot reach the original."""


def _installed(sites: Collection[str]) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for distribution in distributions(path=list(sites)):
        if (metadata := distribution.metadata) and "Name" in metadata:
            found.setdefault(canonicalize_name(metadata["Name"]), distribution)
    return found


def read_base(interpreter: Interpreter) -> Base:
    sites = interpreter.sites
    files = sorted((path, stat.st_size, stat.st_mtime_ns) for site in sites for path, stat in walk(site))
    versions = {name: distribution.version for name, distribution in _installed(sites).items()}
    return Base(prefix=interpreter.prefix, sites=sites, versions=versions, state=digest(files))


def copy_metadata(base: Base, site: Path) -> None:
    """Enough for uv to resolve against, as if the packages were there."""
    for name, distribution in _installed(base.sites).items():
        if name not in base.dropped:
            folder = site / f"{name.replace('-', '_')}-{distribution.version}.dist-info"
            folder.mkdir()
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
            (folder / "METADATA").write_text(text or str(distribution.metadata), "utf-8")


def _recorded(distribution: Distribution) -> Iterator[str]:
    return (row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row)


def _top_names(name: str, distribution: Distribution) -> set[str]:
    """For a package without a RECORD, as conda installs some."""
    return {*(distribution.read_text("top_level.txt") or "").split(), name.replace("-", "_")}


def copy_base(base: Base, without: Collection[str], site: Path, python: Path) -> None:
    root = python.parent.parent
    seen = set(without)
    for source in base.sites:
        installed = _installed([source])
        gone = {name: distribution for name, distribution in installed.items() if name in seen}
        seen |= installed.keys()
        skipped = {path for distribution in gone.values() for path in _recorded(distribution)}
        tops = {top for n, d in gone.items() if not d.read_text("RECORD") for top in _top_names(n, d)}
        for path, stat in walk(source):
            top = path.partition("/")[0]
            metadata = top.endswith("-info") and canonicalize_name(top.partition("-")[0]) in gone
            if not (path in skipped or metadata or top.removesuffix(".py") in tops):
                _bring(f"{source}/{path}", f"{site}/{path}", stat.st_size, python)
        # Console scripts, and the libraries that MKL and SYCL wheels put beside site-packages.
        for path in (
            p for n, d in installed.items() if n not in gone for p in _recorded(d) if p.startswith("../")
        ):
            origin, target = (os.path.normpath(os.path.join(folder, path)) for folder in (source, site))
            if target.startswith(f"{root}/") and os.path.isfile(origin):
                _bring(origin, target, os.path.getsize(origin), python)
    if os.path.isdir(f"{base.prefix}/conda-meta"):
        # conda's extension modules find their libraries by a relative path to lib/.
        for library in Path(base.prefix, "lib").glob("*.so*"):
            if not os.path.lexists(root / "lib" / library.name):
                (root / "lib" / library.name).symlink_to(library)


def _bring(source: str, target: str, size: int, python: Path) -> None:
    """Puts a file into the environment of `python`, unless one is there already."""
    if os.path.lexists(target):
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.islink(source):
        os.symlink(os.path.realpath(source), target)
    elif target.startswith(f"{python.parent}/") and (launcher := _LAUNCHER.match(Path(source).read_bytes())):
        # A console script such as torchrun names its interpreter, which must be this environment's.
        start = f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n"
        Path(target).write_bytes(os.fsencode(start) + launcher.string[launcher.end() :])
        os.chmod(target, 0o755)
    elif size <= LARGEST_COPY:
        shutil.copy2(source, target)
    else:
        try:
            os.link(source, target)
        except OSError:
            # Another file system, or one without hard links.
            shutil.copy2(source, target)
