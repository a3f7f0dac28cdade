"""Small programs that each end in a known way. One table drives the outcome tests and the peer benchmark."""

PRELUDE = """\
import ctypes, multiprocessing, os, signal, subprocess, sys, threading, time
libc = ctypes.CDLL(None)
def crash():
    libc.strlen(None)
def crash_a_child():
    child = multiprocessing.get_context("fork").Process(target=crash)
    child.start()
    child.join()
    return child.exitcode
"""

# name: (outcome, source). Each ends, or is proven stuck, within seconds.
ENDINGS = {
    "finishes": ("pass", "print('fine')"),
    "exits_with_zero": ("pass", "sys.exit(0)"),
    "clears_its_exit_handlers": ("pass", "import atexit\natexit._clear()"),
    "talks_of_a_crash": ("pass", "print('Segmentation fault (core dumped)', file=sys.stderr)"),
    "closes_every_descriptor": ("pass", "os.closerange(0, 1000)"),
    "expects_its_child_to_crash": ("pass", "assert crash_a_child() == -11"),
    "handles_the_signal": ("pass", "signal.signal(signal.SIGBUS, lambda *_: None)\nos.kill(os.getpid(), 7)"),
    "replaces_itself": ("pass", "os.execv(sys.executable, [sys.executable, '-c', 'pass'])"),
    "stops_and_continues_a_child": (
        "pass",
        "child = subprocess.Popen(['sleep', '0.3'])\n"
        "child.send_signal(signal.SIGSTOP)\n"
        "assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])\n"
        "child.send_signal(signal.SIGCONT)\n"
        "assert child.wait() == 0",
    ),
    "skips": ("skip", "print('no such device')\nsys.exit(77)"),
    "raises": ("error", "{}['missing']"),
    "exits_with_a_segfaults_status": ("error", "sys.exit(139)"),
    "exits_with_256": ("error", "sys.exit(256)"),
    "exits_with_a_message": ("error", "sys.exit('bad input')"),
    "fails_unrelated_to_a_childs_crash": ("error", "crash_a_child()\nraise RuntimeError('unrelated')"),
    "kills_its_child_then_fails": ("error", "subprocess.run(['sleep', '9'], timeout=0.1)"),
    "library_exits_with_zero": ("early_exit", "libc.exit(0)"),
    "library_exits_with_the_skip_status": ("early_exit", "os._exit(77)"),
    "only_a_forked_copy_finishes": ("early_exit", "if os.fork():\n    os.wait()\n    os._exit(0)"),
    "worker_thread_exits_with_zero": ("early_exit", "threading.Timer(0.2, os._exit, [0]).start()"),
    "reads_null": ("segfault", "crash()"),
    "reads_null_under_faulthandler": ("segfault", "import faulthandler\nfaulthandler.enable()\ncrash()"),
    "reads_null_with_signals_blocked": ("segfault", "signal.pthread_sigmask(0, range(1, 32))\ncrash()"),
    "native_thread_reads_null": (
        "segfault",
        "libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.strlen, None)\ntime.sleep(5)",
    ),
    "exit_handler_reads_null": ("segfault", "libc['__cxa_atexit'](libc.strlen, None, None)"),
    "skips_then_crashes_at_exit": ("segfault", "libc['__cxa_atexit'](libc.strlen, None, None)\nsys.exit(77)"),
    "skips_because_its_query_crashed": ("segfault", "if crash_a_child():\n    sys.exit(77)"),
    "fails_because_of_its_child": ("segfault", "assert crash_a_child() == 0"),
    "checks_a_crashing_subprocess": (
        "segfault",
        "subprocess.run([sys.executable, '-c', 'import ctypes; ctypes.string_at(0)'], check=True)",
    ),
    "touches_a_shrunken_file": (
        "bus_error",
        "import mmap, tempfile\nfile = tempfile.TemporaryFile()\nfile.truncate(4096)\n"
        "memory = mmap.mmap(file.fileno(), 0)\nfile.truncate(0)\nmemory[0]",
    ),
    "aborts_and_says_segfault": ("abort", "print('Segmentation fault', file=sys.stderr)\nlibc.abort()"),
    "frees_a_bad_pointer": ("abort", "libc.free(ctypes.byref(ctypes.create_string_buffer(4096), 1025))"),
    "gets_sigill": ("illegal_instruction", "os.kill(os.getpid(), signal.SIGILL)\ntime.sleep(5)"),
    "gets_sigfpe": ("arithmetic_fault", "os.kill(os.getpid(), signal.SIGFPE)\ntime.sleep(5)"),
    "gets_sigterm": ("killed", "os.kill(os.getpid(), signal.SIGTERM)\ntime.sleep(5)"),
    "its_worker_is_killed": (
        "killed",
        "subprocess.run([sys.executable, '-c', 'import os; os.kill(os.getpid(), 9)'], check=True)",
    ),
}

