"""Times `repro compare` and `repro report` as whole commands, on large stored histories.

Every result is a copy of a real one, with its backtrace and libraries. One in twenty is a crash.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from repro.model.case import Case
from repro.model.evidence import Library
from repro.model.machine import Environment
from repro.model.result import Result
from repro.model.workload import Script
from repro.session import Session
from repro.store.journal import describe_run
from repro.store.records import NightlyPlan

REPEATS = 5
# What a process that imported torch has mapped.
LIBRARIES = [
    Library(runtime, f"/opt/environment/lib/python3.11/site-packages/torch/lib/lib{runtime}.so", "2.8.0")
    for runtime in ("OpenMP", "MKL", "oneDNN", "CUDA")
]


def real_results(folder: Path) -> tuple[Result, Result, Environment]:
    results = []
    with Session() as session:
        for name, source in {
            "passes": "print('done')",
            "crashes": "import ctypes\nctypes.string_at(8)",
        }.items():
            script = folder / f"{name}.py"
            script.write_text(f"print('step\\n' * 100)\n{source}\n")
            result = session.run(case := Case(name, Script(str(script))))
            results.append(replace(result, evidence=replace(result.evidence, libraries=LIBRARIES)))
        return results[0], results[1], session.environment(case)


def write_history(results: Path, runs: int, cases: int) -> None:
    results.mkdir()
    passed, crashed, environment = real_results(results)
    rng, first = random.Random(0), describe_run(plan=NightlyPlan(digest=""))
    for night in range(runs):
        machine = replace(first.fingerprint, kernel=f"6.{night // 30}")
        info = replace(first, started=first.started + timedelta(days=night), fingerprint=machine)
        with Session(results=results) as session:
            journal = session.store_in(info=info)
            journal.use(environment)
            for index in range(cases):
                name = f"cases/scenario_{index}.py"
                model = crashed if rng.random() < 0.05 else passed
                journal.begin(Case(name, Script(name)), sync=False)
                journal.end(replace(model, case=name, seconds=1 + rng.random()), sync=False)


def seconds(status: int, *args: str | Path) -> str:
    times, before = [], sum(os.times()[2:4])
    for _ in range(REPEATS):
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "repro", *args], capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        if done.returncode != status:
            raise SystemExit(done.stderr)
    return f"{median(times):.2f} s, {(sum(os.times()[2:4]) - before) / REPEATS:.2f} s of CPU"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pair, year = Path(scratch, "pair"), Path(scratch, "year")
        write_history(pair, runs=2, cases=10_000)
        write_history(year, runs=365, cases=200)
        taken = seconds(1, "compare", "previous", "last", "--results", pair)
        print(f"compare, 2 runs of 10,000 results: {taken} (goal: 1 s)")
        taken = seconds(0, "report", year)
        megabytes = (year / "report.html").stat().st_size / 1e6
        print(f"report, 365 runs of 200 cases: {taken} (goal: 5 s), {megabytes:.1f} MB")
        print(f"medians of {REPEATS}; load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
