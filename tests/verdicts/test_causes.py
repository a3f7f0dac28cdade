"""The cause is kept, and a hint fits."""

import shutil
import subprocess
import sys

import pytest
from programs import PRELUDE
from support import make_case, run

from repro.engine.verdict.known_issues import known_issues
from repro.engine.verdict.signature import telling_frames
from repro.model import Evidence, Frame, Library, Outcome, Process, Result, Thread

NATIVE = r"""
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>
extern "C" int PyGILState_Ensure();
extern "C" void PyGILState_Release(int);
static int (*volatile table[1])() = {(int (*)())0x1234};
extern "C" int dispatch() { return table[0]() + 1; }
extern "C" int run_generated() {
    void *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\x48\x83\xec\x48\x31\xc0\x8b\x00", 8);  // sub rsp, 72; xor eax, eax; mov eax, [rax]
    return ((int (*)())code)() + 1;
}
extern "C" void keep_calling() noexcept { for (;;) { PyGILState_Release(PyGILState_Ensure()); usleep(100); } }
extern "C" void in_parallel() {
    #pragma omp parallel num_threads(2)
    usleep(1);
}
"""


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("no C++ compiler")
    path = tmp_path_factory.mktemp("native") / "libours.so"
    compiler = ["g++", "-shared", "-fPIC", "-fopenmp", "-xc++", "-", "-o", path]
    subprocess.run(compiler, input=NATIVE, text=True, check=True)
    return f"ours = ctypes.CDLL('{path}')\n"


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("os.kill(os.getpid(), 9)", "was killed by SIGKILL"),
        ("os._exit(1)", "exited with status 1"),
        ("libc.exit(0)", "exited with status 0"),
    ],
)
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_that_hangs_says_how_its_worker_ended(engine, script, ending, words, method):
    pool = f"multiprocessing.get_context('{method}').Pool(1)"
    result = run(
        engine,
        script,
        f"def work():\n    {ending}\nif __name__ == '__main__':\n    {pool}.apply(work)",
        stall=3,
    )
    assert (result.outcome, words in result.reason) == ("hang", True), result.reason
    # A fork server listens on a socket, through which anybody could wake it.
    assert result.proven == (method != "forkserver")


def test_a_child_that_had_nothing_to_do_with_a_hang_is_not_named(engine, script):
    source = "subprocess.run('false')\nchild = multiprocessing.Process()\nchild.start(), child.join()\n"
    assert run(engine, script, source + "threading.Event().wait()").cause.after is None


@pytest.mark.parametrize("line", ["@", "@ 2>&1 | tee log", "@ 2> log"])
def test_the_last_words_are_those_of_the_process_that_died(engine, script, tmp_path, line):
    source = "if not os.fork():\n    os.write(2, b'what(): sizes differ\\n'), os.abort()\nos.wait()\n"
    case = script(PRELUDE + source + "print('noise\\n' * 50, file=sys.stderr)\nraise RuntimeError('SIGABRT')")
    result = engine.run(
        make_case(name="c", command=line.replace("@", f"{sys.executable} {case}"), cwd=str(tmp_path))
    )
    assert (result.outcome, result.evidence.last_words) == ("abort", "what(): sizes differ")


@pytest.mark.parametrize("handler", ["", "import faulthandler\nfaulthandler.enable()\n"])
@pytest.mark.parametrize(
    ("function", "what"), [("dispatch", "a call through a wild pointer"), ("run_generated", "generated code")]
)
def test_code_outside_every_library_has_its_callers(engine, script, native, handler, function, what):
    result = run(engine, script, f"{handler}{native}ours.{function}()")
    assert result.signature == f"segfault in {what} from {function} (libours.so)"
    assert telling_frames(result.evidence)[1].function == function
    assert result.line_text == f"ours.{function}()"


def test_a_bus_error_names_the_mapped_file(engine, script, tmp_path):
    source = "import mmap\nfile = open('weights.pt', 'w+b')\nfile.truncate(4096)\n"
    source += "memory = mmap.mmap(file.fileno(), 0)\nfile.truncate(0)\nmemory[0]"
    assert f"{tmp_path}/weights.pt" in run(engine, script, source, cwd=str(tmp_path)).reason


def hints(result):
    return [f"{issue.title}. {issue.next_step}" for issue in result.evidence.known_issues]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("multiprocessing.Queue().put(bytes(1 << 20))", "multiprocessing Queue"),
        (
            "import resource\nresource.setrlimit(resource.RLIMIT_AS, (1 << 30, -1))\nbytes(2 << 30)",
            "ulimit -v",
        ),
        (
            "ours.in_parallel()\n"
            "child = multiprocessing.get_context('fork').Process(target=ours.in_parallel)\n"
            "child.start(), child.join()",
            "OMP_NUM_THREADS=1",
        ),
        (
            "threading.Thread(target=ours.keep_calling, daemon=True).start()\ntime.sleep(0.2)\n"
            "libc['__cxa_atexit'](libc.usleep, ctypes.c_void_p(500000), None)",
            "still in native code",
        ),
    ],
)
def test_a_real_failure_gets_its_known_issue_and_no_other(engine, script, native, source, words):
    (hint,) = hints(run(engine, script, native + source))
    assert words in hint
    assert "torch" not in hint


def test_a_lack_of_memory_without_a_limit_is_not_put_down_to_one(engine, script):
    assert hints(run(engine, script, "raise MemoryError")) == []


FORKED = Frame("python", "_launch", "/lib/python3.11/multiprocessing/popen_fork.py")
BACKWARD = Frame("python", "<module>", "a.py", 3, "conv(x).sum().backward()")


@pytest.mark.parametrize(
    ("outcome", "frames", "said", "source", "words"),
    [
        ("hang", [Frame("native", "rayon_core::latch::LockLatch::wait", "/x.so"), FORKED], "", "", "Rust"),
        ("hang", [Frame("native", "LGBM_BoosterUpdate", "/lib_lightgbm.so"), FORKED], "", "", "LightGBM"),
        ("hang", [Frame("native", "at::sum", "/libtorch_cpu.so"), FORKED], "", "", "torch.set_num_threads"),
        ("hang", [], "Terminating: fork() called from a process already using GNU OpenMP", "", "numba"),
        ("abort", [], "OMP: Error #15: Initializing libiomp5.so", "", "Two OpenMP"),
        ("abort", [], "what(): op.preamble.length <= op.nbytes. 8000 vs 4000", "", "different sizes"),
        ("segfault", [BACKWARD], "", "conv = ipex.optimize(conv)", "ipex.optimize"),
        ("segfault", [BACKWARD], "", "import intel_extension_for_pytorch; conv(x)", None),
    ],
)
def test_a_hint_needs_what_it_speaks_of(outcome, frames, said, source, words):
    evidence = Evidence(
        processes=[Process(pid=1, label="", threads=[Thread(tid=1, frames=frames)])],
        libraries=[Library("oneDNN", "/libintel-ext-pt-cpu.so", "")],
        last_words=said,
    )
    result = Result(
        case="c",
        outcome=Outcome(outcome),
        reason="",
        signature="" if words == "Rust" else "in libgomp.so",
        evidence=evidence,
    )
    evidence.known_issues = known_issues(result, lambda: source)
    assert [words in hint for hint in hints(result)] == [True] * bool(words)
