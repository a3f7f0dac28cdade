import json
import os
import shlex

import pytest
from stored_runs import result, store, writing_to
from support import make_case

from repro.model.machine import Cpu, Gpu
from repro.store.baseline import baseline_for, read_baseline
from repro.store.records import read_info
from repro.store.runs import list_runs


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


def test_compare_leads_with_the_machine_beside_the_outcomes(cli, results):
    store(results, result("a.py"), result("b.py"), pocl="3.1")
    store(results, result("a.py", "error"), result("b.py", "abort"), pocl="5.0")
    done = cli("compare", "previous", "last")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "PoCL 3.1 to 5.0; 2 new failures")
    done = cli("compare", "last", "previous")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "PoCL 5.0 to 3.1; 2 fixed")


def test_torch_leads_a_headline_of_many_package_changes(cli, results):
    for version in "12":
        store(
            results,
            result("a.py"),
            packages=dict.fromkeys(["attrs", "numpy", "pyopencl", "torch", "triton"], version),
        )
    headline = cli("compare", "previous").stdout.splitlines()[0]
    assert headline == "torch 1 to 2, triton 1 to 2, numpy 1 to 2 and 2 more changes; no change in outcome"


def test_two_machines_differ_in_their_hardware_and_never_in_their_names(cli, tmp_path):
    old = store(tmp_path / "a", result("a.py"), host="a", cpu=Cpu(model="Xeon", flags=("avx2", "avx512f")))
    new = store(tmp_path / "b", result("a.py"), host="b", cpu=Cpu(model="EPYC", flags=("avx2", "sse4a")))
    done = cli("compare", old, new, "--json")
    assert [change["name"] for change in json.loads(done.stdout)["changes"]] == ["CPU", "CPU flags"]
    assert "CPU flags -avx512f +sse4a" in cli("compare", old, new).stdout


def test_a_package_change_gives_the_bisect_command_for_a_break_and_for_a_fix(cli, results):
    spec = make_case(
        name="my case.py[ipex] -n 3",
        script="my case.py",
        variant="ipex",
        args=("--ipex", "-n", "3"),
        given_args=("-n", "3"),
    )
    store(results, result(spec.name, spec=spec), packages={"torch": "2.1.2", "sympy": "1.12"})
    store(results, result(spec.name, "segfault", spec=spec), packages={"torch": "2.6.0", "sympy": "1.13"})
    expected = "repro bisect 'my case.py' --variant ipex --good torch==2.1.2 --bad torch==2.6.0 -- -n 3"
    for order in (("previous", "last"), ("last", "previous")):
        assert shlex.split(cli("compare", *order).stdout.splitlines()[-1]) == shlex.split(expected)


def test_other_packages_are_bisected_one_by_one_within_the_environment(cli, results):
    store(results, result("a.py"), packages={"attrs": "1", "numpy": "1.26.4"})
    crash = result("a.py", "abort", python="/opt/env/bin/python", versions={"numpy": "2.0.0"})
    store(results, crash, packages={"attrs": "2", "numpy": "2.0.0"})
    assert json.loads(cli("compare", "previous", "--json").stdout)["bisect"] == [
        "repro bisect a.py --good numpy==1.26.4 --bad numpy==2.0.0 --base /opt/env/bin/python",
        "repro bisect a.py --good attrs==1 --bad attrs==2 --base /opt/env/bin/python",
    ]


