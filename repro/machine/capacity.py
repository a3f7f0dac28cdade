"""Whether this machine can afford a case's reported size."""

from repro.machine.cpu import available_memory, read_cpu
from repro.machine.gpus import read_gpus
from repro.model.header import FullSize


def can_run_full_size(size: FullSize) -> bool:
    cpu = read_cpu()
    return (
        cpu.cores >= size.cores
        and set(cpu.flags).issuperset(size.cpu_flags)
        and (size.gpu is None or any(size.gpu in ("any", gpu.vendor) for gpu in read_gpus()))
        and available_memory() >= size.memory_gb * 2**30
    )
