"""The lines follow the formats of the drivers' own printk calls."""

import os

import pytest
from support import make_case

from repro.engine.verdict.endings import Verdict
from repro.engine.verdict.observation import Observation
from repro.engine.verdict.result import build_result
from repro.evidence.kernel_log import KernelWindow, fault_of, summarize
from repro.model import Cause, Outcome
from repro.reports.text import describe

I915 = "i915 0000:03:00.0: [drm] "
XE = "xe 0000:03:00.0: [drm] Tile0: GT0: "
XE_ERROR = "xe 0000:03:00.0: [drm] *ERROR* GT0: "
AMD = "amdgpu 0000:03:00.0: amdgpu: "
XID = "NVRM: Xid (PCI:0000:01:00): "
HANG = I915 + "GPU HANG: ecode 12:1:85dffffb, in python [42]"
FENCE = "Fence expiration time out i915-0000:03:00.0:python[42]:2c!"
TIMED_OUT = XE + "Timedout job: seqno=7, lrc_seqno=7, guc_id=9, flags=0x20 in python [42]"
RESET = XE + "reset started"
PAGE_FAULT = AMD + "[gfxhub] page fault (src_id:0 ring:24 vmid:8 pasid:32770"
TASK = "python pid 42 thread python pid 43"


def passed(log):
    seen = Observation(kernel_log=log)
    return build_result(make_case(name="c"), seen, Verdict(Outcome.PASS, Cause("finished")), {})


@pytest.mark.parametrize(
    ("line", "wedged"),
    [
        (HANG, False),
        (FENCE, False),
        (I915 + "*ERROR* GT0: GUC: Engine reset failed on 4:0 (ccs0) because 0x00000000", False),
        (I915 + "*ERROR* GT0: Failed to reset chip", True),
        (XE + "Engine reset: engine_class=ccs, logical_mask: 0x1, guc_id=9", False),
        (XE + "Engine memory CAT error [18]: class=ccs, logical_mask: 0x1, guc_id=9", False),
        (XE + "Engine memory cat error: engine_class=ccs, logical_mask: 0x1, guc_id=9", False),
        (XE + "Fault response: Unsuccessful -ENOENT", False),
        (XE + "Schedule disable failed to respond, guc_id=9", False),
        (XE_ERROR + "GuC Crash dump notification", False),
        (RESET, False),
        ("xe 0000:03:00.0: [drm] *ERROR* CRITICAL: Xe has declared device 0000:03:00.0 as wedged.", True),
        (I915 + "device wedged, needs recovery", True),
        (I915 + "device wedged, but recovered through reset", False),
        (I915 + "device wedged, but no recovery needed", False),
        (PAGE_FAULT + ")", False),
        (f"{AMD} Process {TASK}", False),
        (XID + "79, pid=42, GPU has fallen off the bus.", True),
    ],
)
def test_a_pass_during_a_gpu_fault_is_flagged(line, wedged):
    harmless = [
        "r8169 0000:02:00.0 eth0: RTL8168h/8111h, XID 541, IRQ 126",
        "BUG: unable to handle page fault for address: ffffa1b2c0000000",
        XE + "Prefetch Fault response: Unsuccessful -ENOENT",
    ]
    log = summarize([line, *harmless])
    assert (log.lines, log.gpu_wedged) == ((line,), wedged)
    assert "GPU" in passed(log).warnings[0]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([XID + "31, pid=42, name=python, Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS"], "Xid 31"),
        ([XID + "13, pid=7, name=other, Graphics Exception", XID + "43, pid=42, name=python"], "Xid 43"),
        ([HANG], "a reset after a GPU hang"),
        ([I915 + "python[42] context reset due to GPU hang"], "a reset after a GPU hang"),
        ([TIMED_OUT, RESET], "a reset after a GPU hang"),
        ([RESET, HANG], "a reset after a GPU hang"),
        ([f"{PAGE_FAULT}, for process {TASK})"], "a page fault on the GPU"),
        ([PAGE_FAULT + ")", f"{AMD} in process {TASK}"], "a page fault on the GPU"),
        ([PAGE_FAULT + ")", f"{AMD} Process {TASK}"], "a page fault on the GPU"),
    ],
)
def test_a_fault_belongs_to_the_process_that_it_names_and_no_other(lines, words):
    assert fault_of({41, 42}, lines) == words
    assert fault_of({4, 43, 420}, lines) == ""


@pytest.mark.parametrize(
    "lines",
    [
        [XID + "45, pid=42, name=python, Ch 00000008"],
        [XID + "31, pid='<unknown>', name=<unknown>, Ch 00000042"],
        [FENCE],
        [RESET, XE + "reset done", TIMED_OUT],
        [
            PAGE_FAULT + ")",
            AMD + "ring comp_1.0.0 timeout, signaled seq=1, emitted seq=2",
            f"{AMD} Process {TASK}",
        ],
        [f"{PAGE_FAULT}, for process other pid 7 thread other pid 7)", f"{AMD} Process {TASK}"],
    ],
)
def test_a_process_that_may_be_a_victim_is_not_blamed(lines):
    assert fault_of({42}, lines) == ""


def test_an_unreadable_kernel_log_is_unavailable_not_clean(monkeypatch):
    real_open = os.open
    monkeypatch.setattr(os, "open", lambda path, flags: real_open(os.devnull, flags))
    assert "Kernel log: unavailable" in describe(passed(KernelWindow().close()[0]), full=True)
