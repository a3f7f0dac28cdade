/* The library that `--locate` loads into a case. It is compiled where it runs, and needs only libc's headers. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define MAILBOX "REPRO_MAILBOX"

/* sites.c */
struct site {
    char text[248]; /* "file:line", with backslash escapes; empty outside Python code */
    long blocks;    /* the guarded blocks that were allocated here, and are not freed */
};
struct site *here(void);

/* calls.c */
struct call;
EXPORT struct call *repro_begin_call(const char *api, const char *function, const char *kernel,
                                     const struct site *recorded);
EXPORT void repro_end_call(struct call *call, const char *error);
EXPORT struct site *repro_here(void);
