"""Versions out of pasted `collect_env`, `pip list`, `pip freeze` or `conda list` output."""

import os
import re
from functools import cache

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from repro.disk import decode, read_limited
from repro.environments.resolve.specs import package_name
from repro.errors import ReproError
from repro.model.packages import PYTHON, WELL_KNOWN_IMPORTS

LARGEST_REPORT = 16 << 20
_NAME = r"([A-Za-z][\w.-]{0,99})"
_VERSION = r"v?(\d+\.[\w.+!]*\w)"
# `PyTorch version : 2.6.0`, `` `transformers` version: 4.19.2``, `PyTorch version (GPU?): 1.10.1`,
# `torch.__version__ == '1.11.0'`.
_HEADING = re.compile(rf"(?i){_NAME}[`*\s.]+_*version_*(?: \([^()]*\))?[^\w\n]{{1,60}}{_VERSION}")
_LABELLED = re.compile(rf"{_NAME}[`*\s]*:[`*\s'\"]*{_VERSION}")
_PINNED = re.compile(rf"{_NAME}(?:\[[\w, -]*\])? ?(={{1,3}}) ?['\"]?(\d[\w.+!]*)(=)?")
_PIN_AMONG_WORDS = re.compile(rf"(?<![\w.-]){_NAME}==(\d+\.[\w.+!]*\w)(?![\w.]*\*)")
_INSTALLED = re.compile(r" ([A-Za-z][\w.-]{0,99}?)-(\d+\.[\w.+!]+)(?= |$)")
_SHOWN = re.compile(rf"(?m)^Name: {_NAME}\s+Version: (\S+)")
_NO_PACKAGES = re.compile(
    r"(?i)os|ubuntu|debian|centos|rhel|fedora|windows|macos|linux|kernel|g?libc|gcc|clang|cuda|cudnn|rocm|driver"
    r"|version|runtime|\w*loss|acc|accuracy|lr|epoch|step|time"
)
_KNOWN = {*WELL_KNOWN_IMPORTS.values(), PYTHON}
# What a CI system or a container build puts in front of each line.
_STAMP = re.compile(
    r"(?:[^\t]*\t){0,2}?\[?(?:[A-Z][a-z]{2},? |[\d/-]+[T ] ?){0,4}"
    r"\d\d:\d\d:\d\d[\d.,:+Z-]*(?: GMT| UTC)?\]? ?"
    r"|#\d+ \d+\.\d+ "
)
_MENTION = re.compile(
    r"(?i)(?<![\w-])(?:py)?(torch|ipex|intel.extension.for.pytorch)(?![\w-])\D{0,40}\d+\.\d+"
)
# A plain word right after the version makes it a sentence: "PyTorch 2.2 works fine".
_COLUMNS = re.compile(rf"{_NAME}[\s|]+(\d+\.[\w.+!]+|\d{{4,}})(?! [A-Za-z']+(?:[ ,.!?:]|$))(?:[\s|]+(/)?|$)")
_JSON = re.compile(rf'"name":\s*"{_NAME}",\s*"version":\s*"([^"\s]+)"')
_DIRECT = re.compile(rf"{_NAME} @ (\S+)|-e \S+#egg={_NAME}")
_WHEEL_VERSION = re.compile(r"/[\w.]+-(\d[^-/]*)-[^/]*\.whl")
_MARKUP = re.compile(r"[\s>*`|#-]*(?:\[(pip\d?|conda)\]\s*)?")
# Markdown's escapes, and what a web page or a joined file leaves between the letters.
_INVISIBLE = re.compile(r"\\(?=[][_+-])|[\u200b\ufeff]|\x1b\[[\d;]*m")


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
    # collect_env's headings say what was imported; its lists may also have shadowed copies.
    stated: dict[str, str] = {}
    lists: dict[str, dict[str, str]] = {"conda": {}, "pip": {}}
    direct, unread = [], []
    for name, version in (*_JSON.findall(text), *_SHOWN.findall(text)):
        _add(stated, name, version)
    for raw in _INVISIBLE.sub("", text).splitlines():
        raw = raw[stamp.end() :] if (stamp := _STAMP.match(raw)) else raw
        markup = _MARKUP.match(raw)
        assert markup
        line, into = raw[markup.end() :].strip(), lists[markup[1].rstrip("3")] if markup[1] else stated
        if found := _DIRECT.match(raw.strip()) or _DIRECT.match(line):
            direct.append(package_name(found[1] or found[3]))
            if wheel := _WHEEL_VERSION.search((found[2] or "").replace("%2B", "+")):
                _add(into, direct[-1], wheel[1])
        elif entry := _entry(line, commented="#" in markup[0], listed=bool(markup[0].strip())):
            name, version, local = entry
            _add(into, name, version, shadowed=into is lists["conda"])
            direct += [package_name(name)] * local
        elif "#" not in markup[0]:
            unread.append(line)
        if "#" not in markup[0]:
            words = _INSTALLED if line.startswith("Successfully installed") else _PIN_AMONG_WORDS
            labelled = (each for each in _LABELLED.findall(line) if package_name(each[0]) in _KNOWN)
            for name, version in (*words.findall(line.partition(" #")[0].partition(";")[0]), *labelled):
                _add(into, name, version)
    versions = lists["conda"] | lists["pip"] | stated
    for line, mention in ((text, mention) for text in unread for mention in _MENTION.finditer(text)):
        if (name := package_name(mention[1])) not in (*versions, *direct):
            raise ReproError(
                f"cannot tell the version of {name} from {line[:100]!r}; write it as {name}==VERSION"
            )
    return Reported(versions, tuple(name for name in direct if name not in versions), tuple(direct))


def _entry(line: str, *, commented: bool, listed: bool) -> tuple[str, str, bool] | None:
    """A name, its version, and whether it is installed from a folder."""
    if found := _HEADING.match(line):
        # collect_env means the program, and not the wheel of that name.
        return None if found[1] == "CMake" else (found[1], found[2], False)
    if commented:
        return None
    if (found := _LABELLED.match(line)) and (package_name(found[1]) in _KNOWN or found[2].count(".") == 2):
        return found[1], found[2], False
    if found := _PINNED.match(line):
        # With one sign it is conda's form, or an assignment.
        conda = " =" not in found[0] and (found[4] or (listed and found[1].islower()))
        return (
            (found[1], found[3], False)
            if len(found[2]) > 1 or conda or package_name(found[1]) in _KNOWN
            else None
        )
    return (found[1], found[2], bool(found[3])) if (found := _COLUMNS.match(line)) else None


def _add(versions: dict[str, str], typed: str, text: str, *, shadowed: bool = False) -> None:
    name, version = package_name(typed), _valid(text)
    if version is None or _NO_PACKAGES.fullmatch(name):
        return
    shorter, longer = sorted((versions.get(name, version), version), key=len)
    if not (shadowed or re.match(rf"{re.escape(shorter)}([+.]|$)", longer)):
        raise ReproError(f"the report has both {name} {versions[name]} and {version}; keep one environment")
    versions[name] = version if shadowed else longer


def _valid(version: str) -> str | None:
    try:
        return str(Version(version))
    except InvalidVersion:
        return None
