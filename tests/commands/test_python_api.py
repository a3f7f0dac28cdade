"""The functions of `import repro`, called as a user's program would."""

import subprocess
import sys
from pathlib import Path

import pytest
from wheel_index import index, no_settings  # noqa: F401

import repro
from repro.cli.main import COMMANDS, group

CRASH = "import ctypes\nprint('about to crash')\nctypes.string_at(0)\n"

pytestmark = pytest.mark.usefixtures("no_settings")


def test_importing_the_package_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import repro; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "repro\n"


def test_every_public_name_loads():
    assert "run" in dir(repro)
    assert [getattr(repro, name).__name__ for name in repro.__all__] == repro.__all__


def test_every_command_that_runs_or_judges_has_a_function():
    assert set(COMMANDS) - set(repro.__all__) == {"show", "envs"}
    assert all(group.get_command(None, name) for name in COMMANDS)


def test_run_returns_the_result_with_its_output_and_prints_nothing(script, capfd):
    result = repro.run(script(CRASH), timeout=60)
    assert (result.outcome, result.line, result.output) == (repro.Outcome.SEGFAULT, 3, "about to crash\n")
    assert (result.cause.kind, result.cause.signal) == ("signal", "SIGSEGV")
    assert [each.signature for each in repro.load().results] == [result.signature]
    assert capfd.readouterr() == ("", "")


def test_run_takes_arguments_variables_and_commands(script):
    case = script("import os, sys\nprint(sys.argv[1:], os.environ['WORD'])")
    assert repro.run(case, args=["a b"], env={"WORD": "hi"}).output == "['a b'] hi\n"
    assert repro.run(command="kill -ABRT $$").outcome == "abort"


def test_a_hang_gives_each_threads_wait_as_a_type(script):
    result = repro.run(script("import os\nos.read(os.pipe()[0], 1)"))
    assert (result.cause.kind, result.evidence.processes[0].threads[0].wait) == ("deadlock", "descriptor")


def test_of_several_runs_the_worst_is_returned(script):
    second_fails = "import os\nassert open('n', 'a').write('.') and os.path.getsize('n') != 2"
    assert repro.run(script(second_fails), repeat=3).outcome == "error"


@pytest.mark.parametrize(
    ("options", "error", "said"),
    [
        ({"timout": 5}, TypeError, "timout"),
        ({"timeout": 0}, repro.ReproError, "above zero"),
        ({"repeat": 0}, repro.ReproError, "from 1 to"),
        ({"command": "true"}, repro.ReproError, "not both"),
        ({"python": "no/python"}, repro.ReproError, "no Python at no/python"),
    ],
)
def test_bad_options_are_refused_before_anything_is_stored(script, options, error, said):
    with pytest.raises(error, match=said):
        repro.run(script("pass"), **options)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "call",
    [
        lambda: repro.prune(keep=-1),
        lambda: repro.bisect(command="true {}", values="1,2", confidence=95),
        lambda: repro.bisect(command="true {}", values="1,2", runs=0),
        lambda: repro.scan(command="true {}", values="1,2", repeat=0),
        lambda: repro.sweep(command="true", runs=0),
        lambda: repro.reduce("case.py", jobs=-1),
        lambda: repro.nightly(command="true", retries=-1),
        lambda: repro.report(last=-1),
        lambda: repro.report(by="host"),
    ],
)
def test_a_value_out_of_range_is_refused_and_no_run_is_lost(call):
    repro.run(command="true")
    with pytest.raises(repro.ReproError, match="must be"):
        call()
    assert len(list(Path("results").iterdir())) == 1


def test_numbers_and_paths_become_text():
    assert repro.run(command="echo $N $P", env={"N": 1, "P": Path("a/b")}).output == "1 a/b\n"
    assert [point.label for point in repro.scan(command="true {}", values=[1, 2]).points] == ["1", "2"]
    with pytest.raises(repro.ReproError, match="one string"):
        repro.run(command=["echo", "hi"])


def test_an_observer_is_told_of_each_case(script):
    class Names(repro.Observer):
        def ended(self, result):
            told.append(result.case)

    told = []
    batch = repro.run_all([script("pass", "a.py"), script(CRASH, "b.py")], observer=Names())
    assert (told, batch.failed) == (["a.py", "b.py"], True)


def test_a_night_is_run_accepted_compared_reported_and_pruned(script):
    case = script(CRASH)
    assert repro.nightly(case, retries=0).regressed
    assert repro.accept().baseline.is_file()
    assert not repro.nightly(case).regressed
    assert [str(each.kind) for each in repro.compare("previous").differences] == ["still failing"]
    assert "ctypes.string_at(0)" in repro.report(upstream=True)
    assert len(repro.prune(keep=0).deleted) == 1


def test_releases_are_bisected_and_scanned(index, script):  # noqa: F811
    for minor in range(4):
        index.add("lib", f"1.{minor}", "import os\nos.abort()" * (minor > 1))
    case = script("import lib")
    answer = repro.bisect(case, good="lib==1.0", bad="lib==1.3")
    assert (answer.found, answer.good.versions["lib"], answer.bad.versions["lib"]) == (True, "1.1", "1.2")
    points = repro.scan(case, from_="lib==1.1", to="lib==1.2").points
    assert [point.results[0].outcome for point in points] == ["pass", "abort"]


def test_a_sweep_and_a_reduction_return_what_they_found(script):
    case = script("import os\nunused = 1\nif 'CALM' not in os.environ:\n    os.abort()\n")
    settings = script('setting = [{ name = "calm", env = { CALM = 1 } }]', "settings.toml")
    assert [each.setting for each in repro.sweep(case, settings=settings).workarounds] == ["calm"]
    assert repro.reduce(case, output="small.py", unconfined=True).smaller == Path("small.py").read_text()
    assert "unused" not in Path("small.py").read_text()
    with pytest.raises(repro.NothingToStudy, match="passes"):
        repro.sweep(script("pass"), runs=2)


def test_doctor_describes_the_interpreter():
    assert repro.doctor().environment.python == sys.executable
