"""The first run's verdict, on a stand-in for CUDA's driver. `tests/real_gpu` has the real one."""

import pytest
from gpu_trees import shared_library
from stored_runs import result
from support import make_case

from repro.engine.verdict.locating import together, with_aids
from repro.evidence.gpu_use import busy_card
from repro.model import Outcome
from repro.reports.text import describe

# Like the real one, it keeps a context's error for good.
DRIVER = """
static int error;
void work(int status) { error = status; }
int cuStreamQuery(void *stream) { return error; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = 0; return 0; }
int cuGetErrorName(int status, const char **name) {
    *name = status == 710 ? "CUDA_ERROR_ASSERT" : "CUDA_ERROR_ILLEGAL_ADDRESS";
    return 0;
}
"""
START = "import ctypes, multiprocessing, subprocess, sys; cuda = ctypes.CDLL('libcuda.so.1')\n"
ASSERT = (
    "cuda.work(710)\nprint('Indexing.cu:1500: void at::native::{}(TensorInfo<T>) [with T = float]: "
    "block: [0,0,0], thread: [1,0,0] Assertion `{}` failed.', file=sys.stderr)\n"
)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    shared_library(folder / "libcuda.so.1", DRIVER)
    return str(folder)


@pytest.fixture
def on_gpu(session, script, driver):
    def run(source, fork=False, command=""):
        path = script(START + source)
        case = make_case(
            "case.py", not command and str(path), command.format(path), env={"LD_LIBRARY_PATH": driver}
        )
        return session.run(case, fork=fork)

    return run


@pytest.mark.parametrize("how", [{}, {"fork": True}, {"command": "python {} | cat"}])
def test_a_fault_that_python_never_noticed_is_no_pass(on_gpu, how):
    result = on_gpu("cuda.work(700)", **how)
    assert (result.outcome, result.line) == (Outcome.GPU_FAULT, None)
    assert result.signature == "gpu_fault: CUDA_ERROR_ILLEGAL_ADDRESS"
    assert "to find the cause: " in describe(result)


def test_the_line_that_raised_is_only_where_it_surfaced(on_gpu):
    result = on_gpu("cuda.work(700)\nraise RuntimeError('CUDA error')")
    assert (result.outcome, result.line, result.surfaced, result.located) == (
        Outcome.GPU_FAULT,
        3,
        True,
        False,
    )
    assert result.cause.then.exception == "RuntimeError"


@pytest.mark.parametrize(
    "source",
    [
        "child = multiprocessing.get_context('fork').Process(target=cuda.work, args=[700])\n"
        "child.start(); child.join()",
        "subprocess.run([sys.executable, '-c', 'import ctypes; ctypes.CDLL(\"libcuda.so.1\").work(700)'])",
    ],
)
def test_a_childs_fault_counts(on_gpu, source):
    assert on_gpu(source).outcome is Outcome.GPU_FAULT


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ("raise RuntimeError('CUDA error: device-side assert triggered')", Outcome.ERROR),
        ("cuda.work(2)  # out of memory", Outcome.PASS),
        ("cuda.work(600)  # a kernel that is still running", Outcome.PASS),
        ("cuda.work(700)\nctypes.string_at(0)", Outcome.SEGFAULT),
    ],
)
def test_neither_words_nor_other_errors_make_a_fault_and_a_signal_keeps_its_outcome(on_gpu, source, outcome):
    assert on_gpu(source).outcome is outcome


def test_one_cases_fault_is_not_the_next_ones(on_gpu):
    assert [on_gpu(source).outcome for source in ("cuda.work(700)", "")] == [Outcome.GPU_FAULT, Outcome.PASS]


def test_two_device_asserts_differ(on_gpu):
    first, second = on_gpu(ASSERT.format("gather", "i < n")), on_gpu(ASSERT.format("nll_loss", "t >= 0"))
    assert (first.kernel, first.evidence.failed_assert) == ("at::native::gather", "i < n")
    assert first.signature != second.signature


def test_a_gpu_counts_as_used_only_once_an_engine_has_worked():
    opened = (
        "drm-driver:\ti915\ndrm-pdev:\t0000:03:00.0\ndrm-engine-capacity-video:\t2\ndrm-engine-copy:\t0 ns\n"
    )
    assert busy_card(opened) == set()
    assert busy_card(opened + "drm-engine-compute:\t1200 ns\n") == {"0000:03:00.0"}
    assert busy_card(opened + "drm-total-cycles-ccs:\t999\ndrm-cycles-ccs:\t0\n") == set()
    assert busy_card(opened + "drm-cycles-ccs:\t17\n") == {"0000:03:00.0"}


def test_a_hang_that_only_the_waiting_brought_is_not_blamed_on_its_kernel():
    aided = result("a", "hang", "hang in kernel slow", located=True)
    assert not together(result("a", "hang", "hang at `lock.acquire()`"), aided).located
    assert together(result("a", "hang", "hang in libcuda.so", surfaced=True), aided).located


def test_a_run_under_the_aids_has_a_limit_though_the_first_had_none():
    stalls = [with_aids(make_case("a", "a.py"), result("a", seconds=each)).limits.stall for each in (1, 100)]
    assert stalls == [60, 1000]
