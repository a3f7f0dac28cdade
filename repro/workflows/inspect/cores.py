"""The core files of one job, as an observation."""

import signal
from collections.abc import Sequence

from msgspec.structs import replace

from repro.engine.verdict.endings import SHORTEST_HANG, Verdict, by_death
from repro.engine.verdict.observation import Death, Observation
from repro.evidence.core_file import read_core
from repro.evidence.libraries import libraries_among
from repro.evidence.ranks import ranks_in
from repro.machine import linux
from repro.model import Cause, Outcome, Process
from repro.secrets import values_in

# What a debugger stopped the process with. A person sends the last to get a core file of a hang.
_SNAPSHOT = (0, signal.SIGSTOP, signal.SIGINT, signal.SIGTRAP, signal.SIGQUIT)


def read_cores(paths: Sequence[str]) -> tuple[Observation, Verdict]:
    cores = list(map(read_core, paths))
    seen = Observation(kind="command", pid=cores[0].pid, seconds=SHORTEST_HANG)
    ranks = {core.pid: ranks_in(core.variables)[:1] for core in cores}
    for core in cores:
        rank = next((each for each in ranks[core.pid] if each not in ranks.get(core.parent, ())), None)
        label = f"rank {rank.number}" if rank else "process"
        process = Process(pid=core.pid, label=label, parent=core.parent, rank=rank, threads=core.threads)
        if core.signal in _SNAPSHOT:
            process.threads = [replace(thread, faulted=False) for thread in core.threads]
        else:
            process.signal, process.fault_address = linux.signal_name(core.signal), core.fault_address
            seen.child_deaths.append(Death(pid=core.pid, signal=process.signal, label=label))
        seen.processes.append(process)
        seen.libraries.append(libraries_among(core.files))
        seen.secrets |= values_in(core.variables, core.words)
        seen.warnings += core.warnings
    if not seen.child_deaths:
        return seen, Verdict(Outcome.RUNNING, Cause("snapshot"))
    seen.death = seen.child_deaths.pop(0)
    seen.pid = seen.death.pid if len(cores) == 1 else 0
    return seen, by_death(seen, seen.death)
