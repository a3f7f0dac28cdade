"""Version specs as people type them."""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from repro.errors import ReproError
from repro.model.packages import NICKNAMES, TORCH
from repro.secrets import without_credentials

_VERSION = r"v?(?P<version>\d[\w.+!*-]*)"
_NAMED = re.compile(rf"(?P<name>[a-z][\w.-]*?(?:\[.*\])?)(?:\s*[=@:]\s*|\s+|-(?=v?\d+\.\d)){_VERSION}", re.I)
_UNNAMED = re.compile(rf"(?P<operator>[<>=!~]*)\s*{_VERSION}(?P<more>\s*,.*)?", re.I)
_NEXT_SPEC = re.compile(r"(?:\s*,\s*|\s+)(?!v\d)(?=[a-z][^\]\[]*(?:\[|$))", re.I)


def package_name(typed: str) -> str:
    name = canonicalize_name(typed)
    return NICKNAMES.get(name, name)


def parse_specs(texts: Iterable[str], default: str | None = None) -> dict[str, Requirement]:
    """By package. A bare version belongs to `default`, or to torch."""
    specs: dict[str, Requirement] = {}
    for text in texts:
        text = text.strip(" \t\r\n,\ufeff")
        whole = any(sign in text for sign in ("://", ";", " @ ")) or text.endswith(".whl")
        for part in [text] if whole else _NEXT_SPEC.split(text):
            spec = _parse(part, default or TORCH)
            if spec.name in specs:
                spec.specifier &= specs[spec.name].specifier
            specs[spec.name] = spec
    return specs


def names_a_package(text: str) -> bool:
    return not _UNNAMED.fullmatch(text.strip())


def _parse(typed: str, default: str) -> Requirement:
    text = typed
    if text.endswith(".whl") and " @" not in text:
        text = _wheel_requirement(text)
    elif found := _UNNAMED.fullmatch(text):
        exact = found["operator"] not in ("", "=")
        text = default + (text if exact else _release_or_series(found["version"]) + (found["more"] or ""))
    elif found := _NAMED.fullmatch(text):
        text = found["name"] + _release_or_series(found["version"])
    try:
        spec = Requirement(text)
    except InvalidRequirement as error:
        shown = without_credentials(typed)
        raise ReproError(f"cannot read {shown!r} as a package and version, such as torch==2.1.2") from error
    spec.name = package_name(spec.name)
    return spec


def _release_or_series(version: str) -> str:
    """Without `==`, 2.1 stands for the series, as it does in conda and in speech."""
    version = re.sub(r"\.[xX]$", ".*", version)
    return f"=={version}.*" if re.fullmatch(r"\d+(\.\d+)?", version) else f"=={version}"


def _wheel_requirement(place: str) -> str:
    path = Path(place).expanduser()
    if "://" not in place and not path.is_file():
        raise ReproError(f"there is no file {place}")
    try:
        name = parse_wheel_filename(path.name.replace("%2B", "+"))[0]
    except InvalidWheelFilename as error:
        raise ReproError(f"{path.name} is not the name of a wheel") from error
    return f"{name} @ {place if '://' in place else path.absolute().as_uri()}"


def declared(dependencies: Iterable[str]) -> list[Requirement]:
    """A header's requirements, under their normalized names."""
    requirements = [Requirement(dependency) for dependency in dependencies]
    for requirement in requirements:
        requirement.name = canonicalize_name(requirement.name)
    return requirements


def is_exact(spec: Requirement) -> bool:
    return any(part.operator in ("==", "===") and "*" not in part.version for part in spec.specifier)
