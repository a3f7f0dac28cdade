"""The guarded heap names the line that did the damage, and harms no healthy job."""

import re
import sys
from pathlib import Path

import pytest
from gpu_trees import shared_library
from heap_scripts import LIBC, late_abort
from support import find_python

from repro.model import Outcome
from repro.reports.text import describe

MISUSES = {
    "overrun": (
        "block = libc.malloc(4096)\npass\nc.c_char.from_address(block + 4096 + 128).value = b'x'",
        "wrote 128 bytes past a block of 4,096, allocated at {0}:2",
    ),
    "underrun": (
        "block = libc.malloc(4096)\npass\nc.c_char.from_address(block - 8).value = b'x'",
        "reached 8 bytes before a block of 4,096, allocated at {0}:2",
    ),
    "use after free": (
        "block = libc.calloc(2, 1000)\nlibc.free(block)\nc.string_at(block, 8)",
        "used a block of 2,000, allocated at {0}:2, after it was freed at {0}:3",
    ),
    "double free": (
        "block = libc.malloc(2000)\nlibc.free(block)\nlibc.free(block)",
        "freed a block of 2,000, allocated at {0}:2, again after it was freed at {0}:3",
    ),
}


@pytest.mark.parametrize("kind", MISUSES)
def test_a_misuse_is_caught_in_the_act(locate, tmp_path, kind):
    source, words = MISUSES[kind]
    result = locate(LIBC + source + "\nprint('too late')\n")
    assert (result.outcome, result.located, result.line) == (Outcome.SEGFAULT, True, 4)
    assert words.format(tmp_path / "case.py") in result.reason
    assert result.signature.startswith("heap misuse ")
    assert "librepro_aids" not in describe(result, full=True)


def test_an_access_far_from_every_block_names_none(locate):
    result = locate(
        LIBC + "blocks = libc.malloc(3200), libc.malloc(3200)\nc.memset(blocks[0] + 40_000, 0, 1)"
    )
    assert (result.located, result.line, result.evidence.processes[0].misuse.kind) == (True, 3, "stray")


@pytest.mark.parametrize("sizes", [(16, 8192), range(2048, 16_000, 2048)])
def test_a_block_that_has_grown_is_guarded(locate, sizes):
    grow = f"block = None\nfor size in {sizes}: block = libc.realloc(block, size)\n"
    assert locate(LIBC + grow + "c.memset(block, 0, size + 100)").line == 4


def test_a_job_that_calls_glibcs_own_free_is_not_blamed(locate):
    assert locate(LIBC + "c.CDLL('libc.so.6').free(c.c_void_p(libc.malloc(4096)))").outcome is Outcome.PASS


def test_a_background_threads_write_is_not_put_down_to_the_line_that_runs_meanwhile(locate, tmp_path):
    source = """
    #include <pthread.h>
    #include <unistd.h>
    static void *fill(void *block) { usleep(200000); for (volatile char *at = block;; at++) *at = 1; }
    void start(void *block) { pthread_t thread; pthread_create(&thread, 0, fill, block); }
    void innocent(void) { sleep(5); }
    """
    shared_library(tmp_path / "libours.so", source)
    result = locate(
        LIBC
        + f"ours = c.CDLL('{tmp_path}/libours.so')\n"
        + "ours.start(c.c_void_p(libc.malloc(4096)))\nours.innocent()"
    )
    assert (result.located, result.line, result.signature) == (True, None, "heap misuse in fill (libours.so)")


def test_a_limit_on_the_size_of_files_does_not_stop_the_aids(locate):
    assert locate(LIBC + "c.memset(libc.malloc(4096), 0, 4100)", resources={"fsize": 1 << 20}).located


def test_the_block_that_realloc_left_is_freed(locate):
    result = locate(LIBC + "old = libc.malloc(2000)\nlibc.realloc(old, 4000)\nc.memset(old, 0, 8)")
    assert (result.line, result.evidence.processes[0].misuse.kind) == (4, "use after free")


def test_a_small_numpy_array_is_guarded_too(locate):
    result = locate(
        """
        import numpy
        small = numpy.zeros(34)
        numpy.lib.stride_tricks.as_strided(small, (40,))[:] = 1
        """
    )
    assert (result.located, result.line, result.evidence.processes[0].misuse.size) == (True, 3, 272)


@pytest.mark.parametrize("version", [f"3.{minor}" for minor in range(7, 15)])
def test_the_allocating_line_is_read_in_every_python(locate, tmp_path, version):
    source = "def inner():\n    yield libc.malloc(4096)\ndef outer():\n    return next(inner())\n"
    result = locate(LIBC + source + "c.memset(outer(), 0, 5000)", find_python(version), "näme 名😀.py")
    assert result.evidence.processes[0].misuse.allocated == f"{tmp_path}/näme 名😀.py:3"
    assert result.line == 6


