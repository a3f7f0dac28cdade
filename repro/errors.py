"""Expected failures of the harness itself. A case's failure is a result, never an exception."""

import math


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


class Interrupted(KeyboardInterrupt):
    """SIGTERM arrived, as from a scheduler's limit or `docker stop`."""

    @classmethod
    def on_signal(cls, *_: object) -> None:
        raise cls
