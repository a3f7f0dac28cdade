"""The packages that we know by name."""

from collections.abc import Iterable, Mapping

TORCH = "torch"
IPEX = "intel-extension-for-pytorch"
PYTHON = "python"
BUILT_ON_TORCH = ("torchvision", "torchaudio")
FAMILY = (IPEX, TORCH, *BUILT_ON_TORCH)
"""Each decides the versions of those after it."""

KEY_PACKAGES = (TORCH, IPEX, "torchvision", "triton", "numpy", "pyopencl")
WELL_KNOWN_IMPORTS = {
    "intel_extension_for_pytorch": IPEX,
    "torch": TORCH,
    "functorch": TORCH,
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "numpy": "numpy",
    "scipy": "scipy",
    "pandas": "pandas",
    "PIL": "pillow",
    "pyopencl": "pyopencl",
    "psutil": "psutil",
    "pytest": "pytest",
    "IPython": "ipython",
    "setuptools": "setuptools",
    "packaging": "packaging",
    "tqdm": "tqdm",
    "yaml": "pyyaml",
}
"""Only these are installed on the strength of an import alone."""
NICKNAMES = {"ipex": IPEX, "pytorch": TORCH, "cpython": PYTHON, "python3": PYTHON}


def headline(versions: Mapping[str, str], named: Iterable[str] = ()) -> str:
    """The versions that a person knows an environment by."""
    shown = [name for name in dict.fromkeys((*named, *FAMILY, "numpy")) if name in versions]
    shown = shown or [name for name in versions if name != PYTHON][:4]
    return ", ".join(f"{name} {versions[name]}" for name in (*shown, PYTHON))
