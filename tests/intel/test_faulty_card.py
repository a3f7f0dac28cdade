"""A card that fails at a copy, as `pytest cases/`, `doctor` and `nightly` each tell it."""

import json
import subprocess
import sys

import pytest

import repro
from repro.reports.comparison import comparison_text
from repro.reports.text import describe
from repro.workflows.discovery import bundled_cases

CASE = bundled_cases() / "level_zero_copy.py"
STALL = 2
# fault: (the outcomes that are right, words of the hints that fit)
FAULTS = {
    "stuck": ({"hang"}, []),
    "unmapped": ({"bus_error"}, []),
    "reset": ({"gpu_fault", "error"}, ["lost the GPU"]),
}


def through_pytest(folder):
    command = [sys.executable, "-m", "pytest", CASE, f"--repro-stall={STALL}", "--repro-results=results"]
    assert subprocess.run(command, cwd=folder, capture_output=True).returncode == 1
    return repro.load(results=folder / "results").results


def through_doctor(folder):
    return repro.doctor(stall=STALL).checks


def through_nightly(folder):
    night = repro.nightly(CASE, stall=STALL, retries=0, results=folder)
    assert night.regressed
    assert "libze_intel_gpu" in comparison_text(night, night.run)
    return night.run.results


@pytest.mark.parametrize("run", [through_pytest, through_doctor, through_nightly])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_a_copy_names_the_driver_the_call_and_only_the_hints_that_fit(arc, tmp_path, fault, run):
    arc.fail(fault)
    (result,) = [each for each in run(tmp_path) if each.outcome.failed]
    outcomes, hints = FAULTS[fault]
    text = describe(result)
    assert result.outcome in outcomes, text
    assert "libze_intel_gpu" in text
    assert "zeCommandQueue" in text or "zeCommandList" in text
    assert result.gpus == (arc.card,)
    assert fault != "reset" or "0x70000001" in text or "DEVICE_LOST" in text
    titles = [issue.title for issue in result.evidence.known_issues]
    assert len(titles) == len(hints), titles
    assert all(hint in title for hint, title in zip(hints, titles, strict=True))


def test_a_bus_error_on_a_card_with_a_small_bar_gets_that_hint(desktop, tmp_path):
    desktop.add(desktop.card, bar=256 << 20)
    desktop.fail("unmapped")
    (issue,) = repro.run(CASE, results=tmp_path).evidence.known_issues
    assert "small BAR" in issue.title


@pytest.mark.parametrize("mask", ["", "5"])
def test_a_driver_without_a_gpu_is_a_skip(desktop, tmp_path, mask):
    if mask:
        desktop.add(desktop.card)
        desktop.set("ZE_AFFINITY_MASK", mask)
    batch = repro.run_all(CASE, results=tmp_path)
    assert {result.outcome for result in [*batch.results, *batch.checks, *repro.doctor().checks]} == {"skip"}


def devices(cli, status):
    done = cli("doctor", "--json", "--stall", STALL)
    assert done.returncode == status, done.stdout + done.stderr
    return {device["name"]: device for device in json.loads(done.stdout)["devices"]}


def test_a_healthy_card_copies_and_a_small_bar_is_named(desktop, cli):
    desktop.add(desktop.card, bar=256 << 20)
    card, listed = devices(cli, 0).values()
    assert (card["usable"], listed["usable"], desktop.worked()) == (True, True, [desktop.card])
    assert listed["driver"].startswith("Level Zero build ")
    assert "no torch that is built for it" in card["remark"]
    assert "Resizable BAR" in card["remark"]


def test_a_card_that_lists_and_cannot_copy_is_not_usable(arc, cli):
    arc.fail("reset")
    arc.add_opencl()
    assert [(each["usable"], each["remark"]) for each in devices(cli, 1).values()] == [
        (False, "a copy ended in error")
    ] * 3


def test_a_gpu_that_only_its_driver_sees_is_not_called_absent(arc, cli):
    (arc.root / "sys").rename(arc.root / "hidden")
    said = cli("doctor").stdout
    assert "usable      Level Zero" in said
    assert "no GPU is present" not in said


def test_nightly_calls_a_driver_whose_query_crashed_crashing(arc, cli, script):
    arc.add_opencl()
    cli("nightly", script("pass"))
    cli("accept")
    arc.fail("unmapped", at=0)
    done = cli("nightly", "case.py", "--retries", 0)
    assert done.returncode == 1
    assert "Level Zero driver crashing" in done.stdout
    assert "OpenCL driver crashing" in done.stdout
    assert "gone" not in done.stdout


def test_a_driver_that_does_not_load_fails_the_case_and_the_check(arc, cli, tmp_path):
    for library in arc.libraries.glob("libze_*"):
        (tmp_path / library.name).symlink_to(library)
    arc.set("LD_LIBRARY_PATH", str(tmp_path))
    for command in (["doctor"], ["run", CASE]):
        done = cli(*command)
        assert (done.returncode, "libigdgmm.so.12: cannot open" in done.stdout) == (1, True), done.stdout


@pytest.mark.parametrize(("fault", "outcome"), [("stuck", "hang"), ("reset", "gpu_fault")])
def test_opencl_is_located_on_intels_driver(arc, script, tmp_path, fault, outcome):
    arc.add_opencl()
    arc.fail(fault, at=1)
    source = """
        import pyopencl as cl
        context = cl.Context(cl.get_platforms()[0].get_devices())
        queue, out = cl.CommandQueue(context), cl.Buffer(context, 1, 4096)
        program = cl.Program(context, "__kernel void fill(__global int *out) { *out = 1; }").build()
        program.fill(queue, (1,), None, out)
        queue.finish()
        """
    env = {"XDG_CACHE_HOME": tmp_path}
    result = repro.run(script(source), locate=True, stall=STALL + 3, env=env, results=tmp_path)
    assert (result.outcome, result.located, result.line, result.kernel) == (outcome, True, 5, "fill")
