"""Which versions are chosen. Real uv resolves; nothing is installed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from wheel_index import OWN_PYTHON, PLATFORM, Index

from repro.errors import ReproError, Unavailable
from repro.model.packages import IPEX

ALL_THREE = "import torch, torchvision\nimport intel_extension_for_pytorch as ipex"
NO_GPU = "# /// script\n# [tool.repro]\n# needs-gpu = false\n# ///\n"


def family(plan):
    return [plan.versions.get(name) for name in (IPEX, "torch", "torchvision", "numpy")]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("ipex==1.12.0", ["1.12.0", "1.12.0", "0.13.0", "1.26.4"]),
        ("ipex==1.11.200", ["1.11.200", "1.11.0", "0.12.0", "1.26.4"]),
        ("ipex=1.12", ["1.12.300", "1.12.1", "0.13.1", "1.26.4"]),
        ("torch==1.12.1", ["1.12.100", "1.12.1", "0.13.1", "1.26.4"]),
        ("torchvision==0.13.0", ["1.12.0", "1.12.0", "0.13.0", "1.26.4"]),
        ("ipex", ["2.8.0", "2.8.0", "0.23.0", "2.2.0"]),
        ("numpy==1.26.4", ["2.8.0", "2.8.0", "0.23.0", "1.26.4"]),
    ],
)
def test_one_named_release_decides_the_rest(plan, spec, expected):
    assert family(plan(ALL_THREE, spec)) == expected


def test_a_torch_that_no_rule_has_heard_of_works(plan):
    assert family(plan("import torchvision", "torch==3.4.0")) == [None, "3.4.0", "0.40.0", "2.2.0"]


def test_a_yanked_release_is_used_and_the_reason_is_given(plan):
    made = plan(ALL_THREE, "ipex 1.12.0")
    assert made.notes == (f"{IPEX} 1.12.0 is yanked: for security",)
    assert made.versions["setuptools"] == "69.5.1"


def test_a_named_numpy_wins_over_the_known_limit(plan):
    assert plan("import torch", "torch==1.12.0", "numpy==2.2.0").versions["numpy"] == "2.2.0"


def test_imports_of_neighbouring_modules_count(plan, script):
    script("def build():\n    import torchvision", "models/nets.py")
    assert plan("from models import nets", "torch==2.8.0").versions["torchvision"] == "0.23.0"


def test_an_import_that_may_fail_is_left_out_when_it_cannot_be_had(plan):
    source = "import torch\ntry:\n    import intel_extension_for_pytorch\nexcept ImportError:\n    pass"
    assert plan(source, "torch==2.8.0").versions[IPEX] == "2.8.0"
    assert plan(source, "torch==3.4.0").notes[0].startswith(f"left out {IPEX}: torch 3.4.0 needs")


def test_a_variant_whose_dependency_is_missing_gets_an_environment_to_skip_in(plan):
    header = '# /// script\n# dependencies = ["torch"]\n# [[tool.repro.variants]]\n# name = "a"\n'
    made = plan(header + '# dependencies = ["elsewhere"]\n# ///\nimport torch', "torch==2.8.0", variant="a")
    assert "elsewhere" not in made.versions
    assert made.notes[0].startswith("left out elsewhere")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("torch==1.12.7", r"no index has torch==1.12.7; the nearest are 1.11.0, 1.12.0, 1.12.1, 2.8.0"),
        ("torhc==1.12.0", r"no index has a package 'torhc'"),
        ("2.8.0+cpu", r"--index \S+/whl/cpu"),
        ("torch==3.4.0", rf"torch 3.4.0 needs {IPEX} 3.4, and no index has one"),
        ("python==3.39", r"no such Python within ==3.39.\* is installed"),
    ],
)
def test_what_cannot_be_had_is_named(plan, spec, message):
    with pytest.raises(Unavailable, match=message):
        plan(ALL_THREE, spec)


def test_a_release_without_a_wheel_for_any_python_here_names_the_one_it_needs(plan, index):
    index.add("lib", "1.0", tag=f"cp338-cp338-{PLATFORM}")
    with pytest.raises(Unavailable, match=r"lib 1.0 needs Python 3.38; no such Python is installed"):
        plan("import lib", "lib==1.0")


def test_a_python_that_uv_fails_to_fetch_is_named(plan, index, monkeypatch):
    if shutil.which("python3.8"):
        pytest.skip("Python 3.8 is installed")
    index.add("lib", "1.0", tag=f"cp38-cp38-{PLATFORM}")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "automatic")
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", index.url)
    asked = []
    index.intercept = lambda path, _: asked.append(path)
    with pytest.raises(
        Unavailable, match=r"Python 3.8 is needed but not installed, and uv could not fetch it"
    ):
        plan("import lib", "lib==1.0")
    assert any("cpython-3.8" in path for path in asked)


def other_python():
    for python in (
        *Path.home().glob(".pyenv/versions/3.*/bin/python3"),
        *Path("/usr/bin").glob("python3.*[0-9]"),
    ):
        minor = subprocess.run([python, "-V"], capture_output=True, text=True).stdout.split(".")[1]
        if int(minor) >= 8 and int(minor) != sys.version_info.minor:
            return python, f"3.{minor}"
    pytest.skip("there is no second Python")


def test_a_python_that_has_wheels_is_picked_among_the_installed(plan, index, tmp_path):
    python, minor = other_python()
    (tmp_path / "pyenv/versions/3.x/bin").mkdir(parents=True)
    (tmp_path / "pyenv/versions/3.x/bin/python3").symlink_to(python)
    tag = "cp" + minor.replace(".", "")
    index.add("lib", "1.0", tag=f"{tag}-{tag}-{PLATFORM}")
    assert plan("import lib", "lib==1.0").python.minor == minor
    assert plan("import torch", "torch==2.8.0").python.minor == OWN_PYTHON
    with pytest.raises(Unavailable, match=f"needs Python {minor}, but .* is Python {OWN_PYTHON}"):
        plan("import lib", "lib==1.0", python=sys.executable)


@pytest.fixture
def cpu_index():
    with Index() as builds:
        builds.add("torch", "2.8.0+cpu")
        builds.add("torch", "1.12.0+cpu")
        builds.add("torchvision", "0.23.0+cpu", requires=["torch==2.8.0"])
        yield [builds.url]


@pytest.mark.parametrize(
    ("header", "spec", "cpu", "expected"),
    [
        ("", "torch==2.8.0", False, ["2.8.0", "0.23.0"]),
        ("", "torch==2.8.0", True, ["2.8.0+cpu", "0.23.0+cpu"]),
        ("", "2.8.0+cpu", False, ["2.8.0+cpu", "0.23.0+cpu"]),
        ("", "torchvision==0.23.0", False, ["2.8.0", "0.23.0"]),
        (
            NO_GPU,
            "torch==2.8.0",
            False,
            ["2.8.0+cpu", "0.23.0+cpu"],
        ),
        ("", "torch==1.12.1", True, ["1.12.1", "0.13.1"]),
        ("", "torch==1.12.0", True, ["1.12.0", "0.13.0"]),
    ],
)
def test_cpu_builds_are_taken_only_when_asked_for_and_complete(plan, cpu_index, header, spec, cpu, expected):
    assert family(plan(header + "import torchvision", spec, cpu=cpu, index=cpu_index))[1:3] == expected


def test_a_nightly_torch_gets_its_nightly_torchvision(plan, index):
    for day in ("01", "02"):
        index.add("torch", f"3.5.0.dev202701{day}")
        index.add("torchvision", f"0.41.0.dev202701{day}", requires=[f"torch==3.5.0.dev202701{day}"])
    assert (
        plan("import torchvision", "torch==3.5.0.dev20270101").versions["torchvision"] == "0.41.0.dev20270101"
    )
    assert plan("import torchvision", "torch").versions["torch"] == "3.4.0"


def test_a_report_is_matched_as_nearly_as_can_be_and_the_misses_are_listed(plan, tmp_path):
    report = "PyTorch version: 1.12.1+cu113\nIPEX version: 1.12.110+xpu\n"
    report += "[pip3] numpy==2.2.0\n[pip3] setuptools==1.0\n"
    (tmp_path / "report").write_text(report)
    made = plan(ALL_THREE, with_report="report")
    assert family(made) == ["1.12.100", "1.12.1", "0.13.1", "2.2.0"]
    missed = [note.split()[6] for note in made.notes if note.startswith("not matched exactly")]
    assert sorted(missed) == [IPEX, "setuptools", "torch"]
    assert family(plan(ALL_THREE, "torch==2.8.0", with_report="report"))[:3] == ["2.8.0", "2.8.0", "0.23.0"]


def test_the_same_command_keeps_its_environment_when_a_dependency_is_released(plan, index):
    before = plan("import torch", "torch==2.8.0").key
    index.add("numpy", "2.3.0")
    assert plan("import torch", "torch==2.8.0").key == before


@pytest.mark.parametrize("status", [401, 503])
@pytest.mark.parametrize("page", ["torch", "numpy"])
def test_an_index_that_fails_is_never_blamed_on_the_release(plan, index, status, page):
    index.intercept = lambda path, _: status if path == f"/simple/{page}/" else None
    with pytest.raises(ReproError, match="cannot reach the index") as raised:
        plan("import torch", "torch==2.8.0")
    assert not isinstance(raised.value, Unavailable)


def test_a_reported_version_is_found_on_any_index_and_a_missing_one_keeps_the_known_limit(
    plan, index, tmp_path
):
    index.add("numpy", "1.23.5")
    with Index() as first:
        first.add("numpy", "2.1.0")
        for reported, expected in (("1.23.5", "1.23.5"), ("1.23.4", "1.26.4")):
            (tmp_path / "report").write_text(f"torch==1.12.1\nnumpy=={reported}\n")
            assert plan("import torch", with_report="report", index=[first.url]).versions["numpy"] == expected
