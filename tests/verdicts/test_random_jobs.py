"""REPRO_TEST_JOBS says how many to run."""

import os

import pytest
from random_jobs import build
from support import make_case

SHARES = 6


@pytest.mark.parametrize("share", range(SHARES))
def test_a_random_job_gets_the_verdict_that_it_was_built_to_have(engine, tmp_path, share):
    wrong = []
    for seed in range(share, int(os.environ.get("REPRO_TEST_JOBS", 90)), SHARES):
        (folder := tmp_path / str(seed)).mkdir()
        job = build(seed, folder)
        result = engine.run(make_case(name="job", command=job.line, cwd=str(folder), timeout=30))
        if result.outcome != job.outcome:
            wrong.append(f"{seed}: {job.outcome}, not {result.outcome} ({result.reason[:100]}): {job.line}")
    assert not wrong, "\n".join(wrong)
