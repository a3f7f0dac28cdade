"""Marks the failures that follow a wedged GPU or an unkillable process."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from repro.machine.files import read
from repro.model import Result


def lasting_harm(result: Result) -> str:
    if result.evidence.kernel_log.gpu_wedged:
        return f"the GPU was wedged during {result.case}"
    if result.unkillable:
        return f"{result.case} left a process that could not be killed"
    return lasting_harm(result.other_run) if result.other_run else ""


class HarmLog:
    """A file in the run's folder tells the other workers, and a run that resumes without a reboot."""

    def __init__(self, folder: Path | None) -> None:
        self._file = folder and folder / f"harm-{read(Path('/proc/sys/kernel/random/boot_id'))}"
        self._harm = ""

    def review(self, result: Result) -> Result:
        if result.outcome.failed:
            self._harm = self._harm or (read(self._file) if self._file else "")
            result = replace(result, suspect=self._harm)
        if not self._harm and (harm := lasting_harm(result)):
            self._harm = harm
            if self._file:
                with suppress(OSError), self._file.open("x", encoding="utf-8", errors="replace") as file:
                    file.write(harm)
        return result
