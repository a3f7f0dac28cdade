import random

import pytest

from repro.cli.workload_command import join_specs
from repro.environments.cache.location import parse_size
from repro.environments.resolve.reported import parse_reported, read_reported
from repro.environments.resolve.specs import parse_specs
from repro.errors import ReproError
from repro.model.packages import IPEX


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ipex 1.12.0", [f"{IPEX}==1.12.0"]),
        (" IPEX == 1.12.0\r\n", [f"{IPEX}==1.12.0"]),
        ("intel_extension_for_pytorch==1.12.0", [f"{IPEX}==1.12.0"]),
        ("torch=2.1", ["torch==2.1.*"]),
        ("torch==2.1", ["torch==2.1"]),
        ("PyTorch v2.1.2", ["torch==2.1.2"]),
        ("torch-2.1.2", ["torch==2.1.2"]),
        ("torch@2.1.x", ["torch==2.1.*"]),
        ("2.3.1+cpu", ["torch==2.3.1+cpu"]),
        (">=2.1,<2.3", ["torch<2.3,>=2.1"]),
        ("torch>=2.1, <2.3", ["torch<2.3,>=2.1"]),
        ("torch==2.1.2, numpy<2", ["torch==2.1.2", "numpy<2"]),
        ("torch 2.1.2 ipex 2.1.100", ["torch==2.1.2", f"{IPEX}==2.1.100"]),
        ("nvidia-cudnn-cu12", ["nvidia-cudnn-cu12"]),
        ("lib[a,b]==1.0", ["lib[a,b]==1.0"]),
    ],
)
def test_specs_work_as_people_type_them(typed, meant):
    assert [str(spec) for spec in parse_specs([typed]).values()] == meant


@pytest.mark.parametrize(
    "typed", ["", "torch==", "torch=>2", "--index-url=x", "missing-1.0-py3-none-any.whl"]
)
def test_a_spec_that_means_nothing_is_refused(typed):
    with pytest.raises(ReproError):
        parse_specs([typed])


def test_any_text_gives_specs_or_a_clear_error():
    chance = random.Random(4)
    pieces = [
        "torch",
        "ipex",
        "=",
        "==",
        " ",
        ",",
        "2",
        ".",
        "1",
        "+cpu",
        "*",
        "[",
        "]",
        "<",
        "v",
        "-",
        "@",
        ";",
    ]
    read = 0
    for _ in range(3000):
        try:
            specs = parse_specs(["".join(chance.choices(pieces, k=chance.randint(1, 7)))])
        except ReproError:
            continue
        read += 1
        assert specs.keys() == parse_specs(map(str, specs.values())).keys()
    assert read > 100


def test_a_version_after_a_name_needs_no_quotes():
    assert join_specs(["--with", "ipex", "1.12.0", "a.py"]) == ["--with", "ipex 1.12.0", "a.py"]
    assert join_specs(["--with", "scipy", "1.py"]) == ["--with", "scipy", "1.py"]


def test_sizes_need_a_unit():
    assert [parse_size(text) for text in ("30GB", " 1.5 g", "1GiB", "0")] == [30e9, 1.5e9, 1 << 30, 0]
    with pytest.raises(ReproError, match="such as 30GB"):
        parse_size("30")


COLLECT_ENV = """\
> PyTorch version: 2.0.1a0+cxx11.abi
> IPEX version: 2.0.110+xpu
> OS: Ubuntu 22.04.2 LTS (x86_64)
> GCC version: (Ubuntu 11.3.0) 11.3.0
> Python version: 3.9.16 (main, Mar  8 2023, 14:00:05)  [GCC 11.2.0] (64-bit runtime)
> CPU MHz:                         3400.000
> BogoMIPS:                        6800.00
> [pip3] numpy==1.24.3
> [pip3] torch==2.0.0
> [conda] numpy                     1.23.0                   pypi_0    pypi
> [conda] torchvision               0.15.2              py39_cpu    pytorch
"""


def test_collect_env_is_read_and_what_was_imported_wins():
    assert parse_reported(COLLECT_ENV).versions == {
        "torch": "2.0.1a0+cxx11.abi",
        IPEX: "2.0.110+xpu",
        "python": "3.9.16",
        "numpy": "1.24.3",
        "torchvision": "0.15.2",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "Torch==2.1.2\ntyping_extensions==4.8.0  # kept\n# numpy==1.0\n",
        "Package           Version\n----------------- -------\ntorch  2.1.2\ntyping_extensions 4.8.0 /src\n",
        '[{"name": "torch", "version": "2.1.2"}, {"name": "typing_extensions", "version": "4.8.0"}]',
        "torch @ file:///w/torch-2.1.2-cp311-cp311-linux_x86_64.whl\ntyping-extensions==4.8.0\n",
    ],
)
def test_pip_output_gives_the_same_versions_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "report").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_reported(str(tmp_path / "report")).versions == {
        "torch": "2.1.2",
        "typing-extensions": "4.8.0",
    }


def test_a_package_installed_from_a_path_is_known_to_lack_a_version():
    pasted = parse_reported("numpy @ file:///croot/numpy_168/work\n-e git+https://example.org/x#egg=mine\n")
    assert (pasted.versions, pasted.unversioned) == ({}, ("numpy", "mine"))


def test_a_report_without_versions_is_refused(tmp_path):
    (tmp_path / "report").write_text("it crashes, please help")
    with pytest.raises(ReproError, match="holds no versions"):
        read_reported(str(tmp_path / "report"))


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.1.2\nPyTorch 2.2 works fine\nmy_lib  1.0",
        "\\[pip3\\] torch==2.1.2\n\\[pip3\\] my\\_lib==1.0",
        "my_lib 1.0 py_0 conda-forge\n\u200btorch==2.1.2",
        "PyTorch version: 2.1.2\n[pip3] my_lib==1.0\nPyTorch version: 2.1.2",
    ],
)
def test_a_report_copied_with_its_page_gives_the_same_versions(text):
    assert parse_reported(text).versions == {"torch": "2.1.2", "my-lib": "1.0"}


def test_a_report_of_two_environments_is_refused():
    with pytest.raises(ReproError, match=r"both torch 2\.1\.2 and 2\.2\.0"):
        parse_reported("PyTorch version: 2.1.2\nbut it works with\nPyTorch version: 2.2.0")
