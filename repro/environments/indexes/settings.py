"""Where packages come from: the options, then uv's settings, then pip's."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
from msgspec import Struct

from repro.disk import read_text
from repro.errors import ReproError
from repro.secrets import without_credentials

_PYTORCH = "download.pytorch.org"
# They also have a few old releases of what torch depends on.
_PUBLIC_BUILDS = (_PYTORCH, "pytorch-extension.intel.com", "developer.intel.com")


class Indexes(Struct, frozen=True, kw_only=True):
    """The addresses may hold credentials: pass what is shown or stored through `scrub`."""

    default: str | None = None
    """None is PyPI."""
    extra: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    no_index: bool = False
    strategy: str = "first-index"
    private: tuple[str, ...] = ()
    """Those of `extra` whose packages no later index may supply."""
    ignored_codes: dict[str, list[int]] = {}
    """Each index's `ignore-error-codes`."""
    from_files: tuple[str, ...] = ()
    """The last of `extra`, left for uv to read: one named in a variable loses its file's settings."""

    def ignored_by_uv(self, index: str) -> list[int]:
        built_in = [403] * (urlsplit(index).hostname == _PYTORCH)
        return self.ignored_codes.get(index, built_in) if index in self.from_files else built_in

    def scrub(self, text: str) -> str:
        for address in filter(None, (self.default, *self.extra, *self.folders)):
            parts = urlsplit(address)
            for secret in filter(None, (parts.password or parts.username, parts.query)):
                for spelling in (secret, unquote(secret)):
                    text = re.sub(rf"(?<![\w.-]){re.escape(spelling)}(?![\w.-])", "****", text)
        return without_credentials(text)

    def identity(self) -> list[object]:
        """The same under a renewed token."""
        addresses = (self.default or "", *self.extra, *self.folders)
        return [*(without_credentials(a).partition("?")[0] for a in addresses), self.no_index, self.strategy]

    def uv_variables(self) -> dict[str, str]:
        """Variables, since every user of a machine can read a command line."""
        variables = {
            "UV_DEFAULT_INDEX": self.default,
            "UV_INDEX": " ".join(index for index in self.extra if index not in self.from_files),
            "UV_FIND_LINKS": ",".join(self.folders),
        }
        return {name: value for name, value in variables.items() if value}


class _Settings(Struct, kw_only=True):
    default: str | None = None
    extra: list[str] = []
    folders: list[str] = []
    no_index: bool = False
    strategy: str | None = None
    ignored_codes: dict[str, list[int]] = {}


def read_indexes(extra: Sequence[str] = (), folders: Sequence[str] = ()) -> Indexes:
    for place in (*extra, *folders):
        if "://" not in place and not Path(place).expanduser().is_dir():
            raise ReproError(f"{without_credentials(place)} is neither a folder nor an address")
    given = _Settings(extra=[*map(_address, extra)], folders=[*map(_address, folders)])
    uv = [_uv_variables(), *_uv_files()]
    pip = _pip_settings()
    # Whoever has told uv where to look does not also mean what pip was once told.
    layers = [given, *uv] if any(s.default or s.extra or s.no_index for s in uv) else [given, *uv, pip]
    # Under first-index, an index of +cpu builds would hide every other release of torch.
    strategy = "unsafe-first-match" if given.extra else "first-index"
    if pip.extra and layers[-1] is pip:
        # This is how pip reads its own setting.
        strategy = "unsafe-best-match"
    chosen = next((s.strategy for s in layers if s.strategy), None)
    extra = tuple(dict.fromkeys(address for s in layers for address in s.extra))
    codes = {address: own for s in reversed(layers) for address, own in s.ignored_codes.items()}
    from_files = tuple(dropwhile(lambda a: a not in codes or a in given.extra + uv[0].extra, extra))
    return Indexes(
        default=next((s.default for s in layers if s.default), None),
        extra=extra,
        folders=tuple(dict.fromkeys(address for s in layers for address in s.folders)),
        no_index=any(s.no_index for s in layers),
        strategy=chosen or strategy,
        private=() if chosen else tuple(a for a in given.extra if urlsplit(a).hostname not in _PUBLIC_BUILDS),
        ignored_codes=codes,
        from_files=from_files if from_files and _uv_reads_the_same_files() else (),
    )


def _address(place: str, start: Path = Path(), name: str | None = None) -> str:
    place = place.strip()
    if "://" not in place:
        return (start / Path(place).expanduser()).absolute().as_uri()
    try:
        urlsplit(place).port  # noqa: B018
    except ValueError:
        raise ReproError("an index address is malformed; write / ? # and @ in a password as %XX") from None
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', (name or '').upper())}_"
    login = [quote(os.environ.get(prefix + part, ""), safe="") for part in ("USERNAME", "PASSWORD")]
    return without_credentials(place).replace("://", f"://{':'.join(login)}@", 1) if any(login) else place


