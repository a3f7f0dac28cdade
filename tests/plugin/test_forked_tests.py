import textwrap

import pytest
from programs import PRELUDE
from support import is_alive

from repro.store.runs import find_run, read_run


@pytest.fixture
def suite(pytester):
    def run(source, *args):
        pytester.makepyfile(test_suite=PRELUDE + "import pytest, warnings\n" + textwrap.dedent(source))
        return pytester.runpytest_subprocess("--repro", "-rA", "--basetemp=base", *args, timeout=200)

    return run


def stored(pytester):
    results = read_run(find_run(pytester.path / "results")).results
    return {result.case.partition("::")[2]: str(result.outcome) for result in results}


ORDINARY = """
class Odd(UserWarning):
    def __init__(self, a, b):
        super().__init__(a + b)
@pytest.fixture
def number():
    print("set up")
    yield 2
    print("torn down")
@pytest.fixture
def broken():
    raise OSError("no fixture")
@pytest.fixture
def messy():
    yield
    raise OSError("no teardown")
@pytest.mark.parametrize("other", [2, 3])
def test_equal(number, other, tmp_path):
    assert [number] == [other]
def test_warns(capsys):
    warnings.warn(Odd("care", "ful"))
    print("seen")
    assert capsys.readouterr().out == "seen\\n"
def test_skips():
    pytest.skip("not today")
@pytest.mark.xfail(reason="known")
def test_xfails():
    assert False
@pytest.mark.xfail(strict=True)
def test_xpasses():
    pass
def test_setup(broken):
    pass
def test_teardown(messy):
    pass
def test_exits():
    sys.exit(0)
"""


