"""Modules, tests and notebooks, and what is said of anything else."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import find_python
from wheel_index import index, no_settings  # noqa: F401

CRASH = "import ctypes\ndef crash():\n    ctypes.string_at(0)\n"


@pytest.fixture
def notebook(tmp_path):
    def write(*sources, name="book.ipynb", encoding="utf-8", **more):
        cells = [{"cell_type": "markdown", "source": "Hello"}]
        cells += [
            {"cell_type": "code", "source": source.splitlines(True), "outputs": []} for source in sources
        ]
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps({"cells": cells, "nbformat": 4, **more}), encoding)
        return name

    return write


@pytest.fixture
def package(script):
    script("", "pkg/__init__.py")
    script(CRASH, "pkg/native.py")
    script("import sys\nfrom .native import crash\nprint(sys.argv[1:], __name__)\ncrash()", "pkg/train.py")


@pytest.mark.parametrize("python", ["", "3.7"])
def test_a_module_gets_the_line_in_its_package(cli, package, python):
    done = cli(
        "run", "-m", "pkg.train", "--python", find_python(python) if python else sys.executable, "--", "-x"
    )
    assert "['-x'] __main__" in done.stdout
    assert "-m pkg.train -x: segfault" in done.stdout
    assert "at line 3 of pkg/native.py: ctypes.string_at(0)" in done.stdout


def test_a_module_runs_as_under_python(cli, script, tmp_path):
    source = (
        "import multiprocessing, sys\nprint(sys.argv, sys.path[0], __file__, __spec__.name, sorted(vars()))\n"
        "if __name__ == '__main__':\n"
        "    p = multiprocessing.get_context('spawn').Process(); p.start(); p.join()"
    )
    script(source, "tool/__main__.py")
    plain = subprocess.run([sys.executable, "-m", "tool", "a"], cwd=tmp_path, capture_output=True, text=True)
    assert cli("run", "-m", "tool", "--", "a").stdout.startswith(plain.stdout + "\n")


@pytest.mark.parametrize("call", ["crash()", "raise_it()"])
def test_a_command_gets_the_users_own_line(result_of, script, call):
    script(CRASH + "def raise_it():\n    import json; json.loads('{')", "sub/helpers.py")
    script(f"from helpers import *\n{call}", "sub/train.py")
    result = result_of("run", "--command", f"cd sub && {sys.executable} train.py 2>&1 | tee log")
    assert (os.path.basename(result["file"]), result["line"]) == ("helpers.py", 3 if call == "crash()" else 5)


TESTS = CRASH + (
    "import pytest\ndef test_fine(): pass\ndef test_wrong():\n    assert 1 == 2\n"
    "@pytest.mark.skip(reason='no card')\ndef test_skipped(): pass\n"
    "@pytest.mark.parametrize('mode', ['w', 'r'])\ndef test_crash(mode):\n    mode == 'r' and crash()\n"
)


@pytest.mark.parametrize(
    ("words", "outcome", "line", "test"),
    [
        (["test_x.py"], "segfault", 3, "test_x.py::test_crash[r]"),
        (["test_x.py", "--", "-n", "1", "-k", "crash"], "segfault", None, "test_x.py::test_crash[r]"),
        (["test_x.py::test_crash[w]"], "pass", None, ""),
        (["test_x.py::test_wrong"], "error", 7, "test_x.py::test_wrong"),
        (["test_x.py::test_wrong", "--", "-n", "1"], "error", 7, "test_x.py::test_wrong"),
        (["--command", f"{sys.executable} -m pytest test_x.py::test_wrong"], "error", 7, ""),
        (["test_x.py::test_skipped"], "skip", None, ""),
        (["test_x.py", "--", "-k", "nothing"], "skip", None, ""),
        (["test_x.py::test_absent"], "error", None, ""),
    ],
)
def test_tests_are_run(result_of, script, words, outcome, line, test):
    script(TESTS, "test_x.py")
    result = result_of("run", *words)
    assert (result["outcome"], result["test"]) == (outcome, test)
    assert line is None or result["line"] == line


@pytest.mark.parametrize(
    ("name", "source", "kind"),
    [
        ("test_a.py", "def test_a(): pass\ntest_a()", "script"),
        ("test_a.py", "print('an evaluation')", "script"),
        (
            "test_a.py",
            "import unittest\nclass A(unittest.TestCase):\n  def test_a(s): pass\n"
            "if __name__ == '__main__': unittest.main()",
            "script",
        ),
        ("train.py", "def test_step(model): pass\nprint('training')", "script"),
        ("test_a.py", "import unittest\nclass A(unittest.TestCase):\n  def test_a(s): pass", "test"),
        (
            "test_a.py",
            "import pytest\ndef test_a(): pass\nif __name__ == '__main__': pytest.main([__file__])",
            "test",
        ),
        ("checks.py", "def test_a(): pass", "test"),
        ("test_a.py", "def test_data(): pass\ndef test_a(): test_data(), '__main__'", "test"),
        ("test_a.py", "class Base:\n  def test_a(s): pass\nclass TestB(Base): pass", "test"),
        ("test_a.py", "def test_a(): pass\nif __name__ == '__main__': print('a demo')", "test"),
        (
            "test_a.py",
            "import unittest\ndef test_a(): pass\nif __name__ == '__main__': unittest.main()",
            "test",
        ),
        (
            "tests.py",
            "from unittest import TestCase\nprint()\nclass A(TestCase):\n  def test_a(s): pass",
            "test",
        ),
        ("test_a.py", "class Net:\n  def test_step(s): pass\nNet()", "script"),
        ("test_a.py", "def test_a(): pass\nglobals()['test_' + 'a']()", "script"),
        ("test_a.py", "def test_a(): pass\ndef main(): test_a()\nmain()", "script"),
    ],
)
def test_a_file_is_tests_only_if_python_would_not_run_them(result_of, script, name, source, kind):
    result = result_of("run", script(source, name))
    assert (result["outcome"], result["spec"]["workload"]["kind"]) == ("pass", kind)


@pytest.mark.parametrize("magic", ["%load_ext autoreload", "%env A=1"])
def test_a_notebook_gets_its_cell(result_of, notebook, magic):
    result = result_of("run", notebook(f"{magic}\nx = 1", "\n" + CRASH, "%%time\ncrash()"))
    assert (result["outcome"], result["cell"], result["line"]) == ("segfault", 4, 4)
    assert (result["file"].endswith("book.ipynb#3"), result["line_text"]) == (True, "ctypes.string_at(0)")


@pytest.mark.parametrize("with_ipython", [False, True])
@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ("import os, beside\nassert os.path.exists('book.ipynb')\ndisplay(1)", "pass"),
        ("1 / 0", "error"),
        ("def (", "error"),
        ("class A:\n    def __repr__(self): __import__('os').abort()\nA()", "abort"),
        ("%pip install --no-such-option\n!pip install \\\n  --neither", "pass"),
        ("def f(x: Later): pass\ntext = '''\n!pip install x'''\nassert '#' not in text", "pass"),
        ("import threading\nthreading.Event().wait()", "hang"),
    ],
)
def test_a_notebook_runs_as_in_jupyter(result_of, notebook, script, with_ipython, source, outcome):
    python, magic = (
        sys.executable if with_ipython else find_python("3.7"),
        "from __future__ import annotations",
    )
    script("", "sub/beside.py")
    result = result_of(
        "run",
        "--python",
        python,
        "--timeout",
        30,
        notebook(magic, source, name="sub/book.ipynb", encoding="utf-8-sig"),
    )
    assert (result["outcome"], result["cell"]) == (outcome, None if outcome == "pass" else 3)


def test_a_missing_tool_is_named(result_of, notebook, script):
    old = find_python("3.7")
    assert result_of("run", "--python", old, notebook("import os\nos.abort()"))["outcome"] == "abort"
    assert "--with ipython" in result_of("run", "--python", old, notebook("%env A=1"))["reason"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--", "python", "train.py"], "--command 'python train.py'"),
        (["python", "train.py"], "--command 'python train.py'"),
        (
            ["torchrun", "--nproc-per-node", "2", "train.py"],
            "--command 'torchrun --nproc-per-node 2 train.py'",
        ),
        (["python train.py"], "--command 'python train.py'"),
        (["--", "train.py"], "name it before --"),
        (["train.py", "--epochs", "2"], "go after --"),
        (["train.py", "config.yaml"], "go after --"),
        (["config.yaml"], "not a Python script"),
        (["run.sh"], "--command 'bash run.sh'"),
        (["pkg/train.py"], "-m pkg.train"),
        (["pkg.train"], "-m pkg.train"),
        (["-m", "pkg/train.py"], "such as pkg.train"),
        (["empty.ipynb"], "no code"),
        (["config.ipynb"], "not a notebook"),
        (["r.ipynb"], "is in R"),
    ],
)
def test_anything_else_is_told_what_to_type(cli, script, package, notebook, tmp_path, words, advice):
    for name, text in {
        "train.py": "",
        "config.yaml": "steps: 6",
        "run.sh": "python x.py",
        "config.ipynb": "{}",
    }.items():
        script(text, name)
    notebook(name="empty.ipynb")
    notebook("x", name="r.ipynb", metadata={"kernelspec": {"language": "R"}})
    done = cli("run", *words)
    assert (done.returncode, advice in done.stderr, (tmp_path / "results").exists()) == (2, True, False)


@pytest.fixture(params=["module", "test", "notebook"])
def calling(request, script, notebook):
    """The words for a workload that runs one statement."""

    def write(statement):
        script("", "pkg/__init__.py")
        script(statement, "pkg/inner.py")
        script("from . import inner", "pkg/train.py")
        script("def test_it():\n    import pkg.inner", "test_it.py")
        words = {"module": ["-m", "pkg.train"], "test": ["test_it.py::test_it"]}
        return words.get(request.param) or [notebook("import pkg.inner")]

    return write


def test_every_workflow_takes_every_workload(cli, calling, script):
    words = calling(
        "import os\nif os.environ.get('MODE', '0') > '1' and 'CURE' not in os.environ: os.abort()"
    )
    assert (
        "between 1 (good) and 2 (bad)"
        in cli("bisect", *words, "--env", "MODE={}", "--values", "1,2,3").stdout
    )
    assert cli("nightly", *words, "--if-changed").returncode == cli("accept").returncode == 0
    assert "Nothing has changed" in cli("nightly", *words, "--if-changed").stdout
    script("import os\nif 'CURE' not in os.environ: os.abort()", "pkg/inner.py")
    assert cli("nightly", *words, "--if-changed", "--no-locate", "--retries", 0).returncode == 1
    assert "abort" in cli("report", "--upstream").stdout
    settings = script('[[setting]]\nname = "the cure"\nenv = { CURE = 1 }', "settings.toml")
    assert "CURE=1" in cli("sweep", *words, "--settings", settings).stdout


@pytest.mark.parametrize("kind", ["module", "notebook"])
def test_releases_are_searched_for_what_a_workload_imports(cli, index, script, notebook, kind):  # noqa: F811
    for version, source in {"1.0": "", "1.1": "", "1.2": "import os; os.abort()"}.items():
        index.add("lib", version, source)
    index.add("tqdm", "1.0")
    script("import tqdm, lib", "pkg/__main__.py")
    words = ["-m", "pkg"] if kind == "module" else [notebook("import tqdm", "import lib")]
    assert (
        "between lib 1.1 (good) and lib 1.2"
        in cli("bisect", *words, "--good", "lib==1.0", "--bad", "1.2").stdout
    )


@pytest.mark.parametrize("command", ["run", "nightly"])
def test_run_and_nightly_take_variables_and_write_junit(cli, script, tmp_path, command):
    script("import os\nassert os.environ['A'] == 'b=c'", "cases/fine.py")
    script("import os\nos.abort()", "cases/bad.py")
    script("import sys\nsys.exit(77)", "cases/skips.py")
    assert cli(command, "cases", "--env", "A=b=c", "--junitxml", "out/junit.xml").returncode == 1
    suite = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    cases = {
        case.get("name"): [child.tag for child in case] for case in suite if "cases/" in case.get("name")
    }
    assert cases == {"cases/bad.py": ["failure"], "cases/fine.py": [], "cases/skips.py": ["skipped"]}


@pytest.mark.parametrize(
    ("source", "outcome", "text"),
    [
        ("import asyncio\nfor _ in 'ab':\n    await asyncio.sleep(0)", "pass", ""),
        ("%%capture out\nraise ValueError", "error", None),
        ("%run bad.py", "error", "1 / 0"),
        ("import sys\nsys.exit()", "error", "sys.exit()"),
        ("import os\n%time os.abort()", "abort", "%time os.abort()"),
    ],
)
def test_ipython_hides_no_failure(result_of, notebook, script, source, outcome, text):
    script("1 / 0", "bad.py")
    result = result_of("run", notebook(source, "pass"))
    assert (result["outcome"], text in (None, result["line_text"])) == (outcome, True)


def test_a_test_is_known_by_its_own_first_error(result_of, script):
    source = "import pytest\n@pytest.fixture\ndef f():\n    yield\n    open('')\ndef test_a(f):\n    int('x')"
    result = result_of("run", script(source, "test_a.py").name)
    assert (result["signature"], result["line"]) == ("test_a.py::test_a failed: ValueError", 7)


def test_a_module_of_tests_that_cannot_be_loaded(result_of, script):
    script("import pytest\npytest.importorskip('absent')\ndef test_a(): pass", "test_a.py")
    assert result_of("run", "test_a.py::test_a")["outcome"] == "skip"
    script("\n1 / 0", "conftest.py")
    result = result_of("run", "test_a.py")
    assert (result["cause"]["exception"], result["line_text"]) == ("ZeroDivisionError", "1 / 0")


def test_a_folder_of_tests_includes_those_below(cli, script):
    script("def test_a(): assert False", "tests/unit/test_a.py")
    assert "tests/unit/test_a.py: error" in cli("run", "tests").stdout


def test_a_handled_exception_gives_a_command_no_line(result_of, script):
    script("import sys, traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\nsys.exit(2)")
    assert result_of("run", "--command", f"{sys.executable} case.py")["line"] is None


@pytest.mark.parametrize(("rest", "line"), [("|| true; false", None), ("|| exit 1", 1), ("|| true; {}", 1)])
def test_an_excused_failure_gives_a_command_no_line(result_of, script, rest, line):
    job = f"{sys.executable} {script('1 / 0')}"
    assert result_of("run", "--command", f"{job} {rest.format(job)}")["line"] == line


def test_a_secret_that_pytest_has_shortened_is_not_stored(cli, script, tmp_path):
    script("import os\ndef test_a(): assert os.environ.get('MY_TOKEN') == 'x'", "test_a.py")
    cli(
        "run",
        "test_a.py",
        "--env",
        "MY_TOKEN=zzsecretvalue" + "q" * 60 + "9876543210",
        "--junitxml",
        "results/j",
    )
    stored = "".join(file.read_text() for file in (tmp_path / "results").rglob("*") if file.is_file())
    assert ("REMOVED..." in stored, "zzsecret" in stored, "9876543210" in stored) == (True, False, False)
