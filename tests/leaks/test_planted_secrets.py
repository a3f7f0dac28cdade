"""Plants secrets in every input of every command, and searches everything that was written."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from repro.engine.supervisor.output import HEAD, TAIL

MARK = "zq7plant"
JOB = f"""
# /// script
# [tool.repro]
# [[tool.repro.variants]]
# name = "v"
# env = {{ DB_PASSWORD = "{MARK}-header" }}
# args = ["--token", "{MARK}-variant"]
# ///
import os
import sys
import lib
import numpy
API_KEY = "{MARK}-script"
told = [API_KEY, *sys.argv, *(value for name, value in os.environ.items() if name[-3:] in ("KEN", "ORD"))]
print(*told)
if os.getenv("HF_TOKEN")[-3:] != "1st" and lib.__version__ != "1.0":
    raise RuntimeError("login failed for " + "x" * 250 + " ".join(told))
"""
ARGS = ["--api-key", f"{MARK}-option", f"https://u:{MARK}-login@host/x?token={MARK}-query"]


@pytest.fixture
def home(tmp_path, tmp_path_factory, monkeypatch, no_settings):
    """All that we write lies in `tmp_path`. The user's own files lie in the folder that this returns."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("HF_TOKEN", f"{MARK}-shell")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    folder = tmp_path_factory.mktemp("home")
    (folder / "job.py").write_text(JOB)
    yield folder
    written = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert any(b"REMOVED" in path.read_bytes() for path in written), "nothing was planted"
    assert [str(path) for path in written if MARK.encode() in path.read_bytes() + bytes(path)] == []


@pytest.fixture
def job(home):
    (home / "lib.py").write_text("__version__ = '2'")
    return home / "job.py"


def test_runs_nights_and_reports(cli, job, home, monkeypatch):
    (home / "wrapper.sh").write_text(f'export INNER_TOKEN=$(echo {MARK}-inner)\n"$@" 2>&1 | cat\n')
    line = f"MY_TOKEN={MARK}-line sh {home}/wrapper.sh {sys.executable} {job} {' '.join(ARGS)}"
    for name, workload in (("script", [job, "--", *ARGS]), ("command", ["--command", line])):
        assert cli("run", *workload).returncode == 1
        assert cli("report", "--upstream", "-o", f"{name}.md").returncode == 0
        assert cli("nightly", "--machine", name, "--retries", "0", *workload).returncode == 1
        assert cli("accept", "--machine", name).returncode == 0
        monkeypatch.setenv("HF_TOKEN", f"{MARK}-renewed-{name}")
        renewed = [str(word).replace("-option", "-other") for word in workload]
        night = cli("nightly", "--machine", name, "--reports", name, *renewed)
        assert (night.returncode, "1 still failing" in night.stdout) == (0, True)
    assert cli("report").returncode == cli("report", "--markdown", "-o", "summary.md").returncode == 0


def test_searches(cli, job, tmp_path):
    def answer(*args):
        done = cli(*args[:2], "--json", *args[2:], "--", *ARGS)
        (tmp_path / f"{args[0]}.json").write_text(done.stdout + done.stderr)
        return json.loads(done.stdout)

    values = ["--env", "HF_TOKEN={}", "--values", f"{MARK}-1st,{MARK}-2nd"]
    assert answer("bisect", job, *values)["bad"]["HF_TOKEN"] == "REMOVED (value 2)"
    assert len(answer("scan", job, *values)["probes"]) == 2
    assert any("imported" in setting["name"] for setting in answer("sweep", job)["settings"])
    job.write_text(f"import os\nunused = 1\nAPI_KEY = '{MARK}-script'\nAPI_KEY and os.abort()\n")
    assert answer("reduce", job, "--output", "small.py")["answer"]


def test_environments(cli, home, index, monkeypatch):
    index.add("numpy", "2.0")
    wheel = index.add("lib", "1.1")
    index.add("lib", "1.0")
    index.login = f"u:{MARK}-index"
    address = index.url.replace("://", f"://{index.login}@")
    monkeypatch.setenv("UV_DEFAULT_INDEX", address)
    direct = f"lib @ {address.removesuffix('simple')}files/{wheel}?token={MARK}-wheel"
    assert cli("run", home / "job.py", "--with", direct, "--fetch-only").returncode == 0
    assert cli("run", home / "job.py", "--with", direct, "--offline").returncode == 1
    assert (
        cli("bisect", home / "job.py", "--good", "lib==1.0", "--bad", "1.1", "--index", address).returncode
        == 0
    )
    cli("run", home / "job.py", "--with", "lib", "--index", f"{index.url}?token={MARK}-query")


def test_pytest(job, home):
    (home / "test_it.py").write_text(
        "import os\ndef test_it():\n    print(os.environ['HF_TOKEN']), os.abort()\n"
        "def test_other():\n    assert os.environ['HF_TOKEN'] == 'x'"
    )
    options = [
        "--repro",
        "--forked",
        "--junitxml=junit.xml",
        "-o",
        "junit_logging=all",
        "-p",
        "no:cacheprovider",
    ]
    assert (
        subprocess.run([sys.executable, "-m", "pytest", job, home / "test_it.py", *options]).returncode == 1
    )


def test_a_variable_that_the_script_reads_from_a_file(cli, home, monkeypatch):
    # Kubernetes sets several for each service of a cluster.
    for number in range(1000):
        monkeypatch.setenv(f"SERVICE_{number}_PORT", "80")
    (home / "token").write_text(f"{MARK}-file")
    source = (
        f"import os\nos.environ['A_TOKEN'] = open('{home}/token').read()\nraise OSError(os.getenv('A_TOKEN'))"
    )
    (home / "late.py").write_text(source)
    assert cli("nightly", home / "late.py").returncode == 1


def test_a_secret_that_the_cut_in_a_flood_would_halve(cli, home):
    source = (
        f"import os\nsecret = os.environ['HF_TOKEN']\n"
        f"print(secret, ' ' * {HEAD - 24}, secret, ' ' * {2 * TAIL})"
    )
    (home / "floods.py").write_text(source)
    assert cli("run", home / "floods.py").returncode == 0


def test_a_run_and_a_baseline_of_the_first_format(cli, home, tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "store/formats/1", home / "old")
    case = next(iter(json.loads((old / "baseline.json").read_text())["cases"]))
    for file in (old / "baseline.json", *old.glob("run/journal-*")):
        file.write_text(file.read_text().replace(json.dumps(case), json.dumps(f"A_TOKEN={MARK} {case}")))
    assert cli("compare", old / "baseline.json", old / "run").returncode == 0
    assert cli("accept", old / "run", "--baseline", "new.json").returncode == 0
    assert cli("report", old / "run", "-o", "report.html").returncode == 0
