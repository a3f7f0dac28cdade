from hypothesis import given, settings
from hypothesis import strategies as st

from repro.engine.supervisor.output import HEAD, TAIL, OutputLog
from repro.engine.verdict.classify import classify
from repro.engine.verdict.observation import Death, Ending, Observation
from repro.model.evidence import Raised
from repro.model.outcome import CRASH_BY_SIGNAL, Outcome

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)
times = st.floats(0, 100)
signals = st.sampled_from([*CRASH_BY_SIGNAL, "SIGKILL", "SIGTERM", "signal 40"])
words = st.sampled_from(["", "Segmentation fault", "SIGSEGV", "Aborted (core dumped)"])
endings = st.one_of(
    st.none(),
    st.just(Ending()),
    st.builds(
        lambda code: Ending(code=code, raised=Raised(type="SystemExit")), st.sampled_from([1, 77, 139])
    ),
    st.builds(lambda text: Ending(code=1, raised=Raised(type="RuntimeError"), causes=text), words),
)
observations = st.builds(
    Observation,
    pid=st.just(1),
    kind=st.sampled_from(["script", "function"]),
    death=st.none()
    | st.builds(Death, pid=st.just(1), signal=signals)
    | st.builds(Death, pid=st.just(1), status=st.sampled_from([0, 1, 77, 139])),
    child_deaths=st.lists(st.builds(Death, pid=st.integers(2, 9), signal=signals, at=times), max_size=2),
    ending=endings,
    finalized=st.booleans(),
    stop=st.sampled_from(["deadlock", "timeout", "stall", "interrupted", None]),
    limit=times,
    seconds=times,
    last_progress=times,
    stderr_tail=words,
)


@seeded
@given(observations)
def test_a_pass_needs_the_scripts_end_and_a_clean_exit(seen):
    clean = seen.death == Death(pid=1) and seen.ending == Ending() and seen.finalized
    assert (classify(seen).outcome is Outcome.PASS) == clean


@seeded
@given(observations)
def test_a_crash_needs_a_signal_whatever_was_printed(seen):
    outcome = classify(seen).outcome
    deaths = [seen.death, *seen.child_deaths]
    assert not outcome.crashed or any(
        death and CRASH_BY_SIGNAL.get(death.signal) is outcome for death in deaths
    )
    if seen.death and seen.death.signal:
        assert outcome is CRASH_BY_SIGNAL.get(seen.death.signal, Outcome.KILLED)


def test_a_pause_is_judged_against_the_cases_own_pace():
    def at_limit(last_progress, longest_pause):
        pace = {"last_progress": last_progress, "longest_pause": longest_pause}
        return classify(Observation(stop="timeout", limit=600, seconds=600, **pace)).outcome

    assert at_limit(500, 1) is Outcome.HANG
    assert at_limit(500, 120) is Outcome.TIMEOUT
    assert at_limit(250, 250) is Outcome.HANG


def test_of_several_crashes_the_first_of_the_last_burst_is_blamed():
    deaths = [Death(pid=2, at=1, signal="SIGBUS"), Death(pid=3, at=50, signal="SIGSEGV")]
    deaths.append(Death(pid=4, at=50.2, signal="SIGABRT"))
    seen = Observation(kind="command", pid=1, death=Death(pid=1, status=1), child_deaths=deaths, seconds=51)
    assert classify(seen).culprit.pid == 3


@settings(seeded, max_examples=60)
@given(st.lists(st.integers(0, HEAD + TAIL), max_size=5))
def test_output_keeps_its_head_and_tail_however_it_is_cut(sizes):
    log, chunks = OutputLog(), [bytes([97 + index]) * size for index, size in enumerate(sizes)]
    for chunk in chunks:
        log.add(1, chunk)
    whole = b"".join(chunks).decode()
    gap = len(whole) - HEAD - TAIL
    assert log.text() == (whole if gap <= 0 else f"{whole[:HEAD]}\n[{gap:,} bytes left out]\n{whole[-TAIL:]}")
