"""Which releases and builds go together, where their metadata does not say."""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from repro.environments.indexes.catalog import Release
from repro.environments.resolve.specs import is_exact
from repro.errors import Unavailable
from repro.model.packages import BUILT_ON_TORCH, FAMILY, IPEX, TORCH

# Facts about past releases, so the next release needs no line here.
_UNDECLARED_LIMITS = (
    (TORCH, "<2.3.dev0", "numpy<2"),
    (TORCH, "<2.2.dev0", "setuptools<70"),
    (IPEX, "<2.4.dev0", "numpy<2"),
    (IPEX, "<2.6.dev0", "setuptools<70"),
    # Early torchvision pins no torch, so a resolver falls back to it when nothing else fits.
    (TORCH, ">=1.4", "torchvision>=0.5"),
)
_INDEX_OF_BUILD = {
    TORCH: "https://download.pytorch.org/whl/{}",
    IPEX: "https://pytorch-extension.intel.com/release-whl/stable/{}/us/",
}


def undeclared_limits(versions: Mapping[str, str]) -> list[Requirement]:
    limits = [
        Requirement(limit)
        for name, affected, limit in _UNDECLARED_LIMITS
        if name in versions and SpecifierSet(affected).contains(versions[name], prereleases=True)
    ]
    if TORCH in versions and Version(versions[TORCH]).is_prerelease:
        # uv takes a pre-release only of a package whose specifier names one.
        limits = [limit for limit in limits if limit.name not in BUILT_ON_TORCH]
        limits += [Requirement(f"{name}>=0.5.dev0") for name in BUILT_ON_TORCH]
    return limits


def series(version: str) -> tuple[int, int]:
    parsed = Version(version)
    return parsed.major, parsed.minor


def torch_for_ipex(ipex: str, torches: Sequence[Release]) -> list[Release]:
    """The builds of the torch that this IPEX was made for: IPEX 1.12.100 for torch 1.12.1."""
    same = [torch for torch in torches if series(torch.version) == series(ipex)]
    if Version(ipex).local in ("xpu", "gpu"):
        same = [t for t in same if _is_intel_build(t.parsed)] or same
    else:
        same = [t for t in same if not t.parsed.is_prerelease] or same
    patch = Version(ipex).micro // 100
    nearest = min(
        (t.parsed.micro for t in same), key=lambda own: (own > patch, abs(own - patch)), default=None
    )
    return [torch for torch in same if torch.parsed.micro == nearest]


def ipex_for_torch(torch: str, ipexes: Sequence[Release]) -> list[Release]:
    same = [ipex for ipex in ipexes if series(ipex.version) == series(torch)]
    xpu = _is_intel_build(Version(torch))
    same = [ipex for ipex in same if (ipex.parsed.local in ("xpu", "gpu")) == xpu] or same
    patch = Version(torch).micro
    nearest = min(
        (i.parsed.micro for i in same), key=lambda own: (abs(own // 100 - patch), own), default=None
    )
    return [ipex for ipex in same if ipex.parsed.micro == nearest]


def _is_intel_build(torch: Version) -> bool:
    return torch.local in ("xpu", "cxx11.abi") or torch.pre == ("a", 0)


def best(releases: Sequence[Release], *, cpu: bool) -> Release:
    """The newest, and of its builds a CPU one only when that is asked for or the only one."""

    def rank(release: Release) -> tuple[object, ...]:
        version = release.parsed
        return Version(version.public), (version.local or "").startswith("cpu") == cpu, version

    return max(releases, key=rank)


def matching(spec: Requirement, releases: Sequence[Release]) -> list[Release]:
    """Pre-releases and yanked releases count only when they are named, or when nothing else matches."""
    if not releases:
        raise Unavailable(f"no index has a package {spec.name!r} for this platform")
    found = [release for release in releases if spec.specifier.contains(release.version, prereleases=True)]
    if not found:
        raise Unavailable(_unknown_version(spec, releases))
    if is_exact(spec):
        return found
    found = [r for r in found if spec.specifier.prereleases or not r.parsed.is_prerelease] or found
    return [release for release in found if release.yanked is None] or found


def _unknown_version(spec: Requirement, releases: Sequence[Release]) -> str:
    try:
        wanted = Version(min(part.version for part in spec.specifier).removesuffix(".*"))
    except InvalidVersion:
        return f"no index has {spec.name}{spec.specifier}"
    below = [release.version for release in releases if release.parsed < wanted]
    above = [release.version for release in releases if release.parsed >= wanted]
    message = f"no index has {spec.name}{spec.specifier}; the nearest are {', '.join(below[-3:] + above[:3])}"
    if spec.name in FAMILY and (wanted.local or wanted.is_devrelease):
        intel = spec.name == IPEX or wanted.local == "cxx11.abi"
        build = "xpu" if wanted.local in ("gpu", "cxx11.abi") else wanted.local or "cpu"
        folder = f"nightly/{build}" if wanted.is_devrelease and not intel else build
        index = _INDEX_OF_BUILD[IPEX if intel else TORCH].format(folder)
        message += f". Such builds have their own index: --index {index}"
    return message


def nearest(version: str, releases: Sequence[Release]) -> list[Release]:
    """What best stands for a version seen elsewhere: itself, another build of it, or one of its series."""
    wanted = Version(version)
    same = [release for release in releases if series(release.version) == series(version)]

    def distance(release: Release) -> tuple[object, ...]:
        own = release.parsed
        patch = abs(own.micro - wanted.micro)
        return own.public != wanted.public, patch, own.is_prerelease, own.local != wanted.local

    closest = min(map(distance, same), default=None)
    return [release for release in same if distance(release) == closest]
