"""Every workflow runs a case in the same way, and asks the same question of its result."""

import subprocess
import sys
from dataclasses import dataclass

import pytest
from msgspec.structs import replace
from wheel_index import no_settings  # noqa: F401

import repro
from repro.engine.controller import engine
from repro.model import KernelLog
from repro.workflows.bisect.search import Bisector, Patience, find_failure
from repro.workflows.bisect.walk import walk
from repro.workflows.failure import Failure

pytestmark = pytest.mark.usefixtures("no_settings")


def test_run_and_sweep_see_a_failure_that_needs_the_default_kernel_cache(script, monkeypatch):
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    case = script("import os\nif 'TRITON_CACHE_DIR' not in os.environ:\n    os.abort()")
    assert (
        repro.run(case).signature == repro.sweep(case).sample.failures[0].signature == "abort at `os.abort()`"
    )


SEARCHES = {
    "bisect": lambda case: repro.bisect(case, values="1,2,3", args=["{}"]),
    "scan": lambda case: repro.scan(case, values="1,2,3", args=["{}"]),
    "sweep": repro.sweep,
    "reduce": lambda case: repro.reduce(case, unconfined=True),
}


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_stops_at_a_failure_that_follows_a_wedged_gpu(script, monkeypatch, search):
    """The kernel's word on the GPU is simulated."""
    build = engine.build_result

    def wedged(case, seen, *more):
        return build(case, replace(seen, kernel_log=KernelLog(gpu_wedged=True)), *more)

    monkeypatch.setattr(engine, "build_result", wedged)
    with pytest.raises(repro.ReproError, match=r"the GPU was wedged during case\.py.*reboot"):
        SEARCHES[search](script("import os, sys\nunused = 1\nsys.argv[1:] == ['1'] or os.abort()"))


def test_an_interpreter_that_cannot_start_the_script_is_untestable(script):
    for name in "abc":
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", name], check=True)
    version = "python{}.{}".format(*sys.version_info)
    script(
        "import os, sys\n'boot' in sys.orig_argv[1] and os._exit(1)", f"b/lib/{version}/site-packages/stop.py"
    )
    script("import stop", f"b/lib/{version}/site-packages/stop.pth")
    case = script("import os, sys\nsys.prefix.endswith('c') and os._exit(1)")
    answer = repro.bisect(case, python="{}/bin/python", values="a,b,c")
    assert [(point.label, point.unavailable) for point in answer.untestable] == [
        ("b", "the process exited with status 1 before it started")
    ]


def test_an_output_can_stand_behind_the_failure_of_a_search(script):
    @dataclass
    class Prints(Failure):
        text: str

        def shows(self, result):
            return repro.load().output(result) == self.text

    def between(good, bad):
        before, after = map(repro.load().output, (good, bad))
        return Prints(after) if before != after else None

    case = script("import sys\nprint(int(sys.argv[1]) > 4)")
    with walk("bisect", case, (), (), values="1,2,3,4,5,6,7", args=["{}"]) as (axis, prober):
        failure = find_failure(prober, Patience(), between)
        standing, confident = Bisector(prober, Patience(), failure).narrow()
    assert (axis.points[standing.good].label, axis.points[standing.bad].label, confident) == ("4", "5", True)
