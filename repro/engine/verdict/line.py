"""The line of the user's own code at which a failure stands, and in which phase."""

import re
from collections.abc import Iterable, Sequence

from repro.evidence.backtrace import FINALIZE
from repro.evidence.frames import IMPORT_MACHINERY
from repro.evidence.symbols import is_own
from repro.model import Frame, Phase, PytestTest, Result, Script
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


def phase_of(frames: Sequence[Frame], script: str) -> Phase:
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
