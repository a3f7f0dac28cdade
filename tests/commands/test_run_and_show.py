import json
import subprocess
import sys

import pytest

HEADER = """
# /// script
# [tool.repro]
# reported-outcome = "abort"
# timeout = 60
# [tool.repro.full-size]
# args = ["big"]
# cores = 100000
# [[tool.repro.variants]]
# name = "bad"
# args = ["abort"]
# reported = true
# control = "good"
# [[tool.repro.variants]]
# name = "good"
# [[tool.repro.variants]]
# name = "absent"
# device = "xpu"
# env = { NO_DEVICE = 1 }
# ///
import os, sys
print(sys.argv[1:])
if os.getenv("NO_DEVICE"):
    print("no XPU here")
    sys.exit(77)
if "abort" in sys.argv:
    os.abort()
"""


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_json_is_one_object_a_line_and_nothing_else(cli, script):
    done = cli("run", "--json", script("print('noise')\nimport os\nos.abort()"))
    (result,) = rows(done)
    assert {"case", "outcome", "reason", "phase", "line", "signature", "seconds"} <= result.keys()
    assert (result["case"], result["outcome"], result["line"], done.returncode) == ("case.py", "abort", 3, 1)
    assert "noise" in done.stderr


def test_the_table_relates_a_variant_to_its_report_and_control(cli, script):
    table = cli("run", script(HEADER)).stdout.partition("variant")[2]
    assert "matches the report; differs from its control (pass)" in table
    assert "at reduced size" in table
    assert "no XPU here" in table


def test_arguments_and_the_full_size_reach_the_script(cli, script):
    done = cli("run", "--full-size", f"{script(HEADER)}[good]", "--", "--json", "a b")
    assert "['big', '--json', 'a b']" in done.stdout
    assert done.returncode == 0


def test_a_run_in_which_nothing_ran_is_not_green(cli, script):
    assert cli("run", f"{script(HEADER)}[absent]").returncode == 2


def test_a_required_skip_is_a_finding(cli, script):
    both = [f"{script(HEADER)}[{name}]" for name in ("good", "absent")]
    assert cli("run", *both).returncode == 0
    assert cli("run", "--require", "XPU", *both).returncode == 1
    assert "'xpuu' is required" in cli("run", "--require", "xpuu", *both).stderr


@pytest.mark.parametrize(
    ("args", "modes"),
    [(["a.py"], ["fresh"]), (["."], ["fork"] * 2), (["a.py", "--repeat", "2"], ["fresh"] * 2)],
)
def test_only_several_cases_are_forked(cli, script, args, modes):
    script("import numpy", "a.py")
    script("import numpy", "b.py")
    assert [result["mode"] for result in rows(cli("run", "--json", *args))] == modes


def test_one_scripts_output_is_shown_as_it_comes(script, tmp_path):
    path = script("import os, time\nprint('early')\nwhile not os.path.exists('go'):\n    time.sleep(0.05)")
    command = [sys.executable, "-m", "repro", "run", "--timeout", "60", path]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "early\n"
        (tmp_path / "go").touch()
        process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("source", "args", "message"),
    [
        ("", ["absent.py"], "cannot read absent.py: No such file"),
        ("", ["case.py", "--python", "/no/python"], "/no/python: it does not exist"),
        ("", ["case.py", "--python", "/bin/true"], "not a working Python interpreter"),
        ("", ["case.py", "--results", "case.py/results"], "cannot write results"),
        ("", ["case.py", "--command", "true"], "not both"),
        ("", ["case.py[x]"], "has no variant 'x'"),
        ("# /// script\n# dependencies = [\n# ///", ["case.py"], "case.py: bad header"),
        ("# /// script\n# dependencies = ['a b']\n# ///", ["case.py"], "case.py: bad header"),
        ("# /// script\n# [tool.repro]\n# timeot = 3\n# ///", ["case.py"], "unknown field `timeot`"),
        ("# /// script\n# [tool.repro]\nimport os", ["case.py"], "no closing"),
    ],
)
def test_bad_input_gets_one_message_that_names_the_cause(cli, script, source, args, message):
    script(source)
    done = cli("run", *args)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert done.stderr.count("repro:") == 1 and "Traceback" not in done.stderr


def test_a_header_saved_on_windows_is_the_same_header(cli, tmp_path):
    (tmp_path / "case.py").write_bytes(HEADER.lstrip().replace("\n", " \r\n").encode("utf-8-sig"))
    assert [result["outcome"] for result in rows(cli("run", "--json", "case.py"))] == [
        "abort",
        "pass",
        "skip",
    ]


def test_show_prints_the_last_runs_failures_in_full(cli, script):
    cli("run", script(HEADER))
    shown = cli("show").stdout
    assert "case.py[bad]: abort" in shown and "os.abort()" in shown and "Kernel log" in shown
    assert "[good]" not in shown
    assert "Output:\n[]" in cli("show", "good", "--output").stdout
    assert cli("show", "nothing").returncode == 2


def test_the_controller_never_imports_what_a_case_does(script, tmp_path):
    check = "from repro.cli.main import group; import sys; group(['run', '.'], standalone_mode=False)"
    for name in "ab":
        script("import numpy", f"{name}.py")
    done = subprocess.run([sys.executable, "-c", f"{check}; assert 'numpy' not in sys.modules"], cwd=tmp_path)
    assert done.returncode == 0


def test_text_that_is_not_utf8_does_not_end_the_run(cli, script):
    path = script("import os\nos.abort()", "caf\udce9.py")
    assert [result["outcome"] for result in rows(cli("run", "--json", path, "--", "\udce9"))] == ["abort"]
    assert [result["outcome"] for result in rows(cli("show", "--json"))] == ["abort"]


def test_our_own_outputs_failure_is_not_a_finding(script, tmp_path):
    run = f"{sys.executable} -m repro run {script('for n in range(100_000): print(n)')}"
    for ending, status in (("| head -1", 0), ("> /dev/full", 2)):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", f"{run} {ending}"], cwd=tmp_path, capture_output=True
        )
        assert (done.returncode, b"Traceback" in done.stderr) == (status, False)


def test_a_commands_python_is_the_chosen_one(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    done = cli("run", "--python", "other", "--command", "python -c 'import sys; print(sys.prefix)'")
    assert done.stdout.startswith(f"{tmp_path}/other\n")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("sweep", "give one script"),
        ("reduce .", "several cases"),
        ("run a.py --require nope", "'nope' is required"),
    ],
)
def test_fetching_checks_the_rest_of_the_command(cli, script, line, said):
    script("pass", "a.py")
    script("pass", "b.py")
    done = cli(*line.split(), "--fetch-only")
    assert (done.returncode, said in done.stderr) == (2, True)


def test_a_night_gives_its_rows_and_verdict_also_if_its_reports_cannot_be_written(cli, script):
    done = cli("nightly", script("import os\nos.abort()"), "--retries", "1", "--reports", "case.py/reports")
    assert (done.returncode, "cannot write the report" in done.stderr) == (2, True)
    assert "[1/1] case.py  abort" in done.stdout
    assert "Regression." in done.stdout
