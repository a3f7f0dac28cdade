"""The line of the user's own code at which a failure stands, and in which phase."""

import re
from collections.abc import Iterable, Sequence

from repro.engine.verdict.last_words import last_failed_test, last_traceback
from repro.engine.verdict.observation import Death, Observation
from repro.evidence.backtrace import FINALIZE
from repro.evidence.frames import IMPORT_MACHINERY
from repro.evidence.symbols import is_own
from repro.model import Frame, Notebook, Outcome, Phase, Process, PytestTest, Result, Script
from repro.model.notebook import split_cell

_IMPORT = re.compile(r"\s*(import|from)\s")


def own_frame(frames: Iterable[Frame], script: str = "") -> Frame | None:
    return next((frame for frame in frames if is_own(frame, script)), None)


def stand_at(result: Result, frame: Frame | None, script: str) -> None:
    result.line, result.line_text, result.file = None, "", ""
    if frame:
        in_script = (
            frame.file == script and result.spec and isinstance(result.spec.workload, Script | PytestTest)
        )
        result.line, result.line_text = frame.line, frame.text.strip()
        result.file = "" if in_script else frame.file


def add_line(result: Result, seen: Observation, culprit: Death | None) -> None:
    """With the phase, and the test or cell. The result's processes must be in order."""
    evidence, script = result.evidence, seen.script
    # A fault that a driver told of at the exit leaves the same evidence as an error.
    by_exception = result.outcome is Outcome.ERROR or (
        result.outcome is Outcome.GPU_FAULT and seen.death is not None and not (culprit and culprit.signal)
    )
    backtraces = _printed(result, seen, culprit) if by_exception else _held(evidence.processes, seen, culprit)
    raised = evidence.raised.frames if evidence.raised else []
    frames = next((each for each in (*backtraces, raised) if own_frame(each, script)), None)
    of_the_root = culprit is None or culprit.pid == seen.pid
    at_exit = seen.ending is not None and of_the_root and not (by_exception and evidence.raised)
    result.phase = "exit" if at_exit else _phase(frames or [*backtraces, raised][0], script)
    if frames and not (at_exit and frames is raised):
        stand_at(result, own_frame(frames, script), script)
    if result.spec and isinstance(result.spec.workload, Notebook):
        result.cell = int(seen.step) if seen.step else None
    elif not at_exit:
        result.test = seen.step


def _held(processes: Sequence[Process], seen: Observation, culprit: Death | None) -> list[list[Frame]]:
    if seen.kind == "command" and culprit:
        # Among a command's programs, another's backtrace says nothing of this one.
        processes = [process for process in processes if process.pid == culprit.pid]
    threads = [thread for process in processes for thread in process.threads]
    return [thread.frames for thread in threads if thread is threads[0] or not thread.heartbeat]


def _printed(result: Result, seen: Observation, culprit: Death | None) -> list[list[Frame]]:
    """A Python that we did not start shows its exception only in its output."""
    raised, cause = result.evidence.raised, result.cause
    if cause and cause.kind == "test_failed" and not cause.exception:
        return [last_failed_test(seen.output[-100_000:])]
    if raised and raised.type == "ChildFailedError":
        culprit = next(
            (each for each in seen.child_deaths if each.status and each.label.startswith("rank")), None
        )
    elif raised:
        return []
    return (
        [last_traceback(culprit.last_words)]
        if culprit and culprit.kind == "python" and culprit.status == 1
        else []
    )


def _phase(frames: Sequence[Frame], script: str) -> Phase:
    python = [frame for frame in frames if frame.kind == "python"]
    if not script and any(
        frame.function.startswith(FINALIZE) or frame.function == "_shutdown" for frame in frames
    ):
        return "exit"
    outermost = own_frame(reversed(python), script) or (python[-1] if python and not script else None)
    # An import that a library does lazily, in the middle of its work, is part of the run.
    for inner, frame in zip([None, *python], python, strict=False):
        called_import = inner is not None and (
            inner.file.startswith(IMPORT_MACHINERY) or "/importlib/" in inner.file
        )
        if (frame is outermost or split_cell(frame.file)[0] == script) and (
            called_import or _IMPORT.match(frame.text)
        ):
            return "import"
    return "run"
