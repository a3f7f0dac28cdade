import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from repro.engine.worker import _repro_landlock as landlock
from repro.workflows.reduce.best_so_far import OutputFile

pytestmark = pytest.mark.skipif(not landlock.available(), reason="the kernel does not offer Landlock")

BURIED = """
    '''Averages a table.'''
    import argparse
    import ctypes
    import json
    import os

    def load(count):
        return [[row * column for column in range(4)] for row in range(count)]

    def checksum(rows, address):
        total = sum(map(sum, rows))
        salt = ctypes.string_at(address)  # here
        return total + len(salt)

    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("--rows", type=int, default=50)
        parser.add_argument("--address", type=int, default=0)
        args = parser.parse_args()
        rows = load(args.rows)
        os.makedirs("out", exist_ok=True)
        with open("out/rows.json", "w") as file:
            json.dump(rows, file)
        for epoch in range(3):
            print(epoch, checksum(rows, args.address))

    if __name__ == "__main__":
        main()
"""
# Every one of forty calls is needed, so the search is long.
SLOW = """
    import ctypes, time
    calls = set()
    wait = calls.add
    def crash():
        time.sleep(0.1)
        if len(calls) == 40:
            ctypes.string_at(0)
"""


@pytest.fixture
def reduce(cli, tmp_path):
    def run(*args, name="case.py"):
        done = cli("reduce", name, "--output", "small.py", "--json", *args)
        assert done.returncode == 0, done.stdout + done.stderr
        answer = json.loads(done.stdout)
        assert answer["confirmed"]
        return (tmp_path / "small.py").read_text(), answer

    return run


def test_a_buried_crash_becomes_two_statements_that_reach_the_bug_report(reduce, script, cli, tmp_path):
    original = script(BURIED)
    before = original.read_bytes(), original.stat().st_mtime_ns
    small, answer = reduce()
    assert small == "import ctypes\n\nctypes.string_at(0)\n"
    assert (original.read_bytes(), original.stat().st_mtime_ns) == before
    assert subprocess.run([sys.executable, "small.py"], cwd=tmp_path).returncode == -signal.SIGSEGV
    assert answer["ending"] == "done"
    assert small in cli("report", "--upstream").stdout.partition("Reduced script")[2]


def test_a_file_with_a_bom_and_crlf_is_reduced_in_fresh_interpreters(reduce, tmp_path):
    source = "import ctypes\r\nprint('é')\r\nctypes.string_at(0)\r\n"
    (tmp_path / "my case.py").write_bytes(source.encode("utf-8-sig"))
    assert reduce("--fresh", name="my case.py")[0] == "import ctypes\n\nctypes.string_at(0)\n"


def test_a_deadlock_is_reduced(reduce, script):
    script("""
        import threading

        lock = threading.Lock()
        totals = []

        def record(value):
            totals.append(value)
            lock.acquire()

        for step in range(10):
            print(step)
            record(step * step)
    """)
    small, answer = reduce()
    assert answer["signature"].startswith("hang")
    # Two orders of edits lead here, and one keeps the loop's variable.
    loop = "import threading\n\nlock = threading.Lock()\nfor {} in range(2):\n    lock.acquire()\n"
    assert small in (loop.format("_"), loop.format("step"))


def test_deleting_a_line_cannot_turn_the_script_on_the_users_files(reduce, script, tmp_path):
    precious = script("years of work", "data/precious.txt")
    script(f"""
        import ctypes, shutil, tempfile
        folder = {str(precious.parent)!r}
        folder = tempfile.mkdtemp()
        shutil.rmtree(folder)
        near = "data"
        near = tempfile.mkdtemp()
        shutil.rmtree(near)
        ctypes.string_at(len(folder) * len(near) * 0 if folder and near else None)
    """)
    reduce()
    assert precious.read_text() == "years of work"


