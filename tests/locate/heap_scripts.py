"""Scripts that misuse the heap through ctypes."""

# One line, so that a script's own lines start at 2.
LIBC = (
    "import ctypes as c, os, sys; libc = c.CDLL(None); "
    "libc.malloc.restype = libc.realloc.restype = libc.calloc.restype = c.c_void_p; "
    "libc.free.argtypes = [c.c_void_p]; libc.realloc.argtypes = [c.c_void_p, c.c_size_t]\n"
)


def late_abort(write="c.memset(first, 65, 200_064)"):
    """Line 3 overruns a block, and glibc notices at line 5."""
    return LIBC + (
        "libc.mallopt(-3, 1 << 24); first, second = libc.malloc(200_000), libc.malloc(200_000)\n"
        f"{write}\n"
        "print('all seems well')\n"
        "libc.free(second); libc.free(first)\n"
    )
