"""`python -m benchmarks [NAME...]` runs the benchmarks. See docs/benchmarks.md."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import inspection, locate, outcomes, scripts, suites
from benchmarks.bench import AS_FOR_USERS, CHECKOUT, Bench


def _program(name: str, *args: str) -> Callable[[Bench], None]:
    def run(bench: Bench) -> None:
        command = [sys.executable, "-m", f"benchmarks.{name}", *args]
        subprocess.run(command, env=AS_FOR_USERS, cwd=CHECKOUT, check=True)

    return run


BENCHMARKS: dict[str, Callable[[Bench], None]] = {
    "start-up": scripts.start_up,
    "many": scripts.many,
    "cases": scripts.cases,
    "scale": scripts.scale,
    "evidence": scripts.evidence,
    "locate": locate.locate,
    "inspect": inspection.inspection,
    "forked": suites.forked,
    "faulty": suites.faulty,
    "unrelated": suites.unrelated,
    "outcomes": outcomes.outcomes,
    "history": _program("history"),
    "reduce": _program("reduce_scripts"),
    "bisect": _program("bisect_releases"),
    "bisect-slow": _program("bisect_releases", "--rate=25"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: all")
parser.add_argument("--python", default=sys.executable, help="an interpreter with the `ipex` extra")
options = parser.parse_args()
if unknown := set(options.names) - set(BENCHMARKS):
    parser.error(f"no such benchmark: {', '.join(unknown)}")
with tempfile.TemporaryDirectory(prefix="repro-benchmarks-") as folder:
    shared = Bench(Path(folder), options.python)
    for chosen in options.names or BENCHMARKS:
        BENCHMARKS[chosen](shared)
