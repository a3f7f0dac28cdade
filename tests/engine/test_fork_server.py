import os
import subprocess
import sys

import psutil
import pytest
from support import make_case

from repro.engine.controller.lookahead import SHORTEST_SERIES
from repro.engine.controller.preload import preloadable
from repro.engine.supervisor.servers import MOST_SERVERS, imports_match
from repro.engine.verdict.result import settle
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.store.runs import find_run, read_run


@pytest.mark.parametrize(
    ("source", "args", "expected"),
    [
        ('"""Doc."""\nimport os\nimport numpy as np, torch\n', [], ("numpy", "torch")),
        ("from torch.utils.data import Dataset", [], ("torch", "torch.utils", "torch.utils.data")),
        ("import os\nos.environ['A'] = '1'\nimport torch", [], ()),
        ("import torch\nimport mine\nimport numpy", [], ("torch",)),
        ("import ssl\nimport torch", [], ()),
        ("from . import sibling\nimport torch", [], ()),
        ("try:\n    import torch\nexcept ImportError:\n    pass", [], ()),
        ("import sys\nif '-n' in sys.argv:\n    import numpy\nimport torch", ["-n"], ("numpy", "torch")),
        ("import sys\nif '-n' in sys.argv:\n    import numpy\nimport torch", [], ("torch",)),
        ("import sys\nif '-n' in sys.argv:\n    setup()\nimport torch", ["-n"], ()),
        ("import torch\ndef (:", [], ()),
    ],
)
def test_only_leading_imports_of_safe_libraries_are_preloaded(source, args, expected):
    assert preloadable(source, args, []) == expected


def test_a_users_module_with_a_standard_name_ends_the_preload(script, tmp_path):
    script("", "random.py")
    assert preloadable("import numpy\nimport random\nimport torch", [], [str(tmp_path)]) == ("numpy",)


def test_a_server_is_shared_only_where_the_order_of_loading_is_the_same():
    steps = [("torch", frozenset({"torch", "torch.nn", "numpy"}))]
    assert imports_match(steps, ["torch", "torch.nn", "numpy"])
    assert not imports_match(steps, ["numpy", "torch"])
    assert not imports_match(steps, ["torch", "torchvision"])
    assert not imports_match(steps, [])


@pytest.fixture
def with_library(engine, script, tmp_path):
    """Runs a script in an environment whose `torchvision` is the given source."""

    def run(library, source="", **fields):
        script(library, "site/torchvision.py")
        path = script(f"import numpy.random\nimport torchvision\n{source}", "scripts/case.py")
        script(f"import sys\nsys.path.append({str(tmp_path / 'site')!r})", "hook/sitecustomize.py")
        case = make_case(name="case", script=str(path), env={"PYTHONPATH": str(tmp_path / "hook")}, **fields)
        return engine.run(case, fork=True)

    return run


def test_imports_run_once_and_their_output_is_in_every_result(with_library):
    library = "import os\nprint('loading')\nLOADED_BY = os.getpid()"
    source = "print(torchvision.LOADED_BY, numpy.random.randint(1 << 60))"
    first, second = (with_library(library, source).output.split() for _ in range(2))
    assert first[:2] == second[:2]
    assert first[0] == "loading"
    assert first[2] != second[2], "each child is reseeded"


@pytest.mark.parametrize(
    ("library", "check"),
    [
        (
            "import threading, time\nthread = threading.Thread(target=time.sleep, args=[99], daemon=True)\n"
            "thread.start()",
            "assert torchvision.thread.is_alive()",
        ),
        (
            "import subprocess\nchild = subprocess.Popen(['cat'], stdin=-1)",
            "torchvision.child.kill()\nassert torchvision.child.wait() == -9",
        ),
        ("import sibling", "import os, sibling\nassert sibling.LOADED_BY == os.getpid()"),
    ],
    ids=["thread", "process", "user_module"],
)
def test_the_fork_comes_before_an_import_that_makes_it_unsafe(with_library, script, library, check):
    script("import os\nLOADED_BY = os.getpid()", "scripts/sibling.py")
    result = with_library(library, check)
    assert (result.outcome, result.mode, result.other_run) == ("pass", "fork", None)


