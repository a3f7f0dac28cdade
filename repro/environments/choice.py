"""The environment that the user asks for."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from repro.disk import Places
from repro.environments.options import FETCH_ONLY, OPTIONS
from repro.errors import ReproError
from repro.secrets import without_credentials


def listed(given: Places | None) -> tuple[str, ...]:
    """Where an option may be repeated, its keyword takes one value or several."""
    several = [given] if isinstance(given, str | os.PathLike) else given or ()
    return tuple(map(str, several))


@dataclass(frozen=True)
class EnvironmentChoice:
    python: str | None = None
    with_: tuple[str, ...] = ()
    with_report: str | None = None
    base: str | None = None
    index: tuple[str, ...] = field(default=(), repr=False)
    find_links: tuple[str, ...] = field(default=(), repr=False)
    cpu: bool = False
    offline: bool = False
    cache_dir: str | None = None
    cache_budget: str | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "EnvironmentChoice":
        plain: dict[str, Any] = dict(keywords)
        for option in (option for option in OPTIONS if option.metavar and option.keyword in plain):
            given = plain[option.keyword]
            plain[option.keyword] = listed(given) if option.repeats else given and str(given)
        return cls(**plain)

    @property
    def builds(self) -> bool:
        return bool(self.with_ or self.with_report or self.base)

    def check_online(self) -> None:
        if self.offline:
            raise ReproError("--fetch-only needs the network; leave out --offline")

    def arguments(self) -> list[str]:
        """The options that make this choice again, without credentials."""
        words = []
        for option in (option for option in OPTIONS if option is not FETCH_ONLY):
            value = getattr(self, option.keyword)
            for item in filter(None, value if option.repeats else [value]):
                words.append(f"--{option.name}")
                words += (
                    [re.sub(r"(://\S*?)\?\S*", r"\1", without_credentials(item))] if option.metavar else []
                )
        return words