DEADLOCKS = {
    "takes_a_lock_twice": "lock = threading.Lock()\nlock.acquire()\nlock.acquire()",
    "reads_its_own_empty_pipe": "os.read(os.pipe()[0], 1)",
    "fills_its_own_pipe": "os.write(os.pipe()[1], bytes(1 << 20))",
    "waits_for_a_child_that_waits_for_it": (
        "ours, theirs = multiprocessing.Pipe()\n"
        "child = multiprocessing.get_context('fork').Process(target=theirs.recv)\nchild.start()\nchild.join()"
    ),
    "waits_for_a_child_whose_output_it_does_not_read": (
        "subprocess.Popen([sys.executable, '-c', 'print(str(0) * 999999)'], stdout=subprocess.PIPE).wait()"
    ),
    "waits_on_a_process_shared_lock": "multiprocessing.Semaphore(0).acquire()",
    "awaits_a_future_no_one_sets": "import asyncio\nloop = asyncio.new_event_loop()\n"
    "loop.run_until_complete(loop.create_future())",
    "blocks_while_holding_the_gil": (
        "def tick():\n    while True:\n        time.sleep(0.01)\n"
        "threading.Thread(target=tick).start()\n"
        "semaphore = ctypes.create_string_buffer(64)\nctypes.PyDLL(None).sem_wait(semaphore)"
    ),
    "catches_ctrl_c_elsewhere": (
        "try:\n    pass\nexcept KeyboardInterrupt:\n    pass\nthreading.Event().wait()"
    ),
    "only_mentions_an_alarm": "# No alarm(1) here.\ndict(alarm=0)\nthreading.Event().wait()",
    "locks_one_file_twice": (
        "import fcntl\nfiles = [open(sys.argv[0]) for _ in range(2)]\n"
        "for file in files:\n    fcntl.flock(file, fcntl.LOCK_EX)"
    ),
}

# Each is silent and idle for 2 s, which is longer than a proof takes, and then passes.
HEALTHY_WAITS = {
    "sleeps": "time.sleep(2)",
    "waits_with_a_limit": "threading.Event().wait(2)",
    "waits_for_a_sleeping_child": "subprocess.run(['sleep', '2'], stdout=subprocess.PIPE)",
    "waits_for_an_alarm": (
        "signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))\nsignal.alarm(2)\nthreading.Event().wait()"
    ),
    "waits_for_a_child_that_its_alarm_ends": (
        "if not os.fork():\n    signal.alarm(2)\n    threading.Event().wait()\nos.wait()"
    ),
    "waits_for_an_alarm_from_elsewhere": (
        "signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))\nlibc['alarm'](2)\nthreading.Event().wait()"
    ),
    "waits_on_a_socket_with_its_own_limit": (
        "import socket, struct\nours, theirs = socket.socketpair()\n"
        "ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack('ll', 2, 0))\n"
        "libc.recv(ours.fileno(), ctypes.create_string_buffer(1), 1, 0)"
    ),
    "waits_for_a_kernel_timer": (
        "timer = libc.timerfd_create(1, 0)\n"
        "libc.timerfd_settime(timer, 0, (ctypes.c_long * 4)(0, 0, 2, 0), None)\nos.read(timer, 8)"
    ),
    "waits_for_a_thread_that_computes": (
        "def work():\n    end = time.time() + 2\n    while time.time() < end:\n        pass\n"
        "threads = [threading.Thread(target=work) for _ in range(2)]\n"
        "[thread.start() for thread in threads]\n[thread.join() for thread in threads]"
    ),
}
