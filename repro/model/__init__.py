"""The data types that every other layer shares."""

from repro.model.case import Case, Description, Limits
from repro.model.cause import Cause, CauseKind
from repro.model.evidence import (
    NO_CODE,
    Evidence,
    Frame,
    GpuCall,
    KernelLog,
    KnownIssue,
    Library,
    Misuse,
    Process,
    Raised,
    Thread,
    WaitKind,
)
from repro.model.machine import (
    CHECK_PREFIX,
    VENDOR_NAMES,
    Api,
    Cpu,
    Driver,
    DriverFile,
    Environment,
    Fingerprint,
    Gpu,
    Identity,
    Vendor,
    is_check,
)
from repro.model.outcome import CRASH_BY_SIGNAL, Outcome
from repro.model.packages import KEY_PACKAGES
from repro.model.ranks import Collective, JobPart, Rank, RankGroup
from repro.model.result import (
    FAULT,
    HEAP_DAMAGE,
    IMPORT_FAULT,
    LOCATED,
    SIGNATURE_RULES,
    Findings,
    Phase,
    Result,
    Workaround,
    by_case,
    most_telling,
)
from repro.model.workload import Command, Module, Notebook, PytestTest, Script, Workload
