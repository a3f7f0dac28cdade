"""Reads the worker's notes into an observation."""

from repro.engine.verdict.observation import Ending, Observation
from repro.engine.worker._repro_notes import Notes
from repro.evidence.frames import python_frame, tidy
from repro.model import Raised


def has_started(notes: Notes, pid: int) -> bool:
    return any(record[:2] == ("started", pid) for record in notes.read())


def has_ended(notes: Notes) -> bool:
    return any(record[0] in ("exited", "raised") for record in notes.read())


def apply_notes(seen: Observation, notes: Notes) -> None:
    seen.step = notes.step()
    for record in notes.read():
        match record:
            case "started", _, script:
                seen.script = script
            case "exited", code, message, frames if seen.ending is None:
                seen.ending = Ending(
                    code=code, raised=_raised("SystemExit", message, frames) if code else None
                )
            case "raised", name, message, frames, causes if seen.ending is None:
                seen.ending = Ending(code=1, raised=_raised(name, message, frames), causes=causes)
            case "tests", failed, code if seen.ending:
                seen.ending.failed_tests, seen.ending.code = failed, code
            case "variables", variables:
                seen.variables = variables
            case ("finalizing",):
                seen.finalized = True


def _raised(name: str, message: str, frames: list[tuple[str, int, str]]) -> Raised:
    return Raised(type=name, message=message, frames=tidy([python_frame(*frame) for frame in frames]))
