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
_XPU_LABELS = ("xpu", "cxx11.abi")
# Until 2.5 each XPU IPEX came with its own patched torch, and with a torchvision that need not pin it.
_INTELS_BUILDS = {
    "1.13.10": ("1.13.0a0+gitb1dde16", "0.14.1a0+0504df5"),
    "1.13.120": ("1.13.0a0+git6c9b55e", "0.14.1a0+5e8e2f1"),
    "2.0.110": ("2.0.1a0+cxx11.abi", "0.15.2a0+cxx11.abi"),
    "2.1.10": ("2.1.0a0+cxx11.abi", "0.16.0a0+cxx11.abi"),
    "2.1.20": ("2.1.0.post0+cxx11.abi", "0.16.0.post0+cxx11.abi"),
    "2.1.30": ("2.1.0.post2+cxx11.abi", "0.16.0.post2+cxx11.abi"),
    "2.1.40": ("2.1.0.post3+cxx11.abi", "0.16.0.post3+cxx11.abi"),
    "2.3.110": ("2.3.1+cxx11.abi", "0.18.1+cxx11.abi"),
    "2.5.10": ("2.5.1+cxx11.abi", "0.20.1+cxx11.abi"),
}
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
    return limits + (_intels_limits(versions[TORCH]) if TORCH in versions else [])


def _intels_limits(torch: str) -> list[Requirement]:
    """Intel's torchvision and torchaudio go with their own torch, and with no other."""
    if vision := _intels_torchvision(torch):
        audio = [Requirement(f"torchaudio=={torch}")] if series(torch) >= (2, 1) else []
        return [Requirement(f"torchvision=={vision}"), *audio]
    audios, visions = (",!=".join(column) for column in zip(*_INTELS_BUILDS.values(), strict=True))
    return [Requirement(f"torchvision!={visions}"), Requirement(f"torchaudio!={audios}")]


def series(version: str) -> tuple[int, int]:
    parsed = Version(version)
    return parsed.major, parsed.minor


def _intels_torchvision(torch: str) -> str | None:
    return dict(_INTELS_BUILDS.values()).get(torch)


def built_alike(torch: str, other: str) -> bool:
    return Version(torch).local == Version(other).local or other == _intels_torchvision(torch)


def xpu_torch_of(ipex: str) -> str | None:
    """The torch that an XPU IPEX was built for; None for any other IPEX."""
    version = Version(ipex)
    # Intel gave one XPU release no label.
    if version.local not in ("xpu", "gpu") and ipex != "2.1.30.post0":
        return None
    if version.base_version in _INTELS_BUILDS:
        return _INTELS_BUILDS[version.base_version][0]
    return f"{version.major}.{version.minor}.0{'a0' if version.local == 'gpu' else '+xpu'}"


def suits(ipex: str, torch: str) -> bool:
    """Within a series, a CPU IPEX takes any build, and any IPEX takes a torch built from source."""
    needed, own = xpu_torch_of(ipex), Version(torch)
    from_source = own.pre == ("a", 0) and not _intels_torchvision(torch)
    fits = not needed or torch == needed or from_source or own.local == Version(needed).local == "xpu"
    return fits and series(ipex) == series(torch)


def torch_for_ipex(ipex: str, torches: Sequence[Release]) -> list[Release]:
    """The builds of the torch that this IPEX was made for: IPEX 1.12.100 for torch 1.12.1."""
    same = [torch for torch in torches if suits(ipex, torch.version)]
    if needed := xpu_torch_of(ipex):
        same = [t for t in same if t.version == needed] or same
    else:
        same = [t for t in same if not (t.parsed.is_prerelease or is_xpu_torch(t.version))] or same
    patch = Version(ipex).micro // 100
    nearest = min(
        (t.parsed.micro for t in same), key=lambda own: (own > patch, abs(own - patch)), default=None
    )
    return [torch for torch in same if torch.parsed.micro == nearest]


def ipex_for_torch(torch: str, ipexes: Sequence[Release]) -> list[Release]:
    same = [ipex for ipex in ipexes if suits(ipex.version, torch)]
    # A CPU IPEX has no kernels for the GPU that an XPU torch was chosen for.
    xpu = [ipex for ipex in same if xpu_torch_of(ipex.version)]
    same = xpu if xpu or Version(torch).local in _XPU_LABELS else same
    patch = Version(torch).micro
    nearest = min(
        (i.parsed.micro for i in same), key=lambda own: (abs(own // 100 - patch), own), default=None
    )
    return [ipex for ipex in same if ipex.parsed.micro == nearest]


def is_xpu_torch(torch: str) -> bool:
    """Any build from source may be one."""
    return Version(torch).local in _XPU_LABELS or Version(torch).pre == ("a", 0)


def no_partner(leader: str, version: str, limit: str) -> Unavailable:
    """For an IPEX without its torch, or a torch without its IPEX."""
    name = TORCH if leader == IPEX else IPEX
    wanted, advice = "{}.{}".format(*series(version)), ""
    if leader == IPEX and (torch := xpu_torch_of(version)):
        wanted, advice = torch, _index_advice(TORCH if torch.endswith("+xpu") else IPEX, "xpu")
    elif leader == TORCH and series(version) > (2, 8):
        advice = ". IPEX ended at 2.8; leave out the cases that use it"
    elif leader == TORCH and Version(version).local in _XPU_LABELS:
        wanted, advice = f"{wanted} for XPU", _index_advice(IPEX, "xpu")
    fits = f" that fits {name}{limit}" if limit else ""
    return Unavailable(f"{leader} {version} needs {name} {wanted}, and no index has one{fits}{advice}")


def _index_advice(publisher: str, build: str) -> str:
    return f". Such builds have their own index: --index {_INDEX_OF_BUILD[publisher].format(build)}"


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
        message += _index_advice(IPEX if intel else TORCH, folder)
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