def test_sibling_modules_inputs_and_earlier_outputs_are_there_for_candidates(reduce, script, tmp_path):
    script(
        "import ctypes\ndef crash(text):\n    if text == b'ab':\n        ctypes.string_at(0)\n",
        "src/helper.py",
    )
    script("a", "input.txt")
    script("b", "src/beside.txt")
    script("old", "runs/log.txt")
    source = """
        import pathlib
        import helper
        pathlib.Path("runs/log.txt").write_text("new")
        print("start")
        here = pathlib.Path(__file__).resolve().parent
        helper.crash(open("input.txt", "rb").read() + (here / "beside.txt").read_bytes())
    """
    script(source, "src/train.py")
    small, _ = reduce(name="src/train.py")
    assert "input.txt" in small
    assert "beside.txt" in small
    assert "log.txt" not in small


def test_a_candidate_cannot_live_off_the_files_of_an_earlier_run(reduce, script):
    script("""
        import helper, os
        os.mkdir("marker")
        print("made")
        helper.crash()
    """)
    script("import os\ndef crash():\n    if os.path.isdir('marker'):\n        os.abort()\n", "helper.py")
    assert reduce()[0] == 'import helper, os\n\nos.mkdir("marker")\nhelper.crash()\n'


def test_a_script_that_must_write_elsewhere_is_refused_with_the_path(cli, script, tmp_path):
    script(f"import ctypes\nopen({str(tmp_path / 'log')!r}, 'w')\nctypes.string_at(0)\n")
    done = cli("reduce", "case.py")
    assert done.returncode == 2
    assert "scratch folder" in done.stderr
    assert str(tmp_path / "log") in done.stderr
    assert not (tmp_path / "case_reduced.py").exists()


def test_a_candidate_that_loops_for_ever_is_cut_off(reduce, script):
    script("""
        import ctypes
        todo = [1]
        print("start")
        while todo or ctypes.string_at(0):
            todo.pop()
    """)
    small, answer = reduce("--timeout", "2")
    assert ("print" in small, answer["ending"]) == (False, "done")


def test_the_budget_ends_the_search_and_the_best_so_far_is_confirmed(reduce, script):
    script(SLOW, "helper.py")
    script(
        "import helper\n# a comment\n"
        + "".join(f"helper.wait({n})\n" for n in range(40))
        + "helper.crash()\n"
    )
    small, answer = reduce("--budget", "3")
    assert (answer["ending"], "comment" in small) == ("out of time", False)


def test_a_failed_assertion_keeps_what_it_asserts(reduce, script):
    script("import math\nprint(1)\nroot = math.sqrt(2)\nassert root * root == 2\n")
    small, _ = reduce()
    assert "assert root * root == 2\n" in small
    assert "print" not in small


def test_a_crash_at_exit_is_not_traded_for_a_broken_script(reduce, script):
    script("""
        import atexit, ctypes
        state = {}
        atexit.register(ctypes.string_at, 0)
        state["ready"] = True
        print(state["ready"])
    """)
    assert reduce()[0] == "import atexit, ctypes\n\natexit.register(ctypes.string_at, 0)\n"


def test_a_failure_that_comes_and_goes_is_still_reduced(reduce, script, cli):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as counter:
        script(f"import ctypes\nimport helper\nprint('start')\nhelper.sometimes({counter.name!r})\n")
        every_other = "import ctypes\ndef sometimes(path):\n    with open(path, 'ab', 0) as f:\n"
        script(
            every_other + "        f.write(b'.')\n        f.tell() % 2 and ctypes.string_at(0)\n", "helper.py"
        )
        small, _ = reduce("--jobs", "1")
        assert small == f"import helper\n\nhelper.sometimes({counter.name!r})\n"


def test_a_result_that_fails_only_when_forked_is_taken_back(reduce, script):
    # A forked child's parent is the fork server, which has the same command line.
    script(
        """
        import ctypes, os
        armed = []
        def arm():
            armed.append(1)
        def fire():
            ours, parents = (open(f"/proc/{pid}/cmdline").read() for pid in (os.getpid(), os.getppid()))
            if armed or ours == parents:
                ctypes.string_at(0)
        """,
        "helper.py",
    )
    script("import helper\nprint('start')\nhelper.arm()\nhelper.fire()\n")
    assert reduce()[0] == "import helper\n\nhelper.arm()\nhelper.fire()\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("print('fine')", "passes (4 of 4 runs)"),
        ("import os, sys\nos.path.exists({flag}) or (open({flag}, 'w'), os.abort())", "too rarely"),
    ],
)
def test_a_script_with_no_failure_to_work_on_gets_a_plain_answer(cli, script, tmp_path, source, words):
    script(source.format(flag=repr(str(tmp_path / "flag"))))
    done = cli("reduce", "case.py", "--runs", "4")
    assert done.returncode == 1
    assert words in done.stdout
    assert not (tmp_path / "case_reduced.py").exists()


