"""Bisects tiny wheels through real uv and a local index."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from wheel_index import PLATFORM, Index, add_torch_family, build_wheel

FINE = "def work(): pass"
CRASH = "import ctypes\ndef work(): ctypes.string_at(0)"
ABORT = "import os\ndef work(): os.abort()"
RAISES = "def work(): raise ValueError('{}')"
HOME = "Project-URL: Source, https://github.com/example/lib\n"


@pytest.fixture
def publish(index):
    def add(*sources, name="lib"):
        for minor, source in enumerate(sources):
            index.add(name, f"1.{minor}", source, metadata=HOME)

    return add


@pytest.fixture
def bisect(script, cli):
    case = script("import lib\nlib.work()")

    def run(good, bad, *more, status=0):
        done = cli("bisect", case, "--good", good, "--bad", bad, "--json", *more)
        assert done.returncode == status, done.stderr + done.stdout
        return json.loads(done.stdout) if status < 2 else done.stderr

    return run


def pair(answer, name="lib"):
    return answer["good"][name], answer["bad"][name]


def verdicts(answer):
    return {probe["label"].removeprefix("lib "): probe["verdict"] for probe in answer["probes"]}


def test_the_pair_comes_with_evidence_a_link_and_commands_that_work(publish, index, script, cli):
    publish(FINE, FINE, FINE, CRASH, CRASH, CRASH)
    index.yanked["lib-1.3-py3-none-any.whl"] = "it crashes"
    case = script("import sys, lib\nassert sys.argv[1:] == ['a b']\nlib.work()", "my case.py")
    done = cli("bisect", case, "--good", "lib", "1.0.0", "--bad", "1.5.0", "--", "a b")
    assert done.returncode == 0
    assert "The failure starts between lib 1.2 (good) and lib 1.3 (bad)." in done.stdout
    assert "[yanked: it crashes]" in done.stdout
    assert "at line 3: lib.work()" in done.stdout
    assert "Responsible: lib: nothing else differs." in done.stdout
    assert "https://github.com/example/lib/compare/v1.2...v1.3" in done.stdout
    assert "lib 1.5: segfault" in done.stderr
    commands = [shlex.split(line)[-7:] for line in done.stdout.splitlines() if ": repro run '" in line]
    assert [cli("run", *command).returncode for command in commands] == [0, 1]


def test_a_newer_good_end_finds_where_the_failure_ends(publish, bisect):
    publish(CRASH, CRASH, FINE, FINE)
    answer = bisect("lib==1.3", "lib==1.0")
    assert (pair(answer), answer["direction"]) == (("1.2", "1.1"), "ends")


def test_untestable_releases_leave_a_range_and_each_says_why(publish, index, bisect):
    publish(FINE, "import missing_library", ABORT, "raise SystemExit(77)")
    index.add("lib", "1.4", CRASH, requires=["withdrawn"])
    index.add("lib", "1.5", CRASH, tag=f"cp338-cp338-{PLATFORM}")
    index.files[index.add("lib", "1.6", CRASH)] = b"not an archive"
    index.add("lib", "1.7", CRASH)
    answer = bisect("lib==1.0", "lib==1.7", status=1)
    assert pair(answer) == ("1.0", "1.7")
    words = ["missing_library", "another way, abort", "skip", "withdrawn", "needs Python 3.38", "lib"]
    assert [word in why for word, why in zip(words, answer["untestable"].values(), strict=True)] == [True] * 6


def test_a_wheel_that_is_listed_but_refused_is_untestable(publish, index, bisect):
    publish(FINE, FINE, CRASH, CRASH)
    # One is refused when uv reads its metadata, the other only when it is downloaded.
    index.intercept = lambda path, whole: 403 if "lib-1.1" in path or (whole and "lib-1.2" in path) else None
    answer = bisect("lib==1.0", "lib==1.3", status=1)
    assert pair(answer) == ("1.0", "1.3")
    assert ["403 Forbidden" in why for why in answer["untestable"].values()] == [True, True]


def test_a_different_crash_on_the_way_does_not_move_the_answer(publish, bisect):
    publish(FINE, FINE, ABORT, FINE, CRASH)
    answer = bisect("lib==1.0", "lib==1.4")
    assert (pair(answer), verdicts(answer)["1.2"]) == (("1.3", "1.4"), "untestable")


def test_a_clean_error_at_the_good_end_counts_as_good_also_when_reworded(publish, bisect):
    publish(CRASH, RAISES.format("bad input"), RAISES.format("the input is not valid"))
    assert pair(bisect("lib==1.2", "lib==1.0")) == ("1.1", "1.0")


@pytest.mark.parametrize(
    ("good", "bad", "said"),
    [
        (FINE, FINE, "the bad end, lib 1.1, passes in 2 of 2 runs"),
        (CRASH, CRASH, "the good end, lib 1.0, has the same failure"),
        (CRASH, FINE, "swapped?"),
        (ABORT, CRASH, "the good end, lib 1.0, gives abort"),
        ("import missing_library", CRASH, "the good end, lib 1.0, gives error: ModuleNotFoundError"),
        (RAISES.format("wrong sum"), RAISES.format("the sum is wrong"), "the good end, lib 1.0, gives error"),
    ],
)
def test_ends_that_are_not_as_claimed_give_no_answer(publish, bisect, good, bad, said):
    publish(good, bad)
    answer = bisect("lib==1.0", "lib==1.1", "--runs", "2", status=1)
    assert (answer["good"], answer["bad"]) == (None, None)
    assert said in answer["reason"]


def test_a_flaky_failure_is_repeated_until_the_stated_confidence(publish, bisect):
    every_other = f"{CRASH} if open('count', 'a').write('x') and len(open('count').read()) % 2 == 0 else None"
    publish(FINE, every_other, every_other)
    answer = bisect("lib==1.0", "lib==1.2", "--confidence", "0.9")
    assert pair(answer) == ("1.0", "1.1")
    assert answer["confidence"] >= 0.9
    assert answer["failure_rate"] <= 0.5
    assert answer["probes"][0]["runs"] >= 4


def test_other_packages_stay_as_they_are_where_they_can(index, bisect):
    for version in ("1", "2"):
        index.add("helper", version)
    index.add("lib", "1.0", FINE, requires=["helper"])
    index.add("lib", "1.1", CRASH, requires=["helper<2"])
    answer = bisect("lib==1.0", "lib==1.1")
    assert (pair(answer, "helper"), answer["differences"]) == (("1", "1"), {})


@pytest.mark.parametrize(
    ("lib", "helper", "blamed"), [("from helper import work", CRASH, "helper"), (CRASH, FINE, "lib")]
)
def test_mixing_the_sides_names_the_package_that_is_responsible(publish, bisect, lib, helper, blamed):
    publish("from helper import work", lib)
    publish(FINE, helper, name="helper")
    answer = bisect("lib==1.0,helper==1.0", "lib==1.1,helper==1.1")
    assert (answer["differences"], answer["responsible"]) == ({"helper": ["1.0", "1.1"]}, blamed)


def test_the_torch_that_comes_with_an_ipex_release_can_be_the_one_to_blame(index, script, cli):
    add_torch_family(index)
    case = script("import intel_extension_for_pytorch, torch\nassert torch.__version__ != '1.12.1'")
    answer = json.loads(
        cli("bisect", case, "--good", "ipex 1.11.200", "--bad", "ipex 1.12.300", "--json").stdout
    )
    assert pair(answer, "intel-extension-for-pytorch") == ("1.12.0", "1.12.100")
    assert (pair(answer, "torch"), answer["responsible"]) == (("1.12.0", "1.12.1"), "torch")


def test_nightlies_are_bisected_without_the_releases_between_them(index, bisect):
    for version, source in {
        "2.0.dev1": FINE,
        "2.0.dev2": FINE,
        "2.0": ABORT,
        "2.1.dev3": CRASH,
        "2.1.dev4": CRASH,
    }.items():
        index.add("lib", version, source)
    assert pair(bisect("lib==2.0.dev1", "lib==2.1.dev4")) == ("2.0.dev2", "2.1.dev3")


def test_cpu_builds_are_not_used_unless_every_candidate_has_one(index, script, cli):
    add_torch_family(index)
    case = script("import torch\nassert not torch.__version__.startswith('1.12.1')")
    with Index() as builds:

        def found():
            ends = ["--good", "1.11.0", "--bad", "1.12.1", "--cpu", "--index", builds.url, "--json"]
            return pair(json.loads(cli("bisect", case, *ends).stdout), "torch")

        builds.add("torch", "1.11.0+cpu")
        builds.add("torch", "1.12.1+cpu")
        assert found() == ("1.12.0", "1.12.1")
        builds.add("torch", "1.12.0+cpu")
        assert found() == ("1.12.0+cpu", "1.12.1+cpu")


def test_one_variant_is_bisected(publish, script, cli):
    publish(FINE, CRASH)
    variants = '# [tool.repro]\n# variants = [{name = "idle"}, {name = "busy", args = ["work"]}]\n'
    case = script(f"# /// script\n{variants}# ///\nimport sys, lib\nif sys.argv[1:]: lib.work()")
    done = cli("bisect", case, "--variant", "busy", "--good", "lib==1.0", "--bad", "lib==1.1", "--json")
    assert "case.py[busy]' --with lib==1.1" in json.loads(done.stdout)["commands"]["bad"]


@pytest.mark.parametrize(
    ("use", "fetched"),
    [
        (
            "from importlib import util\nassert util.find_spec('triton').origin",
            False,
        ),
        ("try:\n    import triton.language\nexcept ImportError:\n    work = lambda: None", True),
    ],
)
def test_a_large_wheel_is_fetched_only_if_used_and_the_verdict_is_the_same(index, bisect, use, fetched):
    triton = index.add("triton", "3.0", files={"triton/__init__.py": "", "triton/language.py": ""})
    index.add("lib", "1.0", f"{FINE}\n{use}", requires=["triton"])
    index.add("lib", "1.1", f"{CRASH}\n{use}", requires=["triton"])
    assert pair(bisect("lib==1.0", "lib==1.1")) == ("1.0", "1.1")
    assert (triton in index.downloads) == fetched


def test_an_index_that_goes_down_stops_the_search_which_then_resumes(publish, index, bisect):
    counted = "\nopen('runs', 'a').write(__version__ + ' ')"
    publish(FINE + counted, CRASH + counted, CRASH + counted)
    index.intercept = lambda path, _: 503 if "lib-1.1" in path else None
    assert "cannot reach the index" in bisect("lib==1.0", "lib==1.2", status=2)
    assert Path("runs").read_text() == "1.0 1.2 "
    index.intercept = lambda *_: None
    assert pair(bisect("lib==1.0", "lib==1.2")) == ("1.0", "1.1")
    assert Path("runs").read_text().startswith("1.0 1.2 1.1 ")
    assert len(os.listdir("results")) == 1


def test_a_full_disk_during_a_run_is_not_a_bad_release(publish, bisect, tmp_path, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk]).returncode:
        pytest.skip("cannot mount a small disk here")
    try:
        monkeypatch.setenv("TMPDIR", str(disk))
        publish(FINE, "import tempfile\ndef work(): tempfile.TemporaryFile().write(bytes(9 << 20))")
        assert "the disk filled up" in bisect("lib==1.0", "lib==1.1", status=2)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_crash_that_only_talks_of_a_full_disk_is_followed(publish, bisect):
    publish(FINE, "import os\ndef work(): os.write(2, b'No space left on device'), os.abort()")
    assert pair(bisect("lib==1.0", "lib==1.1")) == ("1.0", "1.1")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_search_resumes_unless_the_script_has_changed(publish, bisect, script, cli, number):
    waits = "\nimport os, time\nif not os.path.exists('waited'): open('waited', 'w'); time.sleep(60)"
    publish(FINE, CRASH + waits, CRASH)
    arguments = ["bisect", "case.py", "--good", "lib==1.0", "--bad", "lib==1.2"]
    process = subprocess.Popen([sys.executable, "-m", "repro", *arguments], stderr=subprocess.DEVNULL)
    while not os.path.exists("waited") and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(number)
    process.wait()
    if number == signal.SIGKILL:
        assert "resuming after 2 runs" in cli(*arguments).stderr
    else:
        script("import lib")
        assert "the bad end, lib 1.2, passes" in cli(*arguments, "--runs", "1").stdout


def test_a_range_that_was_fetched_is_bisected_offline(publish, index, bisect):
    publish(FINE, FINE, CRASH)
    assert bisect("lib==1.0", "lib==1.2", "--fetch-only")["fetched"] == ["lib 1.0", "lib 1.1", "lib 1.2"]
    index.intercept = lambda *_: 503
    assert pair(bisect("lib==1.0", "lib==1.2", "--offline")) == ("1.1", "1.2")


@pytest.mark.parametrize(
    ("good", "bad", "said"),
    [
        ("lib==1.0", "lib==7", "no index has lib==7; the nearest are 1.0, 1.1"),
        ("lob==1.0", "lob==1.1", "no index has a package 'lob'"),
        ("lib==1.0", "lob==1.1", "the ends name different packages"),
    ],
)
def test_unknown_ends_are_refused(publish, bisect, good, bad, said):
    publish(FINE, CRASH)
    assert said in bisect(good, bad, status=2)


def test_a_scan_draws_failures_that_both_ends_hide(publish, index, script, cli):
    publish(FINE, CRASH, CRASH, "raise SystemExit(77)", ABORT, FINE)
    index.add("lib", "1.6", requires=["withdrawn"])
    case = script("import lib\nlib.work()")
    done = cli("scan", case, "--from", "lib==1.0")
    assert done.returncode == 1
    assert "lib 1.0  .AA?B.?  lib 1.6" in done.stdout
    assert "Failure A shows from lib 1.1 to lib 1.2." in done.stdout
    answer = json.loads(cli("scan", case, "--range", "lib>1.2,<1.5", "--json").stdout)
    assert [probe["outcome"] for probe in answer["probes"]] == ["skip", "abort"]


def test_a_namesake_on_a_later_index_is_never_installed(index, bisect, cli):
    for version in ("0.1", "1.1", "99.0"):
        index.add("lib", version, FINE)
    with Index() as private:
        private.add("lib", "1.0", FINE)
        private.add("lib", "1.2", CRASH)
        answer = bisect("lib==1.0", "lib==1.2", "--index", private.url, status=1)
        assert "a stranger's" in answer["untestable"]["lib 1.1"]
        for span in (["--from", "lib==1.0"], ["--range", "lib"]):
            scanned = json.loads(cli("scan", "case.py", *span, "--index", private.url, "--json").stdout)
            assert [probe["outcome"] for probe in scanned["probes"]] == ["pass", None, "segfault"]
        assert index.downloads == []
        assert "stranger's" in bisect("lib==0.1", "lib==1.2", "--index", private.url, status=2)
        assert index.downloads == []


@pytest.mark.parametrize("later", ["1.0", "1.1"])
def test_two_builds_of_ones_own_are_compared_and_mixed_without_the_index(publish, index, bisect, later):
    publish(FINE, FINE, FINE)
    publish(FINE, FINE, name="helper")
    ends = []
    for folder, version, source, helper in (("old", "1.0", FINE, "1.0"), ("new", later, CRASH, "1.1")):
        name, data = build_wheel("lib", version, source)
        Path(folder).mkdir()
        Path(folder, name).write_bytes(data)
        ends += [f"{folder}/{name}", f"helper=={helper}"]
    answer = bisect(ends[0], ends[2], "--good", ends[1], "--bad", ends[3])
    assert (pair(answer), answer["responsible"]) == (("1.0", later), "lib")
    assert not [name for name in index.downloads if name.startswith("lib")]


def test_nothing_is_evicted_offline_where_it_cannot_be_fetched_again(publish, bisect):
    publish(FINE, FINE, CRASH)
    bisect("lib==1.0", "lib==1.2", "--fetch-only", "--cache-budget", "1kB")
    assert pair(bisect("lib==1.0", "lib==1.2", "--offline", "--cache-budget", "1kB")) == ("1.1", "1.2")


def test_a_search_with_stand_ins_repeats_offline_after_the_real_wheel_was_fetched(index, bisect, cli):
    index.add("triton", "3.0", files={"triton/__init__.py": "", "triton/language.py": ""})
    index.add("lib", "1.0", FINE, requires=["triton"])
    index.add("lib", "1.1", CRASH, requires=["triton"])
    bisect("lib==1.0", "lib==1.1")
    assert cli("run", "case.py", "--with", "lib==1.0").returncode == 0
    index.intercept = lambda *_: 503
    assert pair(bisect("lib==1.0", "lib==1.1", "--offline")) == ("1.0", "1.1")


def test_a_package_that_is_built_against_the_subject_follows_it(publish, script, cli):
    publish(*(f"ABI = {abi}\n{work}" for abi, work in zip("11223", [FINE] * 3 + [CRASH] * 2, strict=True)))
    publish(*(f"import lib\nif lib.ABI != {abi}: raise ImportError" for abi in "1123"), name="binding")
    case = script("import binding\nbinding.lib.work()")
    done = cli("bisect", case, "--good", "lib==1.0,binding==1.0", "--bad", "lib==1.4,binding==1.3", "--json")
    answer = json.loads(done.stdout)
    assert (pair(answer), pair(answer, "binding")) == (("1.2", "1.3"), ("1.2", "1.2"))
