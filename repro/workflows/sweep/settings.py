"""The settings file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from repro.disk import read_text
from repro.errors import ReproError

BUILT_IN = Path(__file__).with_name("settings.toml")
EMPTY = "{empty}"
"""As a variable's value: a new, empty folder for each run."""

Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z")]
Text = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]
Limit = Literal["stack", "as", "data", "memlock", "nofile", "nproc"]


class Setting(Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1)]
    note: str = ""
    group: str = ""
    """Once one of a group avoids the failure, the later, harsher ones are left out."""
    libraries: tuple[str, ...] = ()
    cpu_model: str = ""
    cpu_has: tuple[str, ...] = ()
    cpu_has_one_of: tuple[str, ...] = ()
    least_cores: int = 1
    env: dict[Variable, Text | int] = {}
    prepend: dict[Variable, Text] = {}
    unset: tuple[Variable, ...] = ()
    limits: dict[Limit, Annotated[int, Meta(ge=0)] | Literal["unlimited"]] = {}
    each: Literal["import order", "OpenCL driver"] | None = None


class _SettingsFile(Struct, forbid_unknown_fields=True):
    setting: list[Setting]


def read_settings(extra: Sequence[Path] = ()) -> list[Setting]:
    """The built-in settings, then the user's. A later one replaces an earlier one of the same name."""
    return list({setting.name: setting for path in (BUILT_IN, *extra) for setting in _read(path)}.values())


def _read(path: Path) -> list[Setting]:
    try:
        text = read_text(path, "a settings file")
        settings = msgspec.toml.decode(text, type=_SettingsFile).setting
    except msgspec.DecodeError as error:
        raise ReproError(f"{path}: bad settings: {error}") from error
    for setting in settings:
        if not (setting.env or setting.prepend or setting.unset or setting.limits or setting.each):
            raise ReproError(
                f"{path}: {setting.name!r} changes nothing; give it env, prepend, unset or limits"
            )
    return settings
