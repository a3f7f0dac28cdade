"""A workload with its limits and its description."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from repro.model.outcome import Outcome
from repro.model.workload import AnyWorkload


class Limits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    timeout: float | None = None
    stall: float | None = None
    memory: int | None = None
    """Bytes, for all its processes together."""
    resources: dict[str, int] = {}
    """Soft resource limits by lower-case name: `{"stack": 1 << 30}`. -1 is unlimited."""
    writable: tuple[str, ...] | None = None
    """When set, Landlock denies the script every write outside these paths."""


class Description(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a case is for. Nothing here changes how it runs."""

    variant: str | None = None
    given_args: tuple[str, ...] = ()
    """The last of its arguments, which the user gave; the others come from its header."""
    given_env: tuple[str, ...] = ()
    """The names of the variables that the user gave."""
    device: str | None = None
    device_name: str = ""
    """The device of that kind which it is given."""
    gpu: str = ""
    """The address of the GPU that it is given, or that it is expected to take."""
    needs_gpu: bool | None = None
    """None when the header is silent."""
    marks: tuple[str, ...] = ()
    report: str | None = None
    """Link to the upstream report."""
    reported_outcome: Outcome | None = None
    """Set on the variants that repeat the report."""
    reported_versions: dict[str, str] = {}
    control: str | None = None
    """Name of the case that should pass when this one fails."""
    full_size: bool = False
    """It has the arguments of its header's `full-size` table."""
    reduced: bool = False
    """It runs below the reported size, so other kernels may be picked."""


class Case(Struct, frozen=True, omit_defaults=True):
    name: str
    """Stable across machines and runs: `conv_backward.py[ipex]`."""
    workload: AnyWorkload
    limits: Limits = Limits()
    description: Description = Description()
    aided: bool = False
    """It runs under the aids of `--locate`, which make a failure strike at its cause."""

    def with_env(self, changes: Mapping[str, Any]) -> "Case":
        return self.with_workload(env={**self.workload.env, **changes})

    def with_workload(self, **changes: Any) -> "Case":
        return replace(self, workload=replace(self.workload, **changes))

    def with_limits(self, **changes: Any) -> "Case":
        return replace(self, limits=replace(self.limits, **changes))

    def renamed(self, name: str, control: str | None) -> "Case":
        return replace(self, name=name, description=replace(self.description, control=control))