def test_the_original_is_never_the_output(cli, script, tmp_path):
    os.link(script(BURIED), tmp_path / "alias.py")
    for output in ("./case.py", "alias.py"):
        done = cli("reduce", "case.py", "--output", output)
        assert (done.returncode, "is the original" in done.stderr) == (2, True)
    script("mine", "case_reduced.py")
    assert "exists" in cli("reduce", "case.py").stderr
    script("def (:", "broken.py")
    assert "not valid Python" in cli("reduce", "broken.py").stderr


def test_where_writes_cannot_be_confined_it_says_so_and_asks(cli):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        exposed = Path(folder, "case.py")
        exposed.write_text("import os\nprint(1)\nos.abort()\n")
        done = cli("reduce", exposed, stdin=subprocess.DEVNULL)
        assert (done.returncode, "--unconfined" in done.stderr) == (2, True)
        for reply, status in (("n", 2), ("y", 0)):
            keyboard, terminal = pty.openpty()
            os.write(keyboard, f"{reply}\n".encode())
            done = cli("reduce", exposed, stdin=terminal)
            os.close(keyboard)
            os.close(terminal)
            assert (done.returncode, "Go on?" in done.stderr) == (status, True)
            assert Path(folder, "case_reduced.py").exists() == (reply == "y")


def test_ctrl_c_keeps_the_best_so_far_and_leaves_nothing_behind(script, tmp_path):
    script("import ctypes, time\ndef crash():\n    time.sleep(0.3)\n    ctypes.string_at(0)\n", "helper.py")
    script("import helper\n# a comment\n" + "".join(f"len('{n}')\n" for n in range(60)) + "helper.crash()\n")
    (tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "repro", "reduce", "case.py", "-o", "small.py"]
    env = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "small.py").exists():
            assert process.poll() is None
            time.sleep(0.02)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert "best so far" in output
    assert (tmp_path / "small.py").read_text().endswith("helper.crash()\n")
    assert not psutil.wait_procs(children, timeout=10)[1]
    assert not list((tmp_path / "tmp").iterdir())


def test_a_coding_line_does_not_change_what_the_strings_hold(reduce, script, tmp_path):
    script("import os\ndef crash(text):\n    if text == '\\xe9':\n        os.abort()\n", "helper.py")
    source = "#!/usr/bin/python\n# -*- coding: latin-1 -*-\nimport helper\nprint(1)\nhelper.crash('é')\n"
    (tmp_path / "case.py").write_bytes(source.encode("latin-1"))
    assert reduce()[0] == "#!/usr/bin/python\nimport helper\n\nhelper.crash('é')\n"


@pytest.mark.parametrize("gap", ["\n    ", " "])
def test_a_failed_check_is_not_reduced_to_its_raise(reduce, script, gap):
    script(f"import math\nprint(1)\nloss = math.inf * 0\nif math.isnan(loss):{gap}raise ValueError('bad')\n")
    small, _ = reduce()
    assert "if math.isnan(" in small
    assert "print" not in small


def test_an_expression_too_deep_to_take_apart_is_refused(cli, script):
    script(f"import os\na = 1\nb = {'+'.join('a' * 260)}\nos.abort()\n")
    done = cli("reduce", "case.py")
    assert (done.returncode, "nested too deeply" in done.stderr) == (2, True)


@pytest.mark.parametrize("before", [None, "an earlier result"])
def test_an_output_is_as_it_was_when_every_step_is_taken_back(tmp_path, before):
    path = tmp_path / "small.py"
    if before:
        path.write_text(before)
    saved = OutputFile(path)
    saved.update("smaller")
    assert path.read_text() == "smaller"
    saved.update(None)
    assert (path.read_text() if path.exists() else None) == before
