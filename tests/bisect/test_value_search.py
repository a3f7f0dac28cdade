import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from repro.cli.bisect import bisect as command
from repro.errors import ReproError
from repro.model.workload import Command

pytestmark = pytest.mark.usefixtures("no_settings")


def answer(done):
    assert done.returncode < 2, done.stderr
    return json.loads(done.stdout)


def test_values_go_into_a_variable_and_a_missing_folder_is_not_a_bad_driver(script, cli, tmp_path):
    for version, text in {"1": "fine", "3": "fine", "4": "broken"}.items():
        script(text, f"drivers/{version}/state")
    case = script("import os\nassert open(os.environ['DRIVER'] + '/state').read() == 'fine'")
    found = answer(cli("bisect", case, "--env", "DRIVER=drivers/{}", "--values", "1, 2,3,4", "--json"))
    assert (found["good"]["DRIVER"], found["bad"]["DRIVER"]) == ("3", "4")
    assert found["commands"]["bad"].startswith("DRIVER=drivers/4 repro run")
    refused = cli("bisect", case, "--env", "DRIVER=drivers/{}", "--values", "1,2")
    assert (refused.returncode, refused.stderr.splitlines()[-1]) == (
        2,
        "repro: cannot test 2: drivers/2 does not exist",
    )


def test_values_go_into_the_interpreters_path(script, cli, tmp_path):
    for name in "abd":
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", name], check=True)
    case = script("import sys\nassert not sys.prefix.endswith('d')")
    found = answer(cli("bisect", case, "--python", "{}/bin/python", "--values", "a,b,c,d", "--json"))
    assert (found["good"]["value"], found["bad"]["value"], found["answer"]) == ("b", "d", False)
    assert list(found["untestable"]) == ["c"]


def test_values_from_a_file_go_into_a_command_in_either_direction(cli):
    Path("values").write_text("\ufeff# images\r\n1\r\n\r\n2\r\n3\r\n4\r\n")
    line = "test {} -gt 2 || kill -SEGV $$"
    found = answer(cli("bisect", "--command", line, "--values-from", "values", "--good", "4", "--json"))
    assert (found["good"]["value"], found["bad"]["value"]) == ("3", "2")


def test_a_program_that_does_not_exist_is_not_a_bad_release(cli):
    done = cli("bisect", "--command", "{}", "--values", "true,no-such-program")
    assert done.returncode == 2
    assert "cannot test no-such-program" in done.stderr


def test_a_hang_is_followed_and_its_limit_is_in_the_command(script, cli):
    case = script("import sys, time\ntime.sleep(int(sys.argv[1]))")
    found = answer(
        cli("bisect", case, "--values", "0,99", "--stall", "2", "--confidence", "0.7", "--json", "--", "{}")
    )
    assert found["failure"]["outcome"] == "hang"
    assert found["commands"]["bad"].endswith("--stall 2 -- 99")


def test_a_run_during_which_the_machine_went_down_is_not_made_again(cli):
    line = "test {} = 2 && kill -9 $(cat harness); test {} = 1"
    command = [sys.executable, "-m", "repro", "bisect", "--command", line, "--values", "1,2,3", "--json"]
    subprocess.run(["sh", "-c", 'echo $$ > harness; exec "$@"', "-", *command], capture_output=True)
    Path("harness").write_text("")
    marker = next(Path("results").glob("*/unfinished-search"))
    marker.write_text(marker.read_text().rpartition(" ")[0] + " an-earlier-boot")
    assert "the machine went down" in answer(cli(*command[3:]))["untestable"]["2"]


def test_values_with_no_place_to_go_are_refused(script, cli):
    assert "say where the values go" in cli("bisect", script(""), "--values", "1,2").stderr


@pytest.mark.parametrize(
    "line", ["printf %s {}", "printf %s '{}'", 'printf %s "{}"', "printf %s \\'{} | cut -c2- | tr -d '\\n'"]
)
def test_a_value_stays_text_in_a_command(line):
    chance = random.Random(1)
    for _ in range(20):
        value = "".join(chance.choices(["a", " ", "'", '"', "$HOME", "`", ";", "\\", "*", "{}"], k=5))
        assert subprocess.check_output(Command(line).filled("{}", value).line, shell=True, text=True) == value


