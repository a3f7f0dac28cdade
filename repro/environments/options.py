"""The options that choose an environment, for the command line and for pytest alike."""

from typing import NamedTuple


class Option(NamedTuple):
    name: str
    metavar: str | None
    """None for a flag."""
    help: str
    repeats: bool = False

    @property
    def keyword(self) -> str:
        return "with_" if self.name == "with" else self.name.replace("-", "_")


CACHE_DIR = Option(
    "cache-dir", "DIR", "Where environments are kept. Default: $REPRO_CACHE_DIR, or ~/.cache/repro."
)
FETCH_ONLY = Option("fetch-only", None, "Build the environments for a later --offline, and run nothing.")
OPTIONS = (
    Option("python", "PATH", "The interpreter under test. Default: this one."),
    Option("with", "SPEC", "Build an environment with this release, such as ipex==1.12.0.", True),
    Option("with-report", "FILE", "Take versions from collect_env, pip list or pip freeze output."),
    Option("base", "PYTHON", "Keep this environment's other packages. It is not changed."),
    Option("index", "URL", "One more package index, such as one of +cpu or +xpu builds.", True),
    Option("find-links", "DIR", "A folder of wheels.", True),
    Option("cpu", None, "No GPU is needed: take CPU builds where an index has them."),
    Option("offline", None, "Use only cached environments."),
    FETCH_ONLY,
    CACHE_DIR,
    Option("cache-budget", "SIZE", "The cache's size. Default: $REPRO_CACHE_BUDGET, or 30GB."),
)
