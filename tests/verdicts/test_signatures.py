"""A signature keeps what tells failures apart, and drops what changes between runs."""

import sys

import pytest
from support import make_case, run

from repro.engine.verdict.signature import signature
from repro.engine.verdict.steady_text import steady
from repro.evidence.demangling import demangled
from repro.evidence.symbols import short_name
from repro.model import Evidence, Frame, Outcome, Process, Result, Thread


@pytest.mark.parametrize(
    ("form", "first", "second"),
    [
        ("zeCommandQueueSynchronize returned {}", "0x70000001", "0x70000003"),
        ("Native API failed. Native API returns: {} (unknown)", "-999", "-5"),
        ("[Errno {}] failed", "28", "12"),
        ("cuInit failed with error code {}", "100", "999"),
        ("{} Client Error: for url", "404", "403"),
        ("failed with cudaError {}", "700", "719"),
        ("exitcode  : {} (pid: 7)", "-9", "-11"),
        ("clBuildProgram failed ({})", "-11", "-6"),
        ("failed with error code {} and gave up", "12", "13"),
        ("failed with status {}", "1879048193", "1879048195"),
        ("cuInit returned {}", "100", "3"),
        ("zeInit: {}", "0x78000001", "0x7ffffffe"),
        ("HTTP {} from the hub", "401", "503"),
    ],
)
def test_a_status_code_tells_two_errors_apart(form, first, second):
    assert first in steady(form.format(first)) != steady(form.format(second))


@pytest.mark.parametrize(
    ("form", "first", "second"),
    [
        ("<Tensor object at {}> is freed", "0x1a2b3c0", "0x7f12a4b3c010"),
        ("Error: {} tokens is too long", "512", "600"),
        ("max abs error: {}", "3", "512"),
        ("expected 3 rows, query returned {}", "4", "5"),
        ("bad checksum {}", "0x1c3f4a07", "0x9e107d9d"),
        ("digest {}", "B78180FD12AB34CD", "0CC175B9C0F1B6A8"),
        ("the loader returned {} items", "3", "512"),
        ("error {} is above the tolerance", "0.13", "2.5"),
        ("no kernel named triton_{}", "9f86d081884c", "2c26b46b68ff"),
        ("cannot load {}.so", "cip6t2is44jduahmrwmioi6knbwma7wcndpf", "cstr2n3e2tui4y3ezauixylnntadqdzcqrjm"),
        ("job {} is lost", "123e4567-e89b-12d3-a456-426614174000", "00000000-aaaa-4bbb-8ccc-dddddddddddd"),
    ],
)
def test_an_address_a_count_or_a_hash_does_not(form, first, second):
    assert steady(form.format(first)) == steady(form.format(second))


UNDER_A_BAR = """
import atexit, sys
draw = lambda end: sys.stderr.write("\\r 50%|#####     | 3/6 [00:00<00:00, 9.1it/s]" + end)
draw(""), atexit.register(draw, "\\n")
raise KeyError("label")
"""
UNIT_TEST = (
    "import unittest\nclass Sums(unittest.TestCase):\n"
    "    def test_2(self):\n        self.fail()\nunittest.main()"
)


@pytest.mark.parametrize(
    ("start", "source", "expected"),
    [
        ("", UNDER_A_BAR, "exited with status 1: KeyError: 'label'"),
        ("", UNIT_TEST, "Sums.test_2 failed"),
        ("-m pytest", "def test_fine(): pass\ndef test_sum():\n    assert 0", "case.py::test_sum failed"),
    ],
)
def test_a_command_is_signed_by_its_exception_or_its_failed_test(
    engine, script, tmp_path, start, source, expected
):
    script(source)
    case = make_case(name="c", command=f"{sys.executable} {start} case.py", cwd=str(tmp_path))
    assert engine.run(case).signature == expected


def test_so_is_a_script(engine, script):
    assert run(engine, script, UNIT_TEST).signature == "Sums.test_2 failed"


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("planner::lp::create_plan::h0e3838b166d00c2e", "planner::lp::create_plan"),
        (
            "_$LT$frame..Lazy$u20$as$u20$core..ops..drop..Drop$GT$::drop::h0e3838b166d00c2e",
            "frame::Lazy::drop",
        ),
        ("frame::_$LT$impl$u20$frame..Lazy$GT$::collect::h0e3838b166d00c2e", "frame::collect"),
        ("pool::run::_$u7b$$u7b$closure$u7d$$u7d$::h0e3838b166d00c2e", "pool::run"),
        ("_RNvNtCs1234_7planner2lp11create_plan.llvm.42", "planner::lp::create_plan"),
        ("_RNvMCs1234_5frameNtB2_4Lazy7collect", "frame::Lazy::collect"),
        ("_RINvCs1234_4pool3runhEB2_", "pool::run"),
        ("_Rnot_rust", "_Rnot_rust"),
    ],
)
def test_a_rust_symbol_is_readable(symbol, name):
    assert short_name(demangled(symbol)) == name


@pytest.mark.parametrize("letter", "ab")
@pytest.mark.parametrize("on_a_worker", [False, True])
def test_a_compiled_kernel_is_named_after_its_function(letter, on_a_worker):
    kernel = Frame("native", "", f"/tmp/torchinductor/c{letter * 51}.main.so")
    callers = [
        Frame("python", "call", f"/tmp/torchinductor/c{letter * 51}.py", 9, f"cpp_fused_{letter}(buffer)"),
        Frame("python", "_fn", "/site-packages/torch/_dynamo/eval_frame.py"),
        Frame("python", "gather", "case.py", 7, "@torch.compile"),
    ]
    threads = [Thread(tid=2, frames=[kernel])] * on_a_worker + [Thread(tid=1, frames=[kernel, *callers])]
    evidence = Evidence(processes=[Process(pid=1, label="", threads=threads)])
    result = Result(case="c", outcome=Outcome.ABORT, reason="", evidence=evidence)
    assert signature(result, "case.py") == "abort in a kernel that torch.compile made of gather"


def test_a_damaged_object_is_one_failure_wherever_the_interpreter_trips_over_it(engine, script):
    damage = "import pickle\nrecord = [1]\nctypes.c_void_p.from_address(id(record) + 8).value = 0x41\n"
    found = {
        run(engine, script, damage + use).signature for use in ("sorted(record)", "pickle.dumps(record)")
    }
    assert found == {"damaged object with no known runtime"}
    assert run(engine, script, "ctypes.string_at(1, 9)").signature not in found


def test_a_loop_of_torchs_is_named_after_its_kernel():
    symbol = (
        "void c10::function_ref<void (char**, long)>::callback_fn<at::native::AVX2::VectorizedLoop2d<"
        "at::native::(anonymous namespace)::fill_kernel(at::TensorIterator&)::{lambda()#1}> >(long)"
    )
    assert short_name(symbol) == "at::native::fill_kernel"
