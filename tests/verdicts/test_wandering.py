"""One bug that strikes somewhere else in each run."""

import pytest

import repro

# Each run takes the next of the places that the file `places` lists.
WANDERS = """
import ctypes, os, sys, time
libc = ctypes.CDLL(None)
unrelated = 1
places = open({places!r}).read().split()
place = places[{turn} % len(places)] if sys.argv[1:] != ["old"] else ""
if place == "a":
    libc.strlen(None)
if place == "b":
    libc.puts(None)
if place == "c":
    libc.abort()
if place == "d":
    libc.atoi(None)
if place == "e":
    libc.atof(None)
"""
COUNTER = "(open('turns', 'a').write('x') and os.path.getsize('turns'))"


@pytest.fixture
def wanderer(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(places, turn=COUNTER):
        (tmp_path / "places").write_text(" ".join(places))
        return script(WANDERS.format(places=str(tmp_path / "places"), turn=turn))

    return write


def test_repeated_runs_show_one_failure(cli, wanderer):
    said = cli("run", wanderer("abc"), "--repeat", "6").stdout
    assert (said.count("signature:"), said.count("one failure: it wanders")) == (1, 1)


@pytest.mark.parametrize(
    ("accepted", "repeat", "tonight", "regressed"),
    [
        ("ab", 1, "de", False),
        ("a", 1, "bbbbba", False),
        ("a", 1, "bde", False),
        ("ac", 1, "cd", False),
        ("a", 1, "ca", True),
        ("ab", 1, "ca", True),
        ("a", 1, "d", True),
        ("ab", 1, "d", True),
        ("a", 8, "ab", True),
    ],
)
def test_an_accepted_one_keeps_the_night_green_and_a_new_crash_does_not(
    wanderer, accepted, repeat, tonight, regressed
):
    repro.nightly(wanderer(accepted), repeat=repeat, locate=False)
    repro.accept()
    assert repro.nightly(wanderer(tonight), repeat=2, locate=False).regressed == regressed


def test_a_bisection_and_a_scan_follow_it(cli, wanderer):
    case = wanderer("abcd", turn="int(sys.argv[1] != 'old' and sys.argv[1]) + " + COUNTER)
    answer = repro.bisect(case, values="old,10,20,30,40,50", args=["{}"])
    assert (answer.found, answer.bad.point.label) == (True, "10")
    assert " .AAA " in cli("scan", case, "--values", "old,10,20,30", "--", "{}").stdout


def test_a_release_with_a_crash_of_its_own_stays_untestable(wanderer):
    answer = repro.bisect(
        wanderer("ab", turn="int(sys.argv[1] != 'old' and sys.argv[1])"), values="old,0,1", args=["{}"]
    )
    assert [point.label for point in answer.untestable] == ["0"]


@pytest.mark.parametrize("own", "cd")
def test_so_does_one_beside_a_crash_that_wanders(cli, wanderer, own):
    case = wanderer("ab" + own, turn=f"(2 if sys.argv[1:] == ['own'] else {COUNTER} % 2)")
    answer = repro.bisect(case, values="old,own,new", args=["{}"])
    assert [point.label for point in answer.untestable] == ["own"]
    assert " .AB " in cli("scan", case, "--values", "old,own,new", "--", "{}").stdout


def test_a_sweep_takes_no_other_place_for_a_change(wanderer):
    assert {attempt.effect for attempt in repro.sweep(wanderer("abcdabd")).attempts} == {"none"}


def test_a_reduction_follows_it(wanderer):
    answer = repro.reduce(wanderer("abcd", turn="os.urandom(1)[0]"), budget=8)
    assert "unrelated" not in answer.smaller
    assert answer.confirmed.outcome.crashed