def test_the_search_ends_when_the_bad_side_turns_to_failing_in_another_way(cli):
    line = "test {} = 1 || { test -e seen && exit 3; touch seen; kill -SEGV $$; }"
    found = answer(cli("bisect", "--command", line, "--values", "1,2", "--runs", "3", "--json"))
    assert (found["answer"], found["probes"][1]["runs"]) == (False, 6)


def test_a_crash_that_moves_is_followed_only_when_asked(script, cli):
    case = script("""
        import ctypes, sys
        if sys.argv[1] == "2":
            ctypes.memset(0, 0, 1)
        if sys.argv[1] == "3":
            ctypes.string_at(0)
    """)
    strict = cli("bisect", case, "--values", "1,2,3", "--", "{}")
    assert "somewhere between 1 (good) and 3 (bad)" in strict.stdout
    assert "--by-outcome" in strict.stdout
    assert (
        "between 1 (good) and 2 (bad)"
        in cli("bisect", case, "--values", "1,2,3", "--by-outcome", "--", "{}").stdout
    )


def test_a_missing_folder_in_a_search_path_does_not_fall_back_to_the_systems_driver(script, cli):
    for version in "13":
        script("", f"drivers/{version}/state")
    case = script("import os\nassert '3' not in os.environ['SEARCH']")
    found = answer(cli("bisect", case, "--env", "SEARCH=drivers/{}:/usr/lib", "--values", "1,2,3", "--json"))
    assert found["untestable"] == {"2": "drivers/2 does not exist"}


def test_fetch_only_names_the_values_that_are_not_ready(index, script, cli):
    index.add("lib", "1")
    options = ["--with", "lib=={}", "--values", "1,2", "--fetch-only", "--json"]
    fetched = answer(cli("bisect", script("import lib"), *options))
    assert (fetched["fetched"], list(fetched["unavailable"])) == (["1"], ["2"])


@pytest.mark.parametrize("pipe", ["-", "/dev/stdin"])
def test_a_report_on_standard_input_serves_every_value(index, script, cli, pipe):
    for name in ("lib", "numpy"):
        index.add(name, "1")
        index.add(name, "2")
    case = script("import lib, numpy\nassert lib.__version__ == numpy.__version__")
    options = ["--with", "lib=={}", "--values", "1,2", "--with-report", pipe, "--json"]
    assert answer(cli("bisect", case, *options, input="numpy==1\n"))["answer"]


def test_values_saved_as_utf_16_are_read_and_other_bytes_are_refused(cli):
    arguments = ["bisect", "--command", "test {} = 1", "--values-from", "values", "--json"]
    Path("values").write_text("1\r\n2\r\n", "utf-16")
    assert answer(cli(*arguments))["bad"]["value"] == "2"
    for data in (b"1\n2\0\n", b"1\n\xe92\n"):
        Path("values").write_bytes(data)
        refused = cli(*arguments)
        assert (refused.returncode, "values is not text" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "changed"),
    [
        (["bug", "--", "{}"], "bug"),
        (["bug", "--", "{}", "--config=config.yaml"], "config.yaml"),
        (["bug", "--python", "env/bin/python", "--", "{}"], "env/lib/python3/site-packages/a-2.dist-info"),
        (["--command", 'python "my case.py"; true {}'], "my case.py"),
        (["--command", "sh run-{}.sh"], "run-2.sh"),
    ],
)
def test_a_search_is_not_resumed_after_a_change(script, monkeypatch, arguments, changed):
    keys = []

    def record(session, key, **_):
        keys.append(key)
        raise ReproError("enough")

    monkeypatch.setattr("repro.workflows.bisect.walk.resuming", record)
    for name in ("bug", "config.yaml", "my case.py", "run-2.sh"):
        script("", name)
    for change in (False, False, True):
        if change:
            script("changed = 1", changed)
        with pytest.raises(ReproError, match="enough"):
            command.main(["--values", "1,2", *arguments], standalone_mode=False)
    assert keys[0] == keys[1] != keys[2]


def test_the_search_stops_when_the_bad_side_can_no_longer_be_run(cli):
    line = "test {} = 1 || { test -e seen && exit 125; touch seen; kill -SEGV $$; }"
    done = cli("bisect", "--command", line, "--values", "1,2", timeout=60)
    assert (done.returncode, "cannot run 2 again" in done.stderr) == (2, True)
