"""What a thread waits for, from its frames: other ranks, a GPU, or a worker."""

import re
from collections.abc import Sequence
from itertools import takewhile

from repro.evidence.symbols import is_gpu_driver, is_own, is_system, short_name
from repro.model import Frame, Process, Thread

UNNAMED = "a collective"
_C10D = "/torch/distributed/distributed_c10d.py"
_MPI = re.compile(r"P?(MPI_[A-Z]\w*)")
_NATIVE = {
    r"c10d::broadcast_coalesced|Reducer::sync_bucket_indices": "broadcast",
    r"c10d::verify_params_across_processes": "all_gather",
    r"c10d::Reducer::": "all_reduce",
    r"c10d::.*(Work|WorkNCCL)::(wait|synchronize)": UNNAMED,
}
_OF_GLOO = re.compile(r"c10d::.*Async(\w+?)(?:Coalesced)?(?:CUDA\w*)?Work::")
_STARTS_A_CHILD = "/multiprocessing/process.py"
_LOADER = "/torch/utils/data/dataloader.py"
_FOR_CHILDREN = re.compile(r"/(multiprocessing/\w+|subprocess|concurrent/futures/\w+|joblib/parallel)\.py$")
_IDLE = re.compile(r"/multiprocessing/(queues|connection|synchronize|resource_tracker|forkserver)\.py$")


def own_calls(thread: Thread) -> list[Frame]:
    """A forked worker has its parent's frames below its own."""
    return list(
        takewhile(
            lambda frame: not frame.file.endswith(_STARTS_A_CHILD) or frame.function != "_bootstrap",
            thread.frames,
        )
    )


def _in_libraries(thread: Thread) -> list[Frame]:
    """The frames above the user's innermost one."""
    return list(takewhile(lambda frame: not is_own(frame), own_calls(thread)))


def collective_of(thread: Thread, others: Sequence[Thread] = ()) -> str:
    """As the program called it. Where it only waits for one, gloo's threads among the `others` may tell."""
    frames = _in_libraries(thread)
    called = [frame.function for frame in frames if frame.file.endswith(_C10D)]
    native = [short_name(frame.function) for frame in frames if frame.kind == "native"]
    called += [found[1] for found in map(_MPI.fullmatch, native) if found]
    if called:
        return called[-1].lstrip("_")
    name = next(
        (name for pattern, name in _NATIVE.items() if any(re.search(pattern, each) for each in native)), ""
    )
    if name == UNNAMED:
        works = {
            found[1] for each in others for frame in each.frames if (found := _OF_GLOO.match(frame.function))
        }
        return re.sub("^all", "all_", works.pop().lower()) if len(works) == 1 else name
    return name


def waits_for_a_gpu(thread: Thread) -> bool:
    return any(frame.kind == "native" and is_gpu_driver(frame.file) for frame in _in_libraries(thread))


def waits_for_a_batch(thread: Thread) -> bool:
    """From a DataLoader's workers."""
    return any(
        frame.file.endswith(_LOADER) and frame.function == "_try_get_data" for frame in _in_libraries(thread)
    )


def waits_for_children(thread: Thread) -> bool:
    if thread.wait in ("running", "spinning"):
        return False
    by_library = any(_FOR_CHILDREN.search(frame.file) for frame in _in_libraries(thread))
    return thread.wait == "child" or by_library or waits_for_a_batch(thread)


def joins_a_thread(thread: Thread) -> bool:
    """Or takes the result of one."""
    return any(
        is_system(frame)
        and (frame.function in ("join", "_shutdown") or "/concurrent/futures/_base.py" in frame.file)
        for frame in thread.frames
    )


def main_thread(process: Process) -> Thread:
    return next((each for each in process.threads if each.tid == process.pid), Thread(tid=process.pid))


def is_loader_worker(process: Process) -> bool:
    return any(frame.function == "_worker_loop" for frame in main_thread(process).frames)


def is_idle(worker: Process) -> bool:
    """It waits for its next task, or only tidies up after the others."""
    thread = main_thread(worker)
    frames = own_calls(thread)
    in_a_queue = any(_IDLE.search(frame.file) for frame in frames)
    return thread.heartbeat or (in_a_queue and not any(map(is_own, frames)))
