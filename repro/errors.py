"""Expected failures of the harness itself. A case's failure is a result, never an exception."""

import math
import os


class ReproError(Exception):
    """We could not do what was asked. The message names the cause; commands exit with 2."""


class Unavailable(ReproError):
    """The case cannot be run in this environment, or it cannot be built. A search steps around it."""


class NothingToStudy(Exception):
    """The case passes, or fails too rarely. The search has no answer; commands exit with 1."""


def check_range(least: float, most: float = math.inf, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not least <= value <= most:
            allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise ReproError(f"{name} must be {allowed}, not {value}")


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise ReproError("the working folder has been deleted; change to another") from None


class Interrupted(KeyboardInterrupt):
    """SIGTERM or SIGHUP arrived, as from a scheduler, `docker stop` or a closed terminal."""

    @classmethod
    def on_signal(cls, number: int, _: object) -> None:
        raise cls(number)
