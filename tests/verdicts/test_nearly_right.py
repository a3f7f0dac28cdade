"""A header or a pasted report that is nearly right is read or refused, never dropped."""

import subprocess
import sys

import pytest

from repro.environments.resolve.reported import parse_reported
from repro.errors import ReproError
from repro.workflows.discovery import find_cases

HEADER = '# /// script\n# [tool.repro]\n# [[tool.repro.variants]]\n# name = "bad"\n# ///\n'
READ = [
    HEADER.replace("# /// script", "#/// script"),
    HEADER.replace("# ", "#"),
    HEADER.replace("#", "  #"),
    HEADER.replace(" ", "\xa0"),
    HEADER.replace("/// script", "// Script"),
]
REFUSED = [
    HEADER.replace("tool.repro", "tool.Repro"),
    HEADER.replace("tool.repro", "repro"),
    HEADER.replace("tool.repro", "tools.repro"),
    HEADER.replace("tool.repro", "tool.rerpo"),
    HEADER.replace("# /// script\n", ""),
    HEADER.replace("# [[", "# ///\n# [["),
    HEADER.replace("# [[tool.repro.", "# ///\n# [["),
    HEADER + HEADER,
    "# /// script\n# [tool.repro-harness]\n# timeout = 1\n# ///\n",
    HEADER.replace("# [tool.repro]", "# timeout = 3\n# [tool.repro]"),
]


@pytest.mark.parametrize("header", READ)
def test_a_header_with_other_spacing_is_read(tmp_path, header):
    (case := tmp_path / "case.py").write_text(header)
    assert [each.description.variant for each in find_cases([str(case)])] == ["bad"]


@pytest.mark.parametrize("header", REFUSED)
def test_a_misspelt_header_is_refused(tmp_path, header):
    (case := tmp_path / "case.py").write_text(header)
    with pytest.raises(ReproError, match="bad header"):
        find_cases([str(case)])


@pytest.mark.parametrize("opening", ["# /// scrpit", "# /// script # pinned", "# /// pyproject"])
def test_dependencies_are_read_under_another_opening(tmp_path, opening):
    (case := tmp_path / "case.py").write_text(f'{opening}\n# dependencies = ["six"]\n# ///\n')
    assert find_cases([str(case)])[0].workload.dependencies == ("six",)


def test_pytest_passes_over_none_of_them(tmp_path):
    for number, header in enumerate([*READ, *REFUSED, "# /// script\n# [tool.ruff]\n# ///\n", "# [repro]\n"]):
        (tmp_path / f"case{number}.py").write_text(header)
    said = subprocess.run(
        [sys.executable, "-m", "pytest", "--co", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"{len(READ)} tests collected, {len(REFUSED)} errors" in said.stdout


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        (
            "LR = 0.001\nepochs=3\n- Ubuntu 22.04\n"
            "- ipex.version == '1.11.0'\n- torch.__version__ == '1.11.0'",
            {"intel-extension-for-pytorch": "1.11.0", "torch": "1.11.0"},
        ),
        (
            "PyTorch version              : 2.6.0+cpu\nPython version               : 3.11.9 (main)",
            {"torch": "2.6.0+cpu", "python": "3.11.9"},
        ),
        (
            "- `transformers` version: 4.19.2\n- PyTorch version (GPU?): 1.10.1+cu113 (True)",
            {"transformers": "4.19.2", "torch": "1.10.1+cu113"},
        ),
        (
            "2024-01-02T03:04:05.1234567Z torch==2.1.2\n[12:00:01] numpy   1.26.4\n#8 1.20 six==1.16.0",
            {"torch": "2.1.2", "numpy": "1.26.4", "six": "1.16.0"},
        ),
        (
            "  - scipy=1.11.1\nmkl=2023.1.0=h213fc3f\ntorch: 2.1.2",
            {"scipy": "1.11.1", "mkl": "2023.1.0", "torch": "2.1.2"},
        ),
        (
            "pip install torch==2.1.0 numpy==1.26.4\npyarrow: 17.0.0\n + six==1.16.0\n"
            "Successfully installed typing-extensions-4.8.0\nName: idna\nVersion: 3.4",
            {"torch": "2.1.0", "numpy": "1.26.4", "pyarrow": "17.0.0", "six": "1.16.0"}
            | {"typing-extensions": "4.8.0", "idna": "3.4"},
        ),
        (
            "torch: 2.1.0, numpy: 1.26.4\nJan 02 03:04:05 six 1.16.0\nloss 0.5\nloss 0.4",
            {"torch": "2.1.0", "numpy": "1.26.4", "six": "1.16.0"},
        ),
    ],
)
def test_a_report_gives_its_versions_and_nothing_else(text, versions):
    assert parse_reported(text).versions == versions


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("idna==3.4\nsix==1.15.0\n\nworks with:\nsix==1.16.0", "both six 1.15.0 and 1.16.0"),
        ("idna 3.4\nworks with\nidna 3.6", "both idna 3.4 and 3.6"),
        ("torch==2.1.0\ntorch==2.1.0rc1", "both torch"),
        ("PyTorch version: 2.1.2\nworks with\ntorch==2.0.1", "both torch 2.1.2 and 2.0.1"),
        ("numpy==1.26.4\nI run this on torch 1.11.0 with no GPU", "cannot tell the version of torch"),
    ],
)
def test_a_report_that_is_unclear_is_refused(text, words):
    with pytest.raises(ReproError, match=words):
        parse_reported(text)