@pytest.mark.parametrize("args", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_an_ordinary_suite_reports_as_it_does_unforked(suite, pytester, args):
    unforked, forked = suite(ORDINARY, *args), suite(ORDINARY, "--forked", *args)
    assert forked.parseoutcomes() == unforked.parseoutcomes()
    forked.stdout.fnmatch_lines_random(
        ["E * assert [[]2] == [[]3]", "torn down", "*Odd: careful", "*not today"]
    )
    outcomes = stored(pytester)
    assert [outcomes[f"test_{name}"] for name in ("equal[2]", "equal[3]", "skips")] == [
        "pass",
        "error",
        "skip",
    ]


FAULTS = """
pytestmark = pytest.mark.forked
@pytest.fixture
def explodes_later():
    yield
    crash()
@pytest.fixture
def explodes():
    crash()
def test_crash():
    print("last words")
    crash()
def test_exit():
    libc.exit(0)
def test_deadlock():
    threading.Event().wait()
@pytest.mark.timeout(1)
def test_sleep():
    time.sleep(600)
def test_child():
    assert crash_a_child() == 0
def test_setup(explodes):
    pass
def test_teardown(explodes_later):
    pass
def test_exec():
    os.execv("/bin/true", ["true"])
def test_query():
    if crash_a_child():
        pytest.skip("no device")
def test_leak():
    os.system("setsid sleep 600 & echo $! > pid")
"""


@pytest.mark.parametrize("traced", ["1", "0"])
def test_forked_tests_get_the_outcomes_of_scripts(suite, pytester, monkeypatch, traced):
    monkeypatch.setenv("REPRO_PTRACE", traced)
    done = suite(FAULTS, "--timeout=100")
    done.assert_outcomes(failed=7, errors=2, passed=2)
    expected = ["segfault", "early_exit", "hang", "hang", "segfault", "segfault", "segfault"]
    expected += ["early_exit", "segfault", "pass"]
    assert list(stored(pytester).values()) == expected
    done.stdout.fnmatch_lines(["*at line 4: libc.strlen(None)", "*Captured stdout call*", "last words"])
    done.stdout.no_fnmatch_line("*pluggy/*")
    assert not is_alive(int((pytester.path / "pid").read_text()))


def test_an_xfail_excuses_only_the_outcome_that_it_names(suite):
    source = """
    @pytest.mark.xfail(outcome="segfault")
    @pytest.mark.parametrize("fail", [crash, os.abort, lambda: 1 / 0], ids=["segfault", "abort", "error"])
    def test_named(fail):
        fail()
    @pytest.mark.xfail
    def test_any():
        os.abort()
    @pytest.mark.xfail(raises=KeyError)
    def test_exception():
        os.abort()
    @pytest.mark.xfail(False, outcome="abort", reason="elsewhere")
    @pytest.mark.xfail(outcome="segfault")
    def test_not_here():
        os.abort()
    def test_added_late(request):
        request.applymarker(pytest.mark.xfail(outcome=["abort", "hang"]))
        os.abort()
    """
    done = suite(source, "--forked")
    done.assert_outcomes(xfailed=3, failed=4)
    done.stdout.fnmatch_lines(["expected segfault, but got abort"])
    suite(source.replace("segfault", "segfalt"), "--forked").stderr.fnmatch_lines(
        ["*segfalt*the outcomes are*"]
    )


def test_a_tests_mocks_do_not_reach_its_reports(suite):
    source = """
    @pytest.fixture(params=["os.getpid", "os.write", "os.open", "pickle.dumps", "time.monotonic"])
    def mocked(request, monkeypatch):
        monkeypatch.setattr(request.param, lambda *_: 1)
    @pytest.mark.timeout(30, func_only=True)
    def test_fails(mocked):
        time.sleep(0.3)
        assert False, "the real failure"
    """
    done = suite(source, "--forked")
    done.assert_outcomes(failed=5)
    assert done.stdout.str().count("E       AssertionError: the real failure") == 5


def test_waiting_for_the_parent_is_not_a_deadlock(suite):
    source = """
    event = multiprocessing.Event()
    def test_starts_a_timer():
        threading.Timer(3, event.set).start()
    @pytest.mark.forked
    def test_waits():
        event.wait()
    """
    suite(source).assert_outcomes(passed=2)


def test_func_only_leaves_the_fixtures_off_the_clock(suite, pytester):
    source = """
    @pytest.fixture
    def slow():
        time.sleep(2)
    @pytest.mark.timeout(1, func_only=True)
    @pytest.mark.parametrize("seconds", [0, 600])
    def test_it(slow, seconds):
        time.sleep(seconds)
    """
    suite(source, "--forked")
    assert list(stored(pytester).values()) == ["pass", "hang"]


def test_a_fixture_shared_with_unforked_tests_is_torn_down_once(suite, pytester):
    source = """
    @pytest.fixture(scope="module")
    def shared():
        yield
        open("log", "a").write("down ")
    def test_first(shared):
        pass
    @pytest.mark.forked
    def test_second(shared):
        assert not os.path.exists("log")
    """
    suite(source).assert_outcomes(passed=2)
    assert (pytester.path / "log").read_text() == "down "


def test_two_tests_never_overlap(suite):
    source = """
    import fcntl
    held = []
    @pytest.mark.parametrize("n", range(30))
    def test_it(n):
        held.append((open("lock", "w"), b"x" * (50 << 20)))
        fcntl.flock(held[0][0], fcntl.LOCK_EX | fcntl.LOCK_NB)
    """
    suite(source, "--forked").assert_outcomes(passed=30)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_a_failed_subtest_fails_the_run(suite):
    source = "def test_it(subtests):\n    with subtests.test('one'):\n        assert False"
    assert suite(source, "--forked").parseoutcomes() == suite(source).parseoutcomes()


FRESH = """
state = []
def test_soils():
    state.append(1)
@pytest.mark.forked(fresh=True)
@pytest.mark.parametrize("n", [1, 2])
def test_clean(n, tmp_path):
    assert not state
    assert n == 1
@pytest.mark.forked(fresh=True)
def test_crashes_at_exit():
    libc["__cxa_atexit"](libc.strlen, None, None)
@pytest.mark.forked(fresh=True)
@pytest.mark.timeout(1)
def test_sleeps():
    time.sleep(600)
"""


@pytest.mark.parametrize("args", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_a_fresh_test_gets_its_own_interpreter_and_exit(suite, pytester, args):
    suite(FRESH, *args).assert_outcomes(passed=2, failed=3)
    assert stored(pytester) == {
        "test_clean[1]": "pass",
        "test_clean[2]": "error",
        "test_crashes_at_exit": "segfault",
        "test_sleeps": "hang",
    }


@pytest.mark.parametrize("args", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_coverage_counts_forked_and_fresh_tests(suite, pytester, args):
    pytester.makepyfile(measured="def one():\n    return 1\ndef two():\n    return 2")
    source = """
    import measured
    @pytest.mark.forked
    def test_one():
        measured.one()
    @pytest.mark.forked(fresh=True)
    def test_two():
        measured.two()
    """
    suite(source, "--cov=measured", *args).stdout.fnmatch_lines(["measured.py * 100%", "* 2 passed*"])


def test_the_upstream_report_of_a_test_has_its_source_and_a_command_that_runs_it(suite, pytester, cli):
    suite("def test_it():\n    crash()", "--forked")
    report = cli("report", "--upstream", cwd=pytester.path).stdout
    assert "def test_it():" in report
    assert "python -m pytest test_suite.py::test_it\n" in report


def test_the_next_test_starts_while_the_last_ones_memory_is_freed(suite, pytester):
    source = """
    import mmap, pathlib
    held = []
    @pytest.mark.parametrize("turn", range(8))
    def test_it(turn):
        if turn:
            stat = pathlib.Path("/proc", pathlib.Path("last").read_text(), "stat")
            if stat.exists() and ") Z " not in stat.read_text():
                pathlib.Path("overlapped").touch()
        pathlib.Path("last").write_text(str(os.getpid()))
        held.append(mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE))
        held[0].madvise(mmap.MADV_NOHUGEPAGE)
        held[0][::4096] = bytes(1 << 18)
        if os.path.exists("overlapped"):
            pytest.exit("seen", 0)
    """
    suite(source, "--forked")
    assert (pytester.path / "overlapped").exists()
