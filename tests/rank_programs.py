"""A job of real processes, whose collectives are files. `tests/real_torch` has the same on gloo."""

C10D = """
import os, socket, time
calls, server = [0], socket.create_server(("127.0.0.1", 0))
link = socket.create_connection(server.getsockname())
def _meet(name):
    calls[0] += 1
    rank = os.environ.get("NUMBER")
    open(f"met-{name}-{calls[0]}-{rank}", "w").close()
    while not all(os.path.exists(f"met-{name}-{calls[0]}-{each}") for each in range(4)): time.sleep(0.02)
def all_reduce():
    _meet("all_reduce")
def barrier():
    _meet("barrier")
"""
LOADER = """
import multiprocessing
def _worker_loop(tasks, done, fetch):
    while True:
        done.put(fetch(tasks.get()))
class Loader:
    def __init__(self, fetch):
        context = multiprocessing.get_context("fork")
        self.tasks, self.done = context.Queue(), context.Queue()
        for _ in range(2):
            context.Process(target=_worker_loop, args=(self.tasks, self.done, fetch), daemon=True).start()
    def _try_get_data(self, step):
        self.tasks.put(step)
        return self.done.get(timeout=60)
"""
SPAWN = """
import multiprocessing
def _wrap(fn, i):
    fn(i)
def start_processes(fn, nprocs):
    ranks = [multiprocessing.get_context("spawn").Process(target=_wrap, args=(fn, i)) for i in range(nprocs)]
    [rank.start() for rank in ranks]
    [rank.join() for rank in ranks]
"""
LAUNCHER = """
import os, subprocess, sys, time
style, ranks, *job = sys.argv[1:]
def told(rank):
    return {"NUMBER": rank} | {
        "torchrun": {"RANK": rank, "WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"},
        "mpirun": {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": "4", "PMIX_NAMESPACE": "7"},
        "srun": {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": "4", "SLURM_JOB_ID": "7"},
    }[style]
wrapper = ["sh", "-c", '"$@" | cat', "sh"] * (style == "mpirun")
ranks = [subprocess.Popen([*wrapper, sys.executable, *job], env=os.environ | told(rank)) for rank in ranks]
while any(rank.poll() is None for rank in ranks) and not any(rank.poll() for rank in ranks):
    print("waiting for the ranks", file=sys.stderr)
    time.sleep(0.2)
[rank.kill() for rank in ranks]
sys.exit(any(rank.wait() for rank in ranks))
"""
JOB = """
import ctypes, os, sys, threading, time
from torch.distributed.distributed_c10d import all_reduce, barrier
from torch.utils.data.dataloader import Loader
def beat():
    while True:
        print("alive", flush=True)
        time.sleep(0.2)
def work(rank):
    os.environ["NUMBER"], fault = str(rank), sys.argv[1] if rank == 2 else ""
    def fetch(step):
        if fault == "loader" and step == 1:
            threading.Event().wait()
    loader = Loader(fetch) if sys.argv[1] == "loader" else None
    barrier()
    threading.Thread(target=beat, daemon=True).start()
    for step in range(2):
        loader and loader._try_get_data(step)
        if step and fault == "skips":
            continue
        if step and fault == "leaves":
            return
        if step and fault == "crashes":
            ctypes.string_at(0)
        for part in range(30 * (step and fault == "slow")):
            print("saving", part, flush=True)
            time.sleep(0.2)
        all_reduce()
    barrier()
if __name__ == "__main__":
    if "NUMBER" in os.environ:
        work(int(os.environ["NUMBER"]))
    else:
        from torch.multiprocessing.spawn import start_processes
        start_processes(work, 4)
"""
SKIPS = "rank 2 is in barrier at job.py:28; ranks 0, 1 and 3 wait in all_reduce at job.py:27"
