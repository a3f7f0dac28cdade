"""Times `repro bisect` beside a plain loop of `uv venv`, `uv pip install` and a run, both from a cold cache.

    python -m benchmarks.bisect_releases [FIRST.py OTHER.py...] --good 2.1.2 --bad 2.6.0 --rate 25

Each script must pass on the good release and fail on the bad one. The first is bisected from a cold cache,
and the others in turn with the cache as it then is. Then all that is done again with `--no-shortcuts`.
About 21 GB are used, and freed at the end.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from benchmarks.mirror import mirror
from repro.environments.indexes.catalog import Catalog
from repro.environments.indexes.settings import Indexes

REGRESSIONS = Path(__file__).resolve().with_name("regressions")
# Both sides use the default index alone, and may keep bytecode.
VARIABLES = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PIP_", "UV_", "REPRO_", "PYTHONDONTWRITEBYTECODE"))
} | {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never"}


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    peak_bytes: int = 0
    load: float = 0

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s, {self.cpu_seconds:.0f} s of CPU, "
            f"disk grew by at most {self.peak_bytes / 1e9:.1f} GB, load {self.load:.1f} before"
        )


@contextmanager
def measured(folder: Path) -> Iterator[Cost]:
    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def watch_disk() -> None:
        while not done.wait(0.25):
            cost.peak_bytes = max(cost.peak_bytes, shutil.disk_usage(folder).used - used)

    os.sync()
    cost, done, used = Cost(load=os.getloadavg()[0]), threading.Event(), shutil.disk_usage(folder).used
    threading.Thread(target=watch_disk, daemon=True).start()
    start, cpu_before = time.monotonic(), cpu()
    yield cost
    cost.seconds, cost.cpu_seconds = time.monotonic() - start, cpu() - cpu_before
    done.set()


def plain_loop(script: Path, versions: list[str], folder: Path) -> tuple[str, str]:
    """Checks both ends and halves, with one uv cache for all and one run for each release."""

    def fails(version: str) -> bool:
        start, venv = time.monotonic(), str(folder / version)
        for args in (
            ["venv", "--python", sys.executable, venv],
            ["pip", "install", "--python", venv, f"torch=={version}", "numpy<2"],
        ):
            subprocess.run(
                [find_uv_bin(), *args, "-q", "--cache-dir", folder / "uv"], env=VARIABLES, check=True
            )
        status = subprocess.run([f"{venv}/bin/python", script], env=VARIABLES, capture_output=True).returncode
        print(f"  torch {version}: status {status} after {time.monotonic() - start:.1f} s", flush=True)
        return status != 0

    good, bad = 0, len(versions) - 1
    if fails(versions[good]) or not fails(versions[bad]):
        raise SystemExit("the ends are not as claimed")
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if fails(versions[middle]) else (middle, bad)
    return versions[good], versions[bad]


def harness(script: Path, good: str, bad: str, folder: Path, *more: str) -> tuple[str, str]:
    command: list[str | Path] = [sys.executable, "-m", "repro", "bisect", script, "--json", *more]
    command += ["--good", good, "--bad", bad, "--cache-dir", folder, "--results", folder / "results"]
    answer = json.loads(subprocess.run(command, env=VARIABLES, stdout=subprocess.PIPE, check=True).stdout)
    return answer["good"]["torch"], answer["bad"]["torch"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scripts", nargs="*", type=Path, default=sorted(REGRESSIONS.glob("*.py")))
    parser.add_argument("--good", default="2.1.2")
    parser.add_argument("--bad", default="2.6.0")
    parser.add_argument("--folder", type=Path, help="where to put the caches")
    parser.add_argument("--rate", type=float, help="go through a mirror that is held to so many MB/s")
    options = parser.parse_args()

    answers = set()
    with ExitStack() as stack:
        if options.rate:
            VARIABLES["UV_DEFAULT_INDEX"] = stack.enter_context(mirror(options.rate))
        for more in ([], ["--no-shortcuts"]):
            with tempfile.TemporaryDirectory(dir=options.folder) as name:
                for number, script in enumerate(options.scripts):
                    with measured(Path(name)) as cost:
                        pair = harness(script, options.good, options.bad, Path(name), *more)
                    print(
                        "repro bisect",
                        script.name,
                        *more,
                        "warm:" if number else "cold:",
                        pair,
                        cost,
                        flush=True,
                    )
                    answers |= set() if number else {pair}
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        releases = Catalog(Indexes(), folder, offline=False).releases("torch")
        versions = [r.version for r in releases if Version(options.good) <= r.parsed <= Version(options.bad)]
        with measured(folder) as cost:
            pair = plain_loop(options.scripts[0], versions, folder)
        print("plain loop, cold:", pair, cost, flush=True)
    if answers != {pair}:
        raise SystemExit("the answers differ")


if __name__ == "__main__":
    main()
