"""On the path of a case whose Pythons must report on themselves, or on their GPUs."""

import os
import sys

_here = os.path.dirname(__file__)
sys.path[sys.path.index(_here)] = os.path.dirname(_here)
# A case may also start a Python that is too old for our modules.
if sys.hexversion >= 0x3070000:
    if "REPRO_SELF_REPORTS" in os.environ:
        _reports = __import__("_repro_self_report")
        _reports.install(os.environ["REPRO_SELF_REPORTS"])
        _reports.announce(os.environ["REPRO_SELF_REPORTS"])
    if "REPRO_MAILBOX" in os.environ:
        _gpus = __import__("_repro_gpus")
        _gpus.install(os.environ["REPRO_MAILBOX"])
        if not os.environ.get("LD_PRELOAD", "").startswith(os.environ.get("REPRO_AIDS", "")):
            _gpus.note(os.environ["REPRO_MAILBOX"], "bypassed")
sys.path.remove(os.path.dirname(_here))
# Hands over to the environment's own sitecustomize; `site` ignores the ImportError if there is none.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
