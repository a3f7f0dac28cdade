import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import ENDINGS
from support import run

from repro.engine.verdict.known_issues import known_issues
from repro.engine.verdict.signature import signature
from repro.errors import ReproError
from repro.evidence.frames import fold
from repro.evidence.symbols import library_name, short_name
from repro.model.cause import Cause
from repro.model.evidence import Evidence, Frame, Library, Process, Thread
from repro.model.outcome import Outcome
from repro.model.result import Result
from repro.reports.text import printable

IPEX = "/libintel-ext-pt-cpu.so"
LEVEL_ZERO = "/libze_intel_gpu.so.1"


def failure(outcome, *frames, libraries=(), last_words="", reason="", **fields):
    cause = Cause("exception", exception=reason.partition(": ")[0], message=reason.partition(": ")[2])
    process = Process(pid=1, label="main process", threads=[Thread(tid=1, frames=list(frames))])
    loaded = [Library("any", path, "1") for path in libraries]
    evidence = Evidence(processes=[process], libraries=loaded, last_words=last_words)
    result = Result(
        case="c", outcome=Outcome(outcome), evidence=evidence, reason=reason, cause=cause, **fields
    )
    result.signature = signature(result, "case.py")
    return result


def native(function, library):
    return Frame("native", function, library)


@pytest.mark.parametrize(
    ("symbol", "short"),
    [
        (
            "void at::native::(anonymous namespace)::run<float, 3>(at::Tensor const&) [clone .cold]",
            "at::native::run",
        ),
        ("at::native::AVX2::sum(int)::{lambda(long)#1}::operator()(long) const", "at::native::sum"),
        ("std::vector<int> const& ns::Box<T>::get() const", "ns::Box::get"),
        ("bool ns::operator< <int>(A, A)", "ns::operator"),
        ("gemm_kernel.constprop.0", "gemm_kernel"),
        ("__memmove_avx512_unaligned_erms", "memmove"),
    ],
)
def test_a_symbol_loses_what_changes_between_builds(symbol, short):
    assert short_name(symbol) == short


@pytest.mark.parametrize("path", ["/a/torch/lib/libgomp-a34b3233.so.1", "/usr/lib/libgomp.so.1.0.0"])
def test_a_library_loses_its_folder_hash_and_version(path):
    assert library_name(path) == "libgomp.so"


def test_a_heap_fault_is_one_failure_whichever_signal_notices_it():
    torch = ["/a/libtorch_cpu.so"]
    aborted = failure(
        "abort", native("abort", "/libc.so.6"), last_words="free(): invalid size", libraries=torch
    )
    faulted = failure("segfault", native("_int_malloc", "/libc.so.6"), phase="exit", libraries=torch)
    in_a_driver = failure("segfault", native("malloc", "/libc.so.6"), libraries=["/libOpenCL.so.1"])
    stuck = failure(
        "hang", native("", "/libc.so.6"), native("free", "/libc.so.6"), proven=True, libraries=torch
    )
    assert aborted.signature == faulted.signature == stuck.signature != in_a_driver.signature


def test_an_errors_signature_ignores_paths_and_numbers():
    one, two = (failure("error", reason=f"OSError: no {n} at 0x7f{n} in /home/u{n}/x.so") for n in (1, 22))
    assert one.signature == two.signature != failure("error", reason="OSError: denied").signature


def test_an_errors_signature_holds_no_host_or_password():
    reason = f"OSError: {os.uname().nodename} cannot reach https://me:hunter@example.org/a"
    found = failure("error", reason=reason).signature
    assert found.startswith("OSError: HOST cannot reach") and "hunter" not in found


def test_real_failures_keep_their_signature_and_do_not_share_it(engine, script):
    names = [
        "reads_null",
        "exit_handler_reads_null",
        "frees_a_bad_pointer",
        "aborts_and_says_segfault",
        "raises",
    ]
    names += ["native_thread_reads_null", "touches_a_shrunken_file", "library_exits_with_zero"]
    found = [{run(engine, script, "\n" * n + ENDINGS[name][1]).signature for n in range(2)} for name in names]
    assert [len(signatures) for signatures in found] == [1] * len(names)
    assert len(set.union(*found)) == len(names)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=3), st.integers(1, 30)), max_size=5))
