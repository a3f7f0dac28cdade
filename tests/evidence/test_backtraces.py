import json
import shutil
import subprocess
import sys

import pytest
from programs import ENDINGS, PRELUDE
from support import deny_ptrace, find_python, make_case, run

from repro.engine.verdict.signature import telling_frames
from repro.reports.text import describe
from repro.workflows.discovery import command_case

FIRST = PRELUDE.count("\n") + 1
LIBRARY = r"""
#include <stdexcept>
#include <pthread.h>
namespace kernels {
template <class T> __attribute__((noinline)) T load(volatile T *at) { return *at; }
__attribute__((noinline)) int descend(int n) { volatile int keep = n; return descend(n + 1) + keep; }
void reject() { throw std::runtime_error("shape mismatch"); }
}
extern "C" int read_null() { return kernels::load<int>(nullptr) + 1; }
extern "C" int overflow() { return kernels::descend(0); }
extern "C" void throw_it() { kernels::reject(); }
extern "C" void lock_twice() { static pthread_mutex_t m; pthread_mutex_lock(&m); pthread_mutex_lock(&m); }
extern "C" void spin() { for (volatile int i = 0;; i = 0) {} }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("no C++ compiler")
    path = tmp_path_factory.mktemp("native") / "libkernels.so"
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=LIBRARY, text=True, check=True
    )
    return path


def call(library, function):
    return f"def step():\n    ctypes.CDLL({str(library)!r}).{function}()\nstep()"


def test_a_crash_shows_native_and_python_frames_merged(engine, script, library):
    result = run(engine, script, call(library, "read_null"))
    frames = [
        frame
        for frame in telling_frames(result.evidence)
        if frame.kind == "python" or "kernels" in frame.file
    ]
    names = [frame.function for frame in frames]
    assert names == ["int kernels::load<int>(int volatile*)", "read_null", "step", "<module>"]
    assert (result.line, result.phase) == (FIRST + 1, "run")
    assert result.signature == "segfault in kernels::load (libkernels.so)"
    assert result.evidence.processes[0].fault_address == 0
    assert "worker/" not in describe(result, full=True)


def test_a_handler_that_raises_again_does_not_hide_the_fault(engine, script, library):
    result = run(engine, script, "import faulthandler\nfaulthandler.enable()\n" + call(library, "read_null"))
    assert "kernels::load" in telling_frames(result.evidence)[0].function


def test_an_uncaught_cpp_exception_gives_its_text_and_thrower(engine, script, library):
    result = run(engine, script, call(library, "throw_it"))
    assert result.signature == "abort in kernels::reject (libkernels.so)"
    assert "shape mismatch" in result.evidence.last_words


def test_a_stack_overflow_is_folded(engine, script, library):
    result = run(engine, script, call(library, "overflow"), resources={"stack": 1 << 20})
    assert result.signature == "stack overflow in kernels::descend (libkernels.so)"
    assert len(telling_frames(result.evidence)) < 25
    assert result.line == FIRST + 1
    assert [issue.title for issue in result.evidence.known_issues] == ["The stack overflowed"]


@pytest.mark.parametrize(("function", "wait"), [("lock_twice", "blocked on a lock"), ("spin", "spinning")])
def test_a_hang_shows_where_and_on_what_it_waits(engine, script, library, function, wait):
    result = run(engine, script, "print('step 1 done')\n" + call(library, function), timeout=3)
    assert result.signature == f"hang in {function} (libkernels.so)"
    assert result.evidence.processes[0].threads[0].waits_on == wait
    assert (result.line, result.evidence.last_words) == (FIRST + 2, "step 1 done")


def test_a_library_without_symbols_gives_its_name(engine, script, library, tmp_path):
    hidden = "static int inner(volatile int *p) { return *p; }\nint enter() { return inner(0) + 1; }"
    command = ["gcc", "-s", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libdriver.so.1.3"]
    subprocess.run(command, input=hidden, text=True, check=True)
    result = run(engine, script, call(tmp_path / "libdriver.so.1.3", "enter"))
    assert result.signature == "segfault in libdriver.so under enter"


@pytest.mark.parametrize(
    ("source", "phase", "line", "file"),
    [
        ("import broken", "import", 2, "broken.py"),
        ("import importlib\nimportlib.import_module('broken')", "import", 2, "broken.py"),
        ("import lazy\nlazy.work()", "run", 2, "broken.py"),
        ("import atexit\natexit.register(crash)", "exit", 4, ""),
        (ENDINGS["exit_handler_reads_null"][1], "exit", None, ""),
        ("import absent", "import", FIRST, ""),
        ("import exits", "import", 2, "exits.py"),
        ("sys.path.append(sys.path[0] + '/site-packages')\nimport installed", "import", FIRST + 1, ""),
    ],
)
def test_the_phase_and_line_are_named(engine, script, source, phase, line, file):
    script("import ctypes\nctypes.string_at(0)", "site-packages/installed.py")
    script("import ctypes\nctypes.string_at(0)", "broken.py")
    script("def work():\n    import broken", "lazy.py")
    script("import ctypes\nctypes.CDLL(None).exit(127)", "exits.py")
    result = run(engine, script, source)
    assert (result.phase, result.line, result.file.rpartition("/")[2]) == (phase, line, file)


def test_a_parent_sees_only_its_childs_own_signal(engine, script):
    source = "pid = os.fork()\nif not pid:\n    crash()\nprint(os.waitpid(pid, os.WUNTRACED)[1])"
    assert run(engine, script, source).output == "11\n"


def test_the_rank_that_died_first_is_named(engine, script):
    rank = script("import os, time\ntime.sleep(3 - 2.5 * int(os.environ['RANK']))\nos.abort()")
    line = f"RANK=0 {sys.executable} {rank} & RANK=1 {sys.executable} {rank}; wait; exit 1"
    result = engine.run(command_case(line))
    assert result.reason.startswith("rank 1 ")
    assert [process.label for process in result.evidence.processes] == ["rank 1", "rank 0"]


def test_threads_at_one_place_are_folded(engine, script):
    source = "e = threading.Event()\n[threading.Thread(target=e.wait).start() for _ in range(6)]\ne.wait()"
    threads = run(engine, script, source).evidence.processes[0].threads
    assert [thread.alike for thread in threads] == [0, 5]


def test_mapped_runtimes_are_listed_on_a_pass_and_copies_pointed_out(engine, script, library, tmp_path):
    copies = [shutil.copy(library, tmp_path / name) for name in ("libgomp-a34b3233.so.1", "libiomp5.so")]
    result = run(engine, script, "\n".join(f"ctypes.CDLL({str(copy)!r})" for copy in copies))
    assert [(lib.runtime, lib.path) for lib in result.evidence.libraries] == [
        ("OpenMP", str(c)) for c in copies
    ]
    assert result.warnings[0].startswith("2 copies of OpenMP are loaded")


@pytest.mark.parametrize(
    ("source", "outcome", "line"),
    [
        ("crash()", "segfault", 4),
        ("assert crash_a_child() == 0", "segfault", 4),
        ("signal.pthread_sigmask(0, range(1, 32))\nos.read(os.pipe()[0], 1)", "hang", FIRST + 1),
    ],
)
def test_where_ptrace_is_denied_the_outcome_and_python_frames_remain(cli, script, source, outcome, line):
    done = cli("run", "--json", "--timeout", "5", script(PRELUDE + source), preexec_fn=deny_ptrace)
    result = json.loads(done.stdout)
    assert (result["outcome"], result["line"]) == (outcome, line)
    assert "ptrace" in result["warnings"][-1]


@pytest.mark.parametrize("folder", ["josé/a folder with a long name to follow", "実験"])
@pytest.mark.parametrize(
    ("function", "signature"), [("read_null", "segfault in kernels::load"), ("spin", "hang in spin")]
)
def test_a_path_with_accents_costs_no_evidence(engine, script, library, folder, function, signature):
    path = script(PRELUDE + call(library, function), f"{folder}/case.py")
    result = engine.run(make_case(name="accents", script=str(path), timeout=3))
    assert (result.signature, result.line) == (f"{signature} (libkernels.so)", FIRST + 1)


def test_silent_progress_is_seen_under_a_path_with_accents(engine, script):
    path = script("import time\n" + "time.sleep(0.15)\n" * 200, "実験/case.py")
    assert engine.run(make_case(name="accents", script=str(path), timeout=3)).outcome == "timeout"


@pytest.mark.parametrize(
    ("ending", "outcome"), [("time.sleep(2)\nos._exit(0)", "early_exit"), ("crash()", "segfault")]
)
def test_frames_that_form_a_cycle_do_not_take_the_supervisor_down(engine, script, ending, outcome):
    """In Python 3.7, a frame's first pointer is the one to its caller."""
    source = f"frame = id(sys._getframe())\nctypes.c_size_t.from_address(frame + 24).value = frame\n{ending}"
    result = run(engine, script, source, find_python("3.7"), timeout=20)
    assert (result.outcome, result.warnings) == (outcome, [])
    assert telling_frames(result.evidence)
