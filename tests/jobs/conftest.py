import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from rank_programs import C10D, JOB, LAUNCHER, LOADER, SPAWN


@pytest.fixture
def result_of(cli):
    def run(*args, **options):
        done = cli(*args[:1], "--json", *args[1:], timeout=60, **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout.splitlines()[0])

    return run


@pytest.fixture
def launch(script, tmp_path, monkeypatch):
    """Writes the job beside a stand-in for torch, and gives the line that starts some of its four ranks."""
    modules = {
        "distributed/distributed_c10d": C10D,
        "utils/data/dataloader": LOADER,
        "multiprocessing/spawn": SPAWN,
    }
    for name, source in modules.items():
        script(source, f"site-packages/torch/{name}.py")
    script(JOB, "job.py")
    script(LAUNCHER, "site-packages/launcher.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    return lambda fault, ranks="0123", style="torchrun": (
        f"{sys.executable} -m launcher {style} {ranks} job.py {fault}"
    )


@pytest.fixture
def background(tmp_path):
    """Starts a shell line, and waits for its first line of output."""
    jobs = []

    def start(line, **options):
        options = {
            "cwd": tmp_path,
            "stdout": subprocess.PIPE,
            "stdin": subprocess.PIPE,
            "text": True,
        } | options
        jobs.append(job := subprocess.Popen(f"exec {line}", shell=True, start_new_session=True, **options))
        job.stdout.readline()
        return job

    yield start
    for job in jobs:
        with job, suppress(psutil.Error, ProcessLookupError):
            if job.poll() is None:
                os.killpg(job.pid, 9)
