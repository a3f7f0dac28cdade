/* The GPU work that is under way, in a file that outlives the process: see supervisor/mailbox.py. */
#include "aids.h"
#include <sys/syscall.h>
#include <time.h>

#define MOST_CALLS 64

struct call {
    int state; /* 0 is free, 1 being written and 2 under way */
    int tid;
    double since;
    char api[16], function[64], error[64], recorded[248], kernel[3688];
};

static struct call *table;
static pid_t owner;

static struct call *open_table(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (__atomic_load_n(&owner, __ATOMIC_ACQUIRE) == getpid()) return table;
    pthread_mutex_lock(&lock);
    if (owner != getpid()) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%d.calls", getenv(MAILBOX) ?: "/nonexistent", getpid());
        int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        size_t size = MOST_CALLS * sizeof *table;
        table = MAP_FAILED;
        if (!posix_fallocate(file, 0, size)) table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
        __atomic_store_n(&owner, getpid(), __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
    return table;
}

#define COPY(field, text) snprintf(call->field, sizeof call->field, "%s", (text) ?: "")

/* `recorded` is where a kernel was put into a graph or a command list. */
struct call *repro_begin_call(const char *api, const char *function, const char *kernel,
                              const struct site *recorded) {
    struct call *first = open_table();
    for (struct call *call = first; first != MAP_FAILED && call < first + MOST_CALLS; call++) {
        if (!__sync_bool_compare_and_swap(&call->state, 0, 1)) continue;
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        call->tid = syscall(SYS_gettid), call->since = now.tv_sec + now.tv_nsec / 1e9;
        COPY(api, api), COPY(function, function), COPY(kernel, kernel);
        COPY(recorded, recorded ? recorded->text : "");
        __atomic_store_n(&call->state, 2, __ATOMIC_RELEASE);
        return call;
    }
    return NULL;
}

/* With an error the process ends at once, so that its backtraces are those of the guilty call. */
void repro_end_call(struct call *call, const char *error) {
    if (call && error) COPY(error, error), abort();
    if (call) __atomic_store_n(&call->state, 0, __ATOMIC_RELEASE);
}
