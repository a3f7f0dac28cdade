"""Reading a process needs no supervisor."""

import subprocess
import sys

from support import wait_until

from repro.evidence.process import living_process, read_threads
from repro.evidence.waits import read_waits


def test_a_process_that_we_do_not_trace_is_read_and_goes_on(script):
    path = script("import sys\nprint(flush=True)\nsys.stdin.read()")
    with subprocess.Popen([sys.executable, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        wait_until(lambda: read_waits([child.pid])[child.pid].kind == "descriptor")
        threads = read_threads(child.pid, native=False)
        (thread,) = living_process(child.pid, child.pid, threads, read_waits([child.pid])).threads
    assert (thread.wait, thread.frames[0].text, child.returncode) == ("descriptor", "sys.stdin.read()", 0)
