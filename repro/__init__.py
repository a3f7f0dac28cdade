"""An isolated reproduction harness for native crashes and hangs. Each name here is loaded on first use."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from repro.api import nightly as nightly
    from repro.api import report as report
    from repro.errors import NothingToStudy as NothingToStudy
    from repro.errors import ReproError as ReproError
    from repro.model.outcome import Outcome as Outcome
    from repro.model.result import Result as Result
    from repro.observer import Observer as Observer
    from repro.workflows.bisect.bisection import bisect as bisect
    from repro.workflows.bisect.scan import scan as scan
    from repro.workflows.doctor import doctor as doctor
    from repro.workflows.nightly.stored import accept as accept
    from repro.workflows.nightly.stored import compare as compare
    from repro.workflows.nightly.stored import load as load
    from repro.workflows.prune import prune as prune
    from repro.workflows.reduce.reduction import reduce as reduce
    from repro.workflows.run import fetch as fetch
    from repro.workflows.run import run as run
    from repro.workflows.run import run_all as run_all
    from repro.workflows.sweep.sweep import sweep as sweep

_NAMES = {
    "api": "nightly report",
    "errors": "NothingToStudy ReproError",
    "model.outcome": "Outcome",
    "model.result": "Result",
    "observer": "Observer",
    "workflows.bisect.bisection": "bisect",
    "workflows.bisect.scan": "scan",
    "workflows.doctor": "doctor",
    "workflows.nightly.stored": "accept compare load",
    "workflows.prune": "prune",
    "workflows.reduce.reduction": "reduce",
    "workflows.run": "fetch run run_all",
    "workflows.sweep.sweep": "sweep",
}
_HOMES = {name: f"repro.{module}" for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'repro' has no attribute {name!r}")
        return getattr(__import__(_HOMES[name], fromlist=[name]), name)
