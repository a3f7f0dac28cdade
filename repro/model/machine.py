"""What a case runs on: a machine's fingerprint, its drivers and an environment."""

from typing import Literal

from msgspec import Struct

Api = Literal["CUDA", "Level Zero", "OpenCL"]
Vendor = Literal["intel", "nvidia", "amd"]
VENDOR_NAMES: dict[Vendor, str] = {"intel": "Intel", "nvidia": "NVIDIA", "amd": "AMD"}
CHECK_PREFIX = "check: "


def is_check(case: str) -> bool:
    """Whether a result comes from one of the harness's own device queries."""
    return case.startswith(CHECK_PREFIX)


class Cpu(Struct, frozen=True, kw_only=True):
    model: str
    microcode: str = ""
    flags: tuple[str, ...] = ()
    cores: int = 0
    """Those that this process may use."""


class Gpu(Struct, frozen=True, kw_only=True, omit_defaults=True):
    address: str
    """On the PCI bus; the device node's name in a sandbox that shows no bus."""
    vendor: Vendor
    name: str
    pci_id: str = ""
    uuid: str = ""
    integrated: bool = False
    tiles: int = 1
    kernel_driver: str = ""
    kernel_driver_version: str = ""
    bar: int = 0
    """Size in bytes of the window on the device's memory."""
    problem: str = ""
    """Why this user cannot use it, as far as files show."""
    withheld: bool = False
    """The problem is how a container, a scheduler or a virtual machine keeps a GPU to itself."""

    @property
    def label(self) -> str:
        return f"{self.name} at {self.address}"

    @property
    def small_bar(self) -> bool:
        return self.vendor == "intel" and not self.integrated and 0 < self.bar <= 256 << 20


class DriverFile(Struct, frozen=True, kw_only=True):
    """A driver's library, found without loading it."""

    api: Api
    name: str
    version: str
    """From the file's name."""
    path: str
    """Empty when the library is registered but absent."""
    size: int
    registered_as: str = ""
    """For one that is absent."""

    @property
    def library(self) -> str:
        return self.path or self.registered_as


class Fingerprint(Struct, frozen=True, kw_only=True):
    """Read from files alone. Python and the packages are in a run's environments."""

    system: str
    kernel: str
    architecture: str
    glibc: str
    cpu: Cpu
    memory: int
    limits: dict[str, int]
    """Soft limits; -1 is unlimited."""
    gpus: tuple[Gpu, ...] = ()
    driver_files: tuple[DriverFile, ...] = ()
    variables: dict[str, str] = {}


class Identity(Struct, frozen=True, kw_only=True):
    """Who made a run, and where. Never compared, and removed from upstream reports."""

    host: str
    user: str
    home: str
    name: str = ""
    """From `--machine` or `REPRO_MACHINE`."""

    @property
    def machine(self) -> str:
        return self.name or self.host


class Driver(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a loaded driver says of itself."""

    name: str
    version: str = ""
    devices: tuple[str, ...] = ()
    gpus: dict[int, str] = {}
    """The places in `devices` of those that are GPUs, each with its address if the driver gives one."""
    problem: str = ""
    failure: str = ""
    """Such as "crashing", for the entry that stands for all the drivers of a query that failed."""


class Environment(Struct, frozen=True, kw_only=True):
    """A set of installed versions."""

    python: str
    """The interpreter's path."""
    version: str
    packages: dict[str, str]
    """Every installed distribution, by normalized name."""
