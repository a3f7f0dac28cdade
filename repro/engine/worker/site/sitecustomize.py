"""On the path of a supervised command whose Pythons must report on themselves."""

import os
import sys

_here = os.path.dirname(__file__)
sys.path[sys.path.index(_here)] = os.path.dirname(_here)
_reports = __import__("_repro_self_report")
_reports.install(os.environ["REPRO_SELF_REPORTS"])
_reports.announce(os.environ["REPRO_SELF_REPORTS"])
sys.path.remove(os.path.dirname(_here))
# Hands over to the environment's own sitecustomize; `site` ignores the ImportError if there is none.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