def test_folding_loses_no_frame(runs):
    frames = [native(name, "lib") for cycle, turns in runs for name in cycle * turns]
    unfolded = []
    for frame in fold(frames):
        unfolded += unfolded[-frame.line :] * (int(frame.text) - 1) if frame.kind == "fold" else [frame]
    assert unfolded == frames


@pytest.mark.parametrize(
    ("result", "title"),
    [
        (failure("hang", Frame("python", "f", "case.py", 3, 'data.to("xpu")')), "sticks at a copy"),
        (failure("hang", native("", LEVEL_ZERO), native("copy_", "/libtorch_xpu.so")), "sticks at a copy"),
        (
            failure("segfault", native("brgemm_inner_product_bwd_weights_t::x", "/l.so"), libraries=[IPEX]),
            "BF16",
        ),
        (failure("error", reason="RuntimeError: unable to write to file </torch_1_2_0>"), "Shared memory"),
    ],
)
def test_evidence_finds_its_known_issue(result, title):
    assert any(title in issue.title for issue in known_issues(result, lambda: "autocast"))


@pytest.mark.parametrize(
    ("outcome", "library", "words", "titles"),
    [
        ("hang", LEVEL_ZERO, "", []),
        ("bus_error", LEVEL_ZERO, "", ["small BAR"]),
        ("bus_error", "/libigdrcl.so", "", ["small BAR"]),
        (
            "error",
            LEVEL_ZERO,
            "RuntimeError: zeCommandQueueSynchronize returned 0x70000001",
            ["lost the GPU"],
        ),
        ("gpu_fault", LEVEL_ZERO, "failed with error: 20 (UR_RESULT_ERROR_DEVICE_LOST)", ["lost the GPU"]),
        ("error", "/libgomp.so.1", "ld: unknown type [0x70000001] section `.eh_frame'", []),
        ("error", "/libigdrcl.so", "clFinish failed: OUT_OF_RESOURCES", []),
        ("abort", LEVEL_ZERO, "Segmentation fault from GPU at 0xff00ffffffe00000, ctx_id: 1", ["not mapped"]),
    ],
)
def test_a_script_without_torch_gets_only_the_intel_hints_that_fit(outcome, library, words, titles):
    frames = native("", library), Frame("python", "<module>", "copy.py", 3, "memory_copy()")
    issues = known_issues(failure(outcome, *frames, libraries=[library], last_words=words))
    assert all(title in issue.title for title, issue in zip(titles, issues, strict=True))


@pytest.mark.parametrize(("torch", "mismatch"), [("2.8.0+cpu", False), ("2.7.1", True), ("2.80.0", True)])
def test_ipex_on_another_torch_is_a_known_issue(torch, mismatch):
    frame = Frame("python", "<module>", "/site-packages/intel_extension_for_pytorch/__init__.py", 1)
    versions = {"python": "3.11.0", "torch": torch, "intel-extension-for-pytorch": "2.8.0"}
    assert bool(known_issues(failure("early_exit", frame, phase="import", versions=versions))) == mismatch


def test_users_add_their_own_known_issues(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = (
        '\ufeff[[issue]]\r\ntitle = "Ours"\r\nlink = "T-1"\r\nnext-step = "Upgrade"\r\nframes = "libours"\r\n'
    )
    (tmp_path / "repro-known-issues.toml").write_text(entry)
    assert [issue.title for issue in known_issues(failure("abort", native("f", "/libours.so")))] == ["Ours"]
    assert known_issues(failure("abort", native("f", "/libtheirs.so"))) == []
    (tmp_path / "bad.toml").write_text(entry.replace("libours", "("))
    monkeypatch.setenv("REPRO_KNOWN_ISSUES", "bad.toml")
    with pytest.raises(ReproError, match=r"bad\.toml.*unterminated"):
        known_issues(failure("abort"))


def test_control_codes_are_shown_not_obeyed():
    assert printable("\x1b[31mred\x1b]0;title\x07\r\nnext\x9b") == "red\\x1b]0;title\\x07\nnext\\x9b"