@pytest.mark.parametrize(
    "start",
    [
        "thread = threading.Thread(target=damage); thread.start(); thread.join()",
        "child = multiprocessing.get_context('fork').Process(target=damage); child.start(); child.join()\n"
        "assert child.exitcode == 0",
    ],
)
def test_damage_on_a_thread_or_in_a_child_gets_its_own_line(locate, start):
    damage = "import threading, multiprocessing\ndef damage():\n    c.memset(libc.malloc(4096), 0, 5000)\n"
    result = locate(LIBC + damage + start)
    assert (result.outcome, result.located, result.line) == (Outcome.SEGFAULT, True, 4)


def test_two_heap_bugs_differ_and_a_size_changes_nothing(locate):
    writes = [
        "c.memset(first, 65, 200_064)",
        "c.memset(first, 65, 200_640)",
        "libc.memfrob(c.c_void_p(first), 200_064)",
    ]
    first, larger, other = (locate(late_abort(write)).signature for write in writes)
    assert first == larger != other


def test_reading_a_little_too_far_is_no_damage(locate):
    assert locate(LIBC + "c.string_at(libc.malloc(4096), 4096 + 64)").outcome is Outcome.PASS


def test_a_write_into_the_padding_is_told_without_a_line(locate):
    result = locate(LIBC + "block = libc.malloc(4097)\nc.memset(block, 0, 4100)\nlibc.free(block)")
    assert (result.outcome, result.located) == (Outcome.PASS, False)
    assert any("wrote 2 bytes past a block of 4,097" in warning for warning in result.warnings)


def test_a_wild_pointer_is_not_called_heap_damage(locate):
    result = locate(LIBC + "libc.strlen(None)")
    assert (result.outcome, result.located, result.line) == (Outcome.SEGFAULT, False, 2)
    assert any("found no earlier cause" in warning for warning in result.warnings)


def test_a_million_blocks_leave_mappings_for_the_job_and_guards_for_other_lines(locate):
    result = locate(
        LIBC
        + "kept = [libc.malloc(1024) for _ in range(1_000_000)]\n"
        + "import mmap; own = [mmap.mmap(-1, 4096) for _ in range(20_000)]\n"
        + "c.memset(libc.malloc(4096), 0, 5000)"
    )
    assert (result.located, result.line) == (True, 4)
    assert any("too few guards" in warning for warning in result.warnings)


def test_the_allocator_keeps_its_contract(locate):
    result = locate(
        LIBC
        + """\
import random
random.seed(1)
libc.aligned_alloc.restype, libc.malloc_usable_size.argtypes = c.c_void_p, [c.c_void_p]
live = {}
for step in range(5000):
    size, how = random.choice([1, 1023, 1024, 4096, 70_001]), random.randrange(4)
    if how == 0 and live:
        old, (before, mark) = live.popitem()
        block, kept = libc.realloc(old, size), min(size, before)
        assert c.string_at(block, kept) == bytes([mark]) * kept
    elif how == 1:
        block = libc.calloc(1, size)
        assert c.string_at(block, size) == bytes(size)
    elif how == 2:
        alignment = 1 << random.randrange(4, 15)
        block = libc.aligned_alloc(alignment, size)
        assert block % alignment == 0
    else:
        block = libc.malloc(size)
    assert block % 16 == 0 and block not in live and libc.malloc_usable_size(block) >= size
    c.memset(block, step % 256, size)
    live[block] = size, step % 256
    if len(live) > 100:
        block = random.choice(list(live))
        size, mark = live.pop(block)
        assert c.string_at(block, size) == bytes([mark]) * size
        libc.free(block)
assert libc.calloc(c.c_size_t(1 << 40), c.c_size_t(1 << 40)) is None
"""
    )
    assert (result.outcome, result.warnings) == (Outcome.PASS, []), result.reason


def test_a_buffer_that_keeps_growing_is_not_copied_at_every_step(locate):
    source = "block, moves = None, 0\nfor size in range(2000, 12_000):\n"
    source += (
        "    old, block = block, libc.realloc(block, size)\n    moves += block != old\nassert moves < 100"
    )
    result = locate(LIBC + source)
    assert (result.outcome, result.other_run.outcome, result.warnings) == (Outcome.PASS, Outcome.PASS, [])


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no huge pages")
def test_a_large_block_asks_for_huge_pages(locate):
    output = locate(
        LIBC + "print(f'{libc.malloc(8 << 20) & -4096:x}', open('/proc/self/smaps').read())"
    ).output
    assert (
        re.search(rf"^{output.split()[0]}-(.*\n)+?VmFlags:(.*)", output, re.MULTILINE)[2].split().count("hg")
    )


def test_a_job_under_an_address_limit_still_runs(locate):
    result = locate(LIBC + "assert libc.malloc(1 << 30)", sys.executable, resources={"as": 2 << 30})
    assert (result.outcome, result.other_run.outcome) == (Outcome.PASS, Outcome.PASS)
