"""What holds for every bundled case, read from its source alone."""

import ast
import re
import sys
from contextlib import closing
from pathlib import Path

import pytest

from repro.engine.controller.engine import Engine
from repro.engine.controller.preload import preloadable
from repro.model.header import FullSize, ReproTable, Variant, read_header
from repro.model.outcome import Outcome
from repro.workflows.discovery import bundled_cases, find_cases

SCRIPTS = sorted(bundled_cases().glob("*.py"))
CASES = {case.name: case for case in find_cases([])}
DOCS = Path(__file__).parents[2] / "docs"
BUNDLED, MANUAL = ((DOCS / page).read_text() for page in ("cases.md", "writing-a-case.md"))
IPEX = "intel-extension-for-pytorch"

each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)


@pytest.mark.parametrize(
    ("script", "outcome", "only_in_reported", "only_in_control"),
    [
        ("bf16_autocast_training", Outcome.SEGFAULT, set(), {"--amp"}),
        ("conv_backward", Outcome.SEGFAULT, {"--optimize"}, set()),
        ("xpu_optimize", Outcome.BUS_ERROR, {"--optimize"}, set()),
        ("opencl_to_device", Outcome.ABORT, {"--device", "opencl"}, set()),
        ("f32_training_loop", Outcome.HANG, {"--device", "xpu"}, set()),
    ],
)
def test_a_reported_variant_differs_from_its_control_in_one_thing(
    script, outcome, only_in_reported, only_in_control
):
    (reported,) = [
        case for case in CASES.values() if case.description.reported_outcome and script in case.name
    ]
    control = CASES[reported.description.control]
    assert reported.description.reported_outcome is outcome
    assert set(reported.workload.args) - set(control.workload.args) == only_in_reported
    assert set(control.workload.args) - set(reported.workload.args) == only_in_control
    assert (reported.workload.dependencies, reported.workload.env) == (
        control.workload.dependencies,
        control.workload.env,
    )


@pytest.mark.parametrize("script", ["xpu_optimize", "opencl_to_device", "f32_training_loop"])
def test_a_device_case_runs_on_cpu_cuda_and_xpu_without_ipex(script):
    cases = [
        case for case in CASES.values() if script in case.name and IPEX not in case.workload.dependencies
    ]
    assert {case.description.device for case in cases} >= {"cpu", "cuda", "xpu"}


def test_a_variants_labels_agree_with_its_arguments():
    for case in CASES.values():
        assert (
            ("--ipex" in case.workload.args)
            == ("ipex" in case.description.marks)
            == (IPEX in case.workload.dependencies)
        ), case.name
        assert case.limits.timeout, case.name
        if "torch" in case.workload.dependencies:
            device = (
                case.workload.args[case.workload.args.index("--device") + 1]
                if "--device" in case.workload.args
                else "cpu"
            )
            assert case.description.device == device, case.name


def test_a_fork_server_can_preload_just_what_a_torch_variant_declares():
    for case in CASES.values():
        if "torch" in case.workload.dependencies:
            declared = tuple(name.replace("-", "_") for name in case.workload.dependencies)
            assert preloadable(case.workload.script.read_text(), case.workload.args, []) == declared, (
                case.name
            )


@pytest.mark.parametrize("script", ["bf16_autocast_training", "f32_training_loop"])
def test_the_reported_size_is_batch_128_at_224_pixels_with_a_longer_limit(script, monkeypatch):
    monkeypatch.setattr("repro.workflows.discovery.can_run_full_size", lambda size: False)
    path = str(bundled_cases() / f"{script}.py")
    for quick, full in zip(find_cases([path]), find_cases([path], full_size=True), strict=True):
        assert quick.description.reduced and not full.description.reduced
        assert full.workload.args == (*quick.workload.args, "--batch", "128", "--pixels", "224")
        assert full.limits.timeout > quick.limits.timeout


@each_script
def test_a_case_is_python_3_7_and_imports_only_what_it_may(script):
    nodes = list(ast.walk(ast.parse(script.read_text(), feature_version=(3, 7))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    declared = {
        name.replace("-", "_") for case in find_cases([str(script)]) for name in case.workload.dependencies
    }
    assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names | declared | {"pytorch_ocl"}


@each_script
def test_no_check_vanishes_under_python_dash_o(script):
    assert not [node for node in ast.walk(ast.parse(script.read_text())) if isinstance(node, ast.Assert)]


@each_script
def test_the_manual_names_every_variant(script):
    section = BUNDLED.split(f"## `{script.name}`")[1].split("\n#")[0]
    assert [v.name for v in read_header(script).tool.repro.variants if f"`{v.name}`" not in section] == []


def test_the_manual_explains_every_key_of_the_header():
    keys = {key for table in (ReproTable, FullSize, Variant) for key in table.__struct_encode_fields__}
    assert [key for key in keys if f"| `{key}` |" not in MANUAL] == []


def test_the_manuals_example_crashes_and_its_control_passes(tmp_path):
    script = tmp_path / "example.py"
    script.write_text(re.search(r"```python\n(# /// script.*?)```", MANUAL, re.DOTALL)[1])
    with closing(Engine()) as engine:
        outcomes = {case.description.variant: engine.run(case).outcome for case in find_cases([str(script)])}
    assert outcomes == {"truncated": Outcome.BUS_ERROR, "whole": Outcome.PASS}
