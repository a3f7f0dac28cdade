"""A set of installed versions."""

from msgspec import Struct

KEY_PACKAGES = ("torch", "intel-extension-for-pytorch", "torchvision", "triton", "numpy", "pyopencl")


class Environment(Struct, frozen=True, kw_only=True):
    python: str
    """The interpreter's path."""
    version: str
    packages: dict[str, str]
    """Every installed distribution, by normalized name."""