def _named_address(text: str) -> str:
    found = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return _address(found[2], name=found[1]) if found else _address(text)


def _uv_variables() -> _Settings:
    get = os.environ.get
    default = get("UV_DEFAULT_INDEX") or get("UV_INDEX_URL")
    return _Settings(
        default=_named_address(default) if default else None,
        extra=[*map(_named_address, f"{get('UV_INDEX', '')} {get('UV_EXTRA_INDEX_URL', '')}".split())],
        folders=[_address(place) for place in get("UV_FIND_LINKS", "").split(",") if place.strip()],
        strategy=get("UV_INDEX_STRATEGY"),
    )


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _config_folders() -> list[Path]:
    return [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]


def _is_on(value: str) -> bool:
    return value.strip().lower() in ("1", "true", "yes", "on")


def _uv_files() -> Iterator[_Settings]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        groups = [[Path(chosen)]]
    elif _is_on(os.environ.get("UV_NO_CONFIG", "")):
        return
    else:
        here = Path.cwd()
        project = [
            folder / name for folder in (here, *here.parents) for name in ("uv.toml", "pyproject.toml")
        ]
        system = [folder / "uv/uv.toml" for folder in (*_config_folders(), Path("/etc"))]
        groups = [project, [_config_home() / "uv/uv.toml"], system]
    for group in groups:
        for file in filter(os.path.isfile, group):
            try:
                table = msgspec.toml.decode(read_text(file, "a file of settings"))
                if file.name == "pyproject.toml" and (table := table.get("tool", {}).get("uv")) is None:
                    continue
                yield _uv_table(table | table.get("pip", {}), file.parent)
            except (OSError, ValueError, KeyError, TypeError, AttributeError, msgspec.DecodeError) as error:
                raise ReproError(f"cannot read uv's settings in {file}: {error}") from error
            break


def _uv_reads_the_same_files() -> bool:
    """In a member of a workspace, uv reads the root's."""
    above = filter(os.path.isfile, (folder / "pyproject.toml" for folder in Path.cwd().parents))
    workspace = any("workspace" in read_text(file, "a file of settings") for file in above)
    return not (workspace or os.environ.get("UV_PROJECT"))


def _uv_table(table: dict[str, Any], folder: Path) -> _Settings:
    settings = _Settings(
        default=_address(table["index-url"], folder) if "index-url" in table else None,
        folders=[_address(place, folder) for place in table.get("find-links", ())],
        no_index=table.get("no-index", False),
        strategy=table.get("index-strategy"),
    )
    for index in table.get("index", ()):
        address = _address(index["url"], folder, index.get("name"))
        if "ignore-error-codes" in index:
            settings.ignored_codes[address] = [*index["ignore-error-codes"]]
        if index.get("explicit"):
            continue
        if index.get("format") == "flat":
            settings.folders.append(address)
        elif index.get("default"):
            settings.default = address
        else:
            settings.extra.append(address)
    settings.extra += [_address(place, folder) for place in table.get("extra-index-url", ())]
    return settings


def _pip_settings() -> _Settings:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    files = [*(folder / "pip/pip.conf" for folder in _config_folders()), Path("/etc/pip.conf")]
    if not (chosen and os.path.exists(chosen)):
        files += [Path.home() / ".pip/pip.conf", _config_home() / "pip/pip.conf"]
    files += [Path(sys.prefix, "pip.conf"), *([Path(chosen)] if chosen else [])]
    parser = configparser.RawConfigParser(strict=False)
    for file in [] if chosen == os.devnull else files:
        try:
            parser.read_string(read_text(file, "a file of settings") if os.access(file, os.R_OK) else "")
        except configparser.Error:
            # The parser's message quotes the line, which may hold a password.
            raise ReproError(f"cannot read pip's settings in {file}") from None
    values = {
        key.replace("_", "-"): value
        for section in filter(parser.has_section, ("global", "install"))
        for key, value in parser.items(section)
    }

    def get(key: str) -> str:
        return os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or values.get(key, "")

    return _Settings(
        default=_address(get("index-url")) if get("index-url") else None,
        extra=[*map(_address, get("extra-index-url").split())],
        # pip passes over a folder that is gone; uv stops.
        folders=[
            _address(p) for p in get("find-links").split() if "://" in p or Path(p).expanduser().is_dir()
        ],
        no_index=_is_on(get("no-index")),
    )