def test_a_crash_in_a_preloaded_import_is_the_cases_crash(with_library):
    result = with_library("import ctypes\nctypes.string_at(0)")
    assert (result.outcome, result.phase, result.line) == ("segfault", "import", 2)


def test_a_deadlock_in_a_preloaded_import_is_proven(with_library):
    result = with_library("import threading\nthreading.Event().wait()", timeout=100)
    assert (result.outcome, result.phase, result.proven) == ("hang", "import", True)


def test_a_child_goes_through_a_full_exit(with_library):
    library = "import ctypes\nclass Bomb:\n    def __del__(self, read=ctypes.string_at):\n        read(0)\n"
    result = with_library(
        library, "torchvision.held = [torchvision.Bomb()]\ntorchvision.held += [torchvision.held]"
    )
    assert (result.outcome, result.phase, result.other_run) == ("segfault", "exit", None)


def test_a_crash_only_when_forked_is_kept_with_the_run_that_passed(with_library):
    source = "import os\nif torchvision.LOADED_BY != os.getpid():\n    os.abort()"
    result = with_library("import os\nLOADED_BY = os.getpid()", source)
    assert (result.outcome, result.mode, result.other_run.outcome) == ("abort", "fork", "pass")


@pytest.mark.parametrize("forked", [outcome for outcome in Outcome if outcome.failed])
@pytest.mark.parametrize("fresh", Outcome)
def test_settling_never_drops_a_crash_nor_a_disagreement(forked, fresh):
    runs = [
        Result(case="c", outcome=outcome, reason="", signature=str(outcome)) for outcome in (forked, fresh)
    ]
    result = settle(*runs)
    assert result.outcome.crashed == (forked.crashed or fresh.crashed)
    assert (result.other_run is None) == (forked is fresh)


def test_servers_and_descriptors_do_not_pile_up(engine, script):
    path = str(script("pass"))
    supervisor = psutil.Process(engine.connection().process.pid)
    descriptors = []
    for number in range(3 * MOST_SERVERS):
        assert engine.run(make_case(name="c", script=path, env={"N": str(number)}), fork=True).mode == "fork"
        descriptors.append(supervisor.num_fds())
    assert len([p for p in supervisor.children() if p.status() != "zombie"]) <= MOST_SERVERS
    assert min(descriptors[-MOST_SERVERS:]) <= max(descriptors[MOST_SERVERS : 2 * MOST_SERVERS])


SERIES_MEMBER = """
# /// script
# [tool.repro]
# timeout = 60
# ///
import ctypes, os, time
import numpy
def note(word, write=os.write, log=os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)):
    write(log, word + b" ")
class SlowExit:
    def __del__(self, note=note, sleep=time.sleep, read=ctypes.string_at):
        sleep(0.3)
        note(b"gone")
        {at_exit}
note(b"begin")
held = SlowExit()
note(b"end")
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("command", [["repro", "run"], ["pytest"]], ids=["repro", "pytest"])
def test_in_a_series_only_exits_overlap_and_their_crashes_count(script, tmp_path, command):
    count = SHORTEST_SERIES + 9
    for number in range(count):
        script(SERIES_MEMBER.format(at_exit="read(0)" * (number == count - 3)), f"series/s{number:02}.py")
    assert subprocess.run([sys.executable, "-m", *command, "series"], cwd=tmp_path).returncode == 1
    results = read_run(find_run(tmp_path / "results")).results
    assert [result.outcome for result in results] == ["pass"] * (count - 3) + ["segfault", "pass", "pass"]
    log = (tmp_path / "log").read_text()
    # The crash is confirmed, and pytest also tries to locate it.
    assert log.replace("gone ", "") == "begin end " * (count + 1 + (command == ["pytest"]))
    assert "end begin" in log


def test_inductors_pool_is_postponed_only_while_the_server_imports(with_library):
    library = "import os\nSEEN = os.getenv('TORCH_WARM_POOL')"
    assert (
        with_library(library, "import os\nprint(torchvision.SEEN, os.getenv('TORCH_WARM_POOL'))").output
        == "0 None\n"
    )
