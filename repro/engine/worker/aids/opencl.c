/* An OpenCL layer that waits for each kernel and copy. The loader calls it in place of the driver. */
#include "aids.h"

/* Places in cl_icd_dispatch. */
enum { RETAIN = 10, RELEASE };
enum { KERNEL_INFO = 39, FINISH = 47, READ, WRITE, COPY, LAUNCH = 59, TASK, NEW_EVENT = 84, SET_EVENT, FILL = 102 };
enum { ENTRIES = 256, MOST_QUEUES = 64, LAYER_VERSION = 0x4240, FUNCTION_NAME = 0x1190, INVALID_VALUE = -30 };

/* Each of these takes at most nine pointers and whole numbers. */
#define PARAMETERS void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i
#define ARGUMENTS a, b, c, d, e, f, g, h, i
#define NEXT(place, result, ...) ((result(*)(__VA_ARGS__))next[place])

static void *next[ENTRIES], *ours[ENTRIES];
static int open_events; /* work may wait for one that the program sets later, so we must not wait for it */

/* Whether all earlier work is done, so that what goes wrong next is this call's doing. */
static int settle(void *queue) {
    static void *unfinished[MOST_QUEUES];
    if (open_events > 0) {
        NEXT(RETAIN, int, void *)(queue);
        for (void **each = unfinished; each < unfinished + MOST_QUEUES && *each != queue; each++)
            if (__sync_bool_compare_and_swap(each, NULL, queue)) return 0;
        return NEXT(RELEASE, int, void *)(queue), 0;
    }
    for (void **each = unfinished, *other; each < unfinished + MOST_QUEUES; each++)
        if (*each && (other = __sync_lock_test_and_set(each, NULL)))
            NEXT(FINISH, int, void *)(other), NEXT(RELEASE, int, void *)(other);
    return !NEXT(FINISH, int, void *)(queue);
}

static int enqueue(int place, const char *function, PARAMETERS) {
    char kernel[1024] = "", error[32];
    if (!settle(a)) return NEXT(place, int, PARAMETERS)(ARGUMENTS);
    if (place == LAUNCH || place == TASK)
        NEXT(KERNEL_INFO, int, void *, unsigned, size_t, char *, void *)(b, FUNCTION_NAME, sizeof kernel, kernel, NULL);
    struct call *call = repro_begin_call("OpenCL", function, kernel, NULL);
    int status = NEXT(place, int, PARAMETERS)(ARGUMENTS), finished = NEXT(FINISH, int, void *)(a);
    sprintf(error, "error %d", finished);
    repro_end_call(call, finished ? error : NULL);
    return status;
}

#define WAITING(place, name) static int on_##place(PARAMETERS) { return enqueue(place, name, ARGUMENTS); }
WAITING(READ, "clEnqueueReadBuffer")
WAITING(WRITE, "clEnqueueWriteBuffer")
WAITING(COPY, "clEnqueueCopyBuffer")
WAITING(FILL, "clEnqueueFillBuffer")
WAITING(LAUNCH, "clEnqueueNDRangeKernel")
WAITING(TASK, "clEnqueueTask")

static void *on_NEW_EVENT(void *context, int *status) {
    void *event = NEXT(NEW_EVENT, void *, void *, int *)(context, status);
    __sync_fetch_and_add(&open_events, event != NULL);
    return event;
}

static int on_SET_EVENT(void *event, int state) {
    int status = NEXT(SET_EVENT, int, void *, int)(event, state);
    __sync_fetch_and_sub(&open_events, !status);
    return status;
}

EXPORT int clGetLayerInfo(unsigned what, size_t size, unsigned *value, size_t *needed) {
    if (what != LAYER_VERSION || (value && size < sizeof *value)) return INVALID_VALUE;
    if (value) *value = 100;
    if (needed) *needed = sizeof *value;
    return 0;
}

/* A process may hold two loaders, such as a wheel's and the system's. We serve the first. */
EXPORT int clInitLayer(unsigned count, void **target, unsigned *filled, void ***layer) {
    if (next[FINISH] || count <= FILL) return INVALID_VALUE;
    *filled = count < ENTRIES ? count : ENTRIES, *layer = ours;
    memcpy(next, target, *filled * sizeof *next), memcpy(ours, next, sizeof ours);
#define HOOK(place) ours[place] = on_##place
    HOOK(READ), HOOK(WRITE), HOOK(COPY), HOOK(FILL), HOOK(LAUNCH), HOOK(TASK), HOOK(NEW_EVENT), HOOK(SET_EVENT);
    return 0;
}

/* A newer loader wants these two instead. */
EXPORT int clInitLayerWithProperties(unsigned count, void **target, unsigned *filled, void ***layer, void *none) {
    return clInitLayer(count, target, filled, layer);
}

EXPORT int clDeinitLayer(void) { return 0; }
