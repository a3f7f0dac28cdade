import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from repro.engine.controller.engine import Engine
from repro.machine.placement import CHOOSING
from repro.session import Session


@pytest.fixture(autouse=True)
def as_on_a_users_machine(monkeypatch, tmp_path_factory):
    """Unbuffered output would hide a script that only looks silent."""
    for name in ("PYTHONUNBUFFERED", "REPRO_RESULTS", "REPRO_KNOWN_ISSUES", "REPRO_PTRACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "repro-cache"))


@pytest.fixture
def script(tmp_path):
    def write(source, name="case.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    return write


@pytest.fixture
def engine():
    with closing(Engine()) as running:
        yield running


@pytest.fixture
def session():
    with Session() as running:
        yield running


@pytest.fixture
def cli(tmp_path):
    def run(*args, **options):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 300} | options
        return subprocess.run([sys.executable, "-m", "repro", *map(str, args)], **options)

    return run


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty machine, to which a test adds GPUs."""
    for name in (*CHOOSING, "ZE_FLAT_DEVICE_HIERARCHY"):
        monkeypatch.delenv(name, raising=False)
    folder = tmp_path / "machine"
    (folder / "vendors").mkdir(parents=True)
    monkeypatch.setenv("REPRO_DEVICE_ROOT", str(folder))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(folder / "vendors"))
    return folder
