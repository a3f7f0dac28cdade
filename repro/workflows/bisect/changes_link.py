"""A link to the changes between two releases."""

import re
from importlib.metadata import distributions
from pathlib import Path

from packaging.version import Version

from repro.model.packages import IPEX, TORCH

_REPOSITORIES = {TORCH: "pytorch/pytorch", IPEX: "intel/intel-extension-for-pytorch"}
_GITHUB = re.compile(r"https?://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?(?:[/#\s]|$)")
_COMMIT = re.compile(
    r"^(?:git_version|git_revision|__(?:ipex_)?gitrev__)\s*=\s*['\"]([0-9a-f]{7,40})['\"]", re.MULTILINE
)


def changes_link(name: str, sides: list[tuple[str, Path]]) -> str | None:
    """Takes each side's version and site-packages. Commits are exact where tags are a convention."""
    sides = sorted(sides, key=lambda side: Version(side[0]))
    repository = _REPOSITORIES.get(name) or _repository(name, sides[1][1])
    versions = [Version(version) for version, _ in sides]
    if repository is None or versions[0].public == versions[1].public:
        return None
    tags = [f"v{version.public}" for version in versions]
    if name == IPEX:
        tags = [
            f"{tag}%2B{v.local or 'cpu'}" if v.local == "gpu" or v.release >= (1, 13) else tag
            for tag, v in zip(tags, versions, strict=True)
        ]
    if name != TORCH or any(version.is_prerelease for version in versions):
        tags = [_commit(name, site) or tag for tag, (_, site) in zip(tags, sides, strict=True)]
    return f"https://github.com/{repository}/compare/{tags[0]}...{tags[1]}"


def _repository(name: str, site: Path) -> str | None:
    for distribution in distributions(name=name, path=[str(site)]):
        links = [
            link for key in ("Project-URL", "Home-page") for link in distribution.metadata.get_all(key) or ()
        ]
        found = [match[1] for link in links for match in _GITHUB.finditer(link)]
        return next((repository for repository in found if not repository.startswith("sponsors/")), None)
    return None


def _commit(name: str, site: Path) -> str | None:
    for file in (site / name.replace("-", "_")).glob("*version.py"):
        if found := _COMMIT.search(file.read_text("utf-8", "replace")):
            return found[1]
    return None
