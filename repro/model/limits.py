"""What a case is allowed."""

from msgspec import Struct


class Limits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    timeout: float | None = None
    stall: float | None = None
    resources: dict[str, int] = {}
    """Soft resource limits by lower-case name: `{"stack": 1 << 30}`. -1 is unlimited."""
    writable: tuple[str, ...] | None = None
    """When set, Landlock denies the script every write outside these paths."""
