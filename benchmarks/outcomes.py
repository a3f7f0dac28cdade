"""Which tool names each fault rightly. The programs are those of the outcome tests."""

import json
import re
import runpy
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.bench import AS_FOR_USERS, CHECKOUT, FORKING, Bench
from repro.model.outcome import CRASH_BY_SIGNAL
from repro.store.runs import find_run, read_run

LIMIT, PATIENCE = 5, 15
TEST = """
import runpy, pytest
def test_it():
    try:
        runpy.run_path({script!r}, run_name="__main__")
    except SystemExit as stop:
        if stop.code == 77:
            pytest.skip()
        assert not stop.code
"""


def _programs() -> tuple[str, dict[str, tuple[str, str]]]:
    table = runpy.run_path(str(CHECKOUT / "tests" / "programs.py"))
    programs = table["ENDINGS"] | {name: ("hang", source) for name, source in table["DEADLOCKS"].items()}
    programs |= {name: ("pass", source) for name, source in table["HEALTHY_WAITS"].items()}
    programs["is_slow"] = ("timeout", "for step in range(999):\n    time.sleep(0.1)\n    print(step)")
    return table["PRELUDE"], programs


def _run(command: list[str | Path], folder: Path) -> tuple[int | None, str]:
    """The status is None when the tool itself never ends."""
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            command, cwd=folder, env=AS_FOR_USERS, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        return process.wait(PATIENCE), (folder / "log").read_text(errors="replace")
    except psutil.TimeoutExpired:
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                member.kill()
        return None, ""


def _peer_verdict(status: int | None, text: str, expected: str) -> str:
    """A peer has fewer words than we do. It gets the credit if its text says the same thing."""
    if status is None:
        return "never ends"
    if status == 0:
        return "skip" if "1 skipped" in text else "pass"
    if re.search(r"Timeout \(?>", text):
        return "hang"
    if found := re.search(r"(?:CRASHED with|Signal|signal) (\d+)|with exit code -(\d+)", text):
        number = int(found[1] or found[2])
        return str(CRASH_BY_SIGNAL.get(signal.Signals(number).name, "killed")) if number else "early_exit"
    return "early_exit" if expected == "early_exit" else "error"


def _verdict(bench: Bench, tool: str, name: str, expected: str, source: str) -> str:
    script = bench.write(f"outcomes/{tool}/{name}/program.py", source)
    folder = script.parent
    if tool == "repro run":
        _, text = _run(
            [bench.program("repro", "repro"), "run", "--json", f"--timeout={LIMIT}", script], folder
        )
        return str(json.loads(next(line for line in text.splitlines() if line.startswith("{")))["outcome"])
    (folder / "test_it.py").write_text(TEST.format(script=str(script)))
    limit = f"--isolate-timeout={LIMIT}" if tool == "pytest-isolate" else f"--timeout={LIMIT}"
    status, text = _run([bench.program(tool), "-q", *FORKING[tool], limit], folder)
    if tool == "repro":
        return str(read_run(find_run(folder / "results")).results[0].outcome)
    return _peer_verdict(status, text, expected)


def outcomes(bench: Bench) -> None:
    prelude, programs = _programs()
    tools = ["repro run", *FORKING]
    for tool in FORKING:
        bench.program(tool)

    def row(name: str) -> list[str]:
        expected, source = programs[name]
        return [_verdict(bench, tool, name, expected, f"{prelude}{source}\n") for tool in tools]

    with ThreadPoolExecutor(3) as pool:
        rows = dict(zip(programs, pool.map(row, programs), strict=True))
    print("| program | expected |", " | ".join(tools), "|")
    for name, verdicts in rows.items():
        if set(verdicts) != {programs[name][0]}:
            print("|", " | ".join([name.replace("_", " "), programs[name][0], *verdicts]), "|")
    for column, tool in enumerate(tools):
        pairs = [(programs[name][0], verdicts[column]) for name, verdicts in rows.items()]
        right = sum(expected == got for expected, got in pairs)
        false_passes = sum(got == "pass" != expected for expected, got in pairs)
        print(f"{tool}: {right} of {len(pairs)} right, {false_passes} false passes")
