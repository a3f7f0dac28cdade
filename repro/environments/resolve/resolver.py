"""Asks uv for a consistent set of versions, and for the files that hold them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import Requirement

from repro.digest import digest
from repro.disk import walk, writing
from repro.environments.indexes.catalog import local_path
from repro.environments.indexes.uv import Uv
from repro.environments.resolve.base import copy_metadata
from repro.environments.resolve.lock import Base, Wheel
from repro.environments.resolve.pythons import Python
from repro.model.packages import FAMILY, PYTHON
from repro.scratch import scratch_folder

# Building these takes hours; another version or another Python has a wheel.
_WHEELS_ONLY = [
    f"--only-binary={name}" for name in (*FAMILY, "numpy", "scipy", "pandas", "pillow", "pyopencl")
]
_NOT_WHEELS = ("archive", "sdist", "vcs", "directory")
_PIN = re.compile(r"^(?: \+ )?([a-z0-9][\w.-]*)(?:==(\S+)(?: \(from (\S+)\))?| @ (\S+))", re.MULTILINE)


@contextmanager
def _scratch() -> Iterator[Path]:
    with scratch_folder() as folder, writing(folder.parent, "temporary files"):
        yield folder


def resolve(
    uv: Uv,
    python: Python,
    requirements: Sequence[str],
    limits: Sequence[str],
    keep: Mapping[str, str],
    base: Base | None,
) -> tuple[Wheel, ...]:
    """With a base, only what must be added to it or swapped."""
    if not requirements:
        return ()
    with _scratch() as folder:
        (folder / "limits.txt").write_text("\n".join(limits))
        common: list[str | Path] = ["-c", folder / "limits.txt", *_WHEELS_ONLY]
        text = "\n".join(requirements)
        if base:
            uv.run(["venv", "--no-project", "--python", python.path, folder / "venv"])
            copy_metadata(base, folder / "venv" / python.site)
            args = ["pip", "install", "--dry-run", "--python", folder / "venv", "-r", "-", *common]
            said = uv.run(args, text=text).stderr
        else:
            # uv keeps the versions that it finds in its output file.
            (folder / "kept.txt").write_text("".join(f"{n}=={v}\n" for n, v in keep.items() if n != PYTHON))
            args = ["pip", "compile", "-", "--python", python.path, "-o", folder / "kept.txt", *common]
            said = uv.run(args, text=text).stdout
    direct = {spec.name: str(spec) for spec in map(Requirement, requirements) if spec.url}
    pins = [
        direct.get(name) or (f"{name} @ {source or url}" if source or url else f"{name}==={version}")
        for name, version, source, url in _PIN.findall(said)
    ]
    return _locate(uv, python, pins) if pins else ()


def _locate(uv: Uv, python: Python, pins: list[str]) -> tuple[Wheel, ...]:
    args = ["pip", "compile", "-", "--python", python.path, "--no-deps", "--format=pylock.toml"]
    with _scratch() as folder:
        # Unless it is given a file, uv writes to the `output-file` of the user's settings.
        lock = msgspec.toml.decode(uv.run([*args, "-o", folder / "pylock.toml"], text="\n".join(pins)).stdout)
    return tuple(_wheel(entry, python, folder) for entry in lock["packages"])


def _wheel(entry: dict[str, Any], python: Python, lock_folder: Path) -> Wheel:
    """uv reuses what it has fetched only for a pin, and notices a rebuilt local file only by its address."""
    files = entry.get("wheels") or [entry[kind] for kind in _NOT_WHEELS if kind in entry]
    name, version, file = entry["name"], entry.get("version", "0"), files[0]
    address = Path(os.path.abspath(lock_folder / file["path"])).as_uri() if "path" in file else file["url"]
    hashes = [f"--hash={kind}:{value}" for each in files for kind, value in each.get("hashes", {}).items()]
    inside = f"#subdirectory={file['subdirectory']}" if "subdirectory" in file else ""
    local = local_path(address)
    if "vcs" in entry:
        line = f"{name} @ git+{address}@{file['commit-id']}{inside}"
    elif "archive" in entry or local:
        line = f"{name} @ {address}{inside}"
    else:
        line = " ".join([f"{name}==={version}", *hashes])
    # A wheel rebuilt under its old name must not be taken for the old one.
    stats = (dict(walk(local)) or {"": local.stat()}) if local and "vcs" not in entry else {}
    state = sorted((path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items())
    return Wheel(
        name=name,
        version=version,
        key=f"{name}-{version}-{digest(python.site, hashes or [address, line, state])}",
        requirement=line,
        is_folder="directory" in entry,
        url=address if len(files) == 1 else "",
        size=file.get("size", 0),
    )