def test_a_baseline_is_small_and_names_no_host_or_home(cli, results, tmp_path):
    store(results, *(result(f"{index}.py", "error", output="x" * 5000) for index in range(200)))
    assert cli("accept", "--baseline", "baselines/lab.json").returncode == 0
    text = (tmp_path / "baselines/lab.json").read_text()
    assert len(text) < 25_000
    assert "node1" not in text
    assert "someone" not in text
    (tmp_path / "edited.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert read_baseline(tmp_path / "edited.json") == read_baseline(tmp_path / "baselines/lab.json")


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"outcome":"abort"', '"outcome":"pass"', "a.py"),
        ('"outcome":"pass"', '"outcome":"abort"', "b.py"),
        ('"outcome":"pass"', '"outcome":"skip"', "b.py"),
        ('"outcome":"pass"', '"outcome":"pass","runs":0', "b.py"),
        ("02:00:00Z", "02:00:00", "started"),
    ],
)
def test_a_half_edited_baseline_is_refused_with_the_place(cli, results, tmp_path, old, new, named):
    store(results, result("a.py", "abort"), result("b.py"))
    cli("accept", "--baseline", "lab.json")
    file = tmp_path / "lab.json"
    file.write_text(file.read_text().replace(old, new))
    done = cli("compare", file)
    assert (done.returncode, named in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_accept_refuses_an_unfinished_run_and_a_file_of_another_kind(cli, results, tmp_path):
    store(results, result("a.py"))
    (tmp_path / "notes.json").write_text('{"mine": 1}')
    done = cli("accept", "--baseline", "notes.json")
    assert (done.returncode, (tmp_path / "notes.json").read_text()) == (2, '{"mine": 1}')
    store(results, result("a.py"), finished=False)
    done = cli("accept")
    assert (done.returncode, "did not finish" in done.stderr) == (2, True)


def test_accept_does_not_replace_a_special_file(cli, results, tmp_path):
    store(results, result("a.py"))
    os.mkfifo(tmp_path / "pipe")
    done = cli("accept", "--baseline", "pipe")
    assert (done.returncode, "not a regular file" in done.stderr) == (2, True)
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("words", ["report --results", "prune --keep 1 --results", "accept --baseline"])
def test_a_path_that_cannot_be_looked_at_is_named_without_a_traceback(cli, results, words):
    store(results, result("a.py"))
    done = cli(*words.split(), "x" * 300)
    assert (done.returncode, done.stderr.startswith("repro: ")) == (2, True)


def test_accept_never_guesses_among_named_machines(cli, results):
    first = store(results, result("a.py"), name="../arc")
    store(results, result("a.py"), name="h100")
    assert "../arc, h100" in cli("accept").stderr
    assert cli("accept", "--machine", "../arc").returncode == 0
    (file,) = (results / "baselines").iterdir()
    assert read_baseline(file).run == first.name


def test_a_new_host_name_keeps_the_baseline_and_other_hardware_keeps_only_its_passes(cli, results):
    store(results, result("a.py"), result("b.py", "abort"), host="job-1")
    assert cli("accept").returncode == 0

    def cases(**machine):
        baseline = baseline_for(results, read_info(store(results, **machine)))
        return baseline and list(baseline.cases)

    assert cases(host="job-2") == ["a.py", "b.py"]
    assert cases(host="other", cpu=Cpu(model="other")) == ["a.py"]
    assert cases(host="other", gpus=(Gpu(address="0", vendor="intel", name="Arc"),)) == ["a.py"]
    assert cases(host="job-1", name="named") is None


def test_prune_keeps_baselines_live_runs_and_what_it_cannot_read(cli, results, tmp_path):
    runs = [store(results, result("a.py")) for _ in range(7)]
    cli("accept", runs[0])
    cli("accept", runs[1], "--baseline", "committed.json")
    cli("accept", runs[2], "--baseline", "committed.json")
    (runs[3] / "run.json").write_text('{"format": 99}')
    assert cli("prune").returncode == 2
    with writing_to(runs[4]):
        assert cli("prune", "--keep", "1", "--dry-run").stdout.count("would delete") == 2
        assert cli("prune", "--older-than", "36500").stdout.endswith("nothing to delete\n")
        assert list_runs(results) == runs
        assert cli("prune", "--keep", "1").returncode == 0
    assert list_runs(results) == [runs[0], runs[2], runs[3], runs[4], runs[6]]
