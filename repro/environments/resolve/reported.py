"""Versions out of pasted `collect_env`, `pip list`, `pip freeze` or `conda list` output."""

import os
import re
from functools import cache

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from repro.disk import decode, read_limited
from repro.environments.resolve.specs import package_name
from repro.errors import ReproError
from repro.model.packages import IPEX, PYTHON, TORCH

LARGEST_REPORT = 16 << 20
_NAME = r"([A-Za-z][\w.-]{0,99})"
_HEADINGS = {"pytorch": TORCH, "ipex": IPEX, "python": PYTHON}
_HEADING = re.compile(r"(pytorch|ipex|python) version\W{1,5}(\d[\w.+]*)", re.I)
_PINNED = re.compile(rf"{_NAME}(?:\[[\w, -]*\])? ?={{1,3}} ?(\d[\w.+!]*)")
# A plain word right after the version makes it a sentence: "PyTorch 2.2 works fine".
_COLUMNS = re.compile(rf"{_NAME}[\s|]+(\d+\.[\w.+!]+|\d{{4,}})(?! [A-Za-z']+(?:[ ,.!?:]|$))(?:[\s|]+(/)?|$)")
_JSON = re.compile(rf'"name":\s*"{_NAME}",\s*"version":\s*"([^"\s]+)"')
_DIRECT = re.compile(rf"{_NAME} @ (\S+)|-e \S+#egg={_NAME}")
_WHEEL_VERSION = re.compile(r"/[\w.]+-(\d[^-/]*)-[^/]*\.whl")
_MARKUP = re.compile(r"[\s>*`|#-]*(?:\[(pip\d?|conda)\]\s*)?")
# Markdown's escapes, and what a web page or a joined file leaves between the letters.
_INVISIBLE = re.compile(r"\\(?=[][_+-])|[\u200b\ufeff]")


class Reported(Struct, frozen=True):
    versions: dict[str, str] = {}
    """Python's among them."""
    unversioned: tuple[str, ...] = ()
    """Installed from a path or a repository."""
    local: tuple[str, ...] = ()
    """All that came from no index, with a version or without."""


# A pipe gives its text once, and a search over values asks for it at every value.
_read_pipe = cache(read_limited)


def read_reported(path: str) -> Reported:
    read = read_limited if os.path.isfile(os.path.expanduser(path)) else _read_pipe
    pasted = parse_reported(decode(read(path, LARGEST_REPORT, "a list of versions"), "replace"))
    if not pasted.versions.keys() - {PYTHON}:
        raise ReproError(f"{path} holds no versions; paste the output of collect_env, pip list or pip freeze")
    return pasted


def parse_reported(text: str) -> Reported:
    # collect_env's headings say what was imported; pip and conda may also list shadowed copies.
    headings: dict[str, str] = {}
    listed = {package_name(name): version for name, version in _JSON.findall(text)}
    conda: dict[str, str] = {}
    direct = []
    for raw in _INVISIBLE.sub("", text).splitlines():
        markup = _MARKUP.match(raw)
        assert markup
        line = raw[markup.end() :].strip()
        if found := _HEADING.match(line):
            name, version = _HEADINGS[found[1].lower()], found[2].rstrip("+.")
            other = headings.get(name, version)
            if name != PYTHON and not (version.startswith(other) or other.startswith(version)):
                raise ReproError(f"the report has both {name} {other} and {version}; keep one environment")
            headings[name] = version
        elif found := _DIRECT.match(raw.strip()) or _DIRECT.match(line):
            name = package_name(found[1] or found[3])
            direct.append(name)
            if wheel := _WHEEL_VERSION.search((found[2] or "").replace("%2B", "+")):
                listed[name] = wheel[1]
        elif "#" not in markup[0] and (found := _PINNED.match(line) or _COLUMNS.match(line)):
            (conda if markup[1] == "conda" else listed)[package_name(found[1])] = found[2]
            if found.re is _COLUMNS and found[3]:
                direct.append(package_name(found[1]))
    versions = {
        name: valid for name, typed in (conda | listed | headings).items() if (valid := _valid(typed))
    }
    return Reported(versions, tuple(name for name in direct if name not in versions), tuple(direct))


def _valid(version: str) -> str | None:
    try:
        return str(Version(version))
    except InvalidVersion:
        return None
