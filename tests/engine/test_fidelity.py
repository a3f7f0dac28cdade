"""The script sees what plain `python` would give it."""

import os
import subprocess
import sys

import pytest
from support import find_python, make_case, run

from repro.engine.worker import _repro_landlock as landlock

SELF_PORTRAIT = """
import os, signal, sys
print(sys.argv, sys.path, os.getcwd(), sorted(os.environ.items()), __name__, __file__, __doc__, __spec__)
print(sorted(globals()), sys.modules["__main__"].__dict__ is globals(), type(__loader__), __loader__.path)
print([signal.getsignal(n) for n in (2, 10, 13, 15, 17)], signal.pthread_sigmask(0, []), sys.stdin.read())
"""


@pytest.mark.parametrize("fork", [False, True])
@pytest.mark.parametrize("version", [None, "3.7"])
def test_a_script_sees_the_same_world(engine, script, tmp_path, fork, version):
    python = find_python(version) if version else sys.executable
    script(SELF_PORTRAIT, "real/self.py")
    (tmp_path / "link.py").symlink_to("real/self.py")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["PYTHONUNBUFFERED"] = "1"
    plain = subprocess.check_output(
        [python, "link.py", "a b", "-x"], cwd=tmp_path, env=env, input="", text=True
    )
    case = make_case(name="self", script="link.py", args=("a b", "-x"), cwd=str(tmp_path))
    assert engine.run(case, python, fork=fork).output == plain


@pytest.mark.parametrize(
    "saved",
    [
        "s = 'é'\r\nimport ctypes\r\nctypes.string_at(len(s) - 1)\r\n".encode(),
        "\ufeffs = 'é'\nimport ctypes\nctypes.string_at(len(s) - 1)".encode(),
        "# coding: latin-1\nimport ctypes\nctypes.string_at(len('é') - 1)\n".encode("latin-1"),
    ],
    ids=["crlf", "bom", "coding"],
)
def test_a_script_runs_however_it_was_saved_and_named(engine, tmp_path, saved):
    path = tmp_path / "mes données 実験" / "essai n°1.py"
    path.parent.mkdir()
    path.write_bytes(saved)
    result = engine.run(make_case(name="saved", script=str(path)), fork=True)
    assert (result.outcome, result.line) == ("segfault", 3)
    assert result.line_text.startswith("ctypes.string_at")


def test_a_traceback_reads_as_under_python(engine, script):
    path = script("def fail():\n    raise KeyError(1)\nfail()\n")
    plain = subprocess.run([sys.executable, path], capture_output=True, text=True).stderr
    assert engine.run(make_case(name="fail", script=str(path))).output == plain


def test_a_syntax_error_names_its_line(engine, script):
    result = engine.run(make_case(name="broken", script=str(script("x = 1\ndef (:\n"))), fork=True)
    assert (result.outcome, result.line) == ("error", 2)
    assert result.reason.startswith("SyntaxError")


@pytest.mark.parametrize("fork", [False, True])
def test_a_users_module_shadows_the_standard_library(engine, script, fork):
    for name in ("json", "random", "typing", "socket"):
        script("MINE = True", f"{name}.py")
    path = script("import json, random, socket, typing\njson.MINE, random.MINE, socket.MINE, typing.MINE")
    assert engine.run(make_case(name="shadow", script=str(path)), fork=fork).outcome == "pass"


@pytest.mark.parametrize("fork", [False, True])
def test_variables_and_limits_reach_the_script(engine, script, monkeypatch, fork):
    monkeypatch.setenv("DROPPED", "1")
    source = "import resource\nprint(os.getenv('ADDED'), os.getenv('DROPPED'), resource.getrlimit(3)[0])"
    result = run(
        engine, script, source, fork=fork, env={"ADDED": "x", "DROPPED": None}, resources={"stack": 1 << 22}
    )
    assert result.output == f"x None {1 << 22}\n"


@pytest.mark.skipif(not landlock.available(), reason="this kernel has no Landlock")
@pytest.mark.parametrize("fork", [False, True])
def test_confined_writes_stay_inside(engine, script, tmp_path, fork):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "precious").write_text("kept")
    fields = {"cwd": str(tmp_path), "writable": (str(tmp_path / "scratch"),), "fork": fork}
    assert (
        run(engine, script, "open('scratch/a', 'w').write(open('precious').read())", **fields).outcome
        == "pass"
    )
    naming = "open(f'/proc/self/task/{os.getpid()}/comm', 'w').write('cuda')"
    assert run(engine, script, naming, **fields).outcome == "pass"
    for harm in ("open('precious', 'w')", "os.remove('precious')", "os.truncate('precious', 0)"):
        assert run(engine, script, harm, **fields).reason.startswith("PermissionError")
    assert (tmp_path / "precious").read_text() == "kept"


@pytest.mark.parametrize("version", ["3.7", "3.11", "3.13"])
def test_a_script_may_recurse_as_deep(engine, script, version):
    path = script(
        "def dive(n):\n    try:\n        return dive(n + 1)\n    except RecursionError:\n"
        "        return n\nprint(dive(0))"
    )
    python = find_python(version)
    ours = int(engine.run(make_case(name="deep", script=str(path)), python).output)
    assert 0 <= ours - int(subprocess.check_output([python, path])) <= 1
