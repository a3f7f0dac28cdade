"""Which interpreter a case runs in. Every command imports this, so the rest is imported on use."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from repro.environments.cache.kernel_caches import interpreter_identity, with_kernel_caches
from repro.environments.cache.location import cache_folder
from repro.machine.interpreters import require_python
from repro.machine.variables import without_credentials
from repro.model.case import Case

if TYPE_CHECKING:
    from repro.environments.provisioner import Workshop


@dataclass
class Target:
    python: str | None = None
    specs: Sequence[str] = ()
    report: str | None = None
    base: str | None = None
    indexes: Sequence[str] = field(default=(), repr=False)
    find_links: Sequence[str] = field(default=(), repr=False)
    cpu: bool = False
    offline: bool = False
    fetch_only: bool = False
    """Callers prepare every case and run none."""
    cache_dir: str | None = None
    cache_budget: str | None = None
    notify: Callable[[str], None] = field(default=lambda _: None, repr=False)
    """Takes what a person should know: a download, a yanked release, an inexact match."""

    @property
    def builds(self) -> bool:
        return bool(self.specs or self.report or self.base)

    @cached_property
    def workshop(self) -> "Workshop":
        from repro.environments.provisioner import Workshop

        return Workshop(self)

    def python_for(self, case: Case) -> str:
        return self.prepare(case)[1]

    def prepare(self, case: Case) -> tuple[Case, str]:
        """The case as it must run in its environment, and that environment's interpreter."""
        if self.builds:
            return self.workshop.prepare(case)
        if self.fetch_only:
            self.notify("there is nothing to fetch without --with, --with-report or --base")
        python = self.python or sys.executable
        if case.command and self.python:
            case = case.first_on_path(os.path.dirname(require_python(self.python)))
        # A cache that the user has placed may be the cause, and is part of what `python script.py` does.
        root = cache_folder(self.cache_dir)
        return with_kernel_caches(case, root, interpreter_identity(python), keep=os.environ), python

    def arguments(self) -> list[str]:
        """The options that choose this target again, without credentials."""
        from repro.environments.options import OPTIONS

        words = []
        for option in OPTIONS:
            value = getattr(self, option.field)
            if value and option.field != "fetch_only":
                for item in value if option.repeats else [value]:
                    shown = (
                        [re.sub(r"(://\S*?)\?\S*", r"\1", without_credentials(item))]
                        if option.metavar
                        else []
                    )
                    words += [f"--{option.name}", *shown]
        return words
