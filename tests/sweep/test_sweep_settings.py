import subprocess
import sys

import pytest
from support import make_case

from repro.errors import ReproError
from repro.model.evidence import Library
from repro.model.machine import Cpu
from repro.workflows.sweep.import_orders import import_orders
from repro.workflows.sweep.settings import read_settings
from repro.workflows.sweep.trials import make_trials

TORCH = [Library(runtime, "/lib/libtorch_cpu.so", "") for runtime in ("oneDNN", "MKL")]
AVX = ("sse4_1", "avx")
AVX2 = (*AVX, "avx2", "fma")
AVX512 = (*AVX2, "avx512f", "avx512bw", "avx512vl", "avx512dq")
AMX = (*AVX512, "avx512_vnni", "avx512_bf16", "amx_tile")


def tried(variable, libraries=(), flags=AVX2, env=None, model="any"):
    case = make_case(name="true", command="true", env=env or {})
    trials = make_trials(read_settings(), case, libraries, Cpu(model=model, flags=flags, cores=2), None)
    return [
        t.case.workload.env[variable]
        for t in trials
        if t.case.workload.env.get(variable, 0) != case.workload.env.get(variable, 0)
    ]


@pytest.mark.parametrize(
    ("flags", "onednn", "aten"),
    [
        (("asimd",), [], []),
        (AVX, ["SSE41"], ["default"]),
        (AVX2, ["AVX", "SSE41"], ["default"]),
        (AVX512, ["AVX2", "AVX", "SSE41"], ["avx2", "default"]),
        (AMX, ["AVX512_CORE_BF16", "AVX512_CORE", "AVX2", "AVX", "SSE41"], ["avx2", "default"]),
    ],
)
def test_caps_lie_below_what_the_cpu_has(flags, onednn, aten):
    assert tried("ONEDNN_MAX_CPU_ISA", TORCH, flags) == onednn
    assert tried("ATEN_CPU_CAPABILITY", TORCH, flags) == aten


def test_only_settings_for_the_loaded_libraries_are_tried():
    assert tried("ONEDNN_MAX_CPU_ISA") == tried("UR_L0_SERIALIZE", TORCH) == []
    assert tried("UR_L0_SERIALIZE", [Library("Level Zero", "/lib/libze_loader.so.1", "")]) == ["2"]
    assert tried("CUDA_LAUNCH_BLOCKING", [Library("CUDA", "/lib/libcudart.so.12", "")]) == []
    assert tried("CUDA_LAUNCH_BLOCKING", [Library("CUDA", "/lib/libcuda.so.570.1", "")]) == ["1"]
    assert tried("MKL_ENABLE_INSTRUCTIONS", TORCH, AVX512, model="AMD EPYC") == []
    assert tried("MKL_ENABLE_INSTRUCTIONS", TORCH, AVX512, model="INTEL(R) XEON(R)") == ["AVX2"]


def test_level_zero_settings_reach_both_of_sycls_adapters_and_never_hide_the_gpu():
    loader = Library("Level Zero", "/lib/libze_loader.so.1", "")
    v2 = [loader, Library("SYCL", "/lib/libur_adapter_level_zero_v2.so.0.12.0", "")]
    assert tried("ONEAPI_DEVICE_SELECTOR", v2) == []
    assert tried("UR_L0_V2_FORCE_BATCHED", v2) == tried("UR_L0_V2_FORCE_DISABLE_COPY_OFFLOAD", v2) == ["1"]
    # Synchronous launches need the older adapter. It is tried alone only where there is a newer one.
    assert tried("SYCL_UR_USE_LEVEL_ZERO_V2", [loader]) == ["0"]
    assert tried("SYCL_UR_USE_LEVEL_ZERO_V2", v2) == ["0", "0"]


def test_what_is_so_already_is_not_tried_and_a_preload_is_kept():
    assert tried("LD_LIBRARY_PATH", env={"LD_LIBRARY_PATH": None}) == []
    assert tried("LD_LIBRARY_PATH", env={"LD_LIBRARY_PATH": "/opt"}) == [None]
    assert tried("LD_PRELOAD", env={"LD_PRELOAD": "mine.so"}) == ["libc_malloc_debug.so.0:mine.so", None]


def test_a_users_file_with_a_bom_and_crlf_adds_and_replaces_settings(tmp_path):
    text = '[[setting]]\r\nname = "one thread"\r\nenv = { A = 1 }\r\n'
    text += '[[setting]]\r\nname = "b"\r\nunset = ["B"]\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    settings = read_settings([tmp_path / "mine.toml"])
    assert len(settings) == len(read_settings()) + 1
    assert [each.env for each in settings if each.name == "one thread"] == [{"A": 1}]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("evn = { A = 1 }", "unknown field `evn`"),
        ("", "changes nothing"),
        ('env = { "A; rm" = 1 }', "env"),
        ("limits = { stak = 1 }", "stak"),
        ("env = {", "bad settings"),
    ],
)
def test_a_mistake_in_a_settings_file_is_named(script, body, words):
    with pytest.raises(ReproError, match=words):
        read_settings([script(f'[[setting]]\nname = "a"\n{body}', "mine.toml")])


def test_imports_are_reordered_in_a_folder_whose_name_the_scripts_encoding_lacks(tmp_path, script):
    script("", "模型/first.py")
    script("", "模型/second.py")
    path = tmp_path / "模型/case.py"
    path.write_bytes("# coding: latin-1\nimport first, second\nassert 'é' == '\\xe9'\n".encode("latin-1"))
    [(_, copy, _)] = import_orders(path, tmp_path)
    subprocess.run([sys.executable, copy], check=True)


def test_a_script_too_deep_to_copy_has_no_import_orders(tmp_path, script):
    path = script(f"import first, second\nx = {'+'.join('a' * 900)}\n")
    assert not list(import_orders(path, tmp_path))
