/* Makes Level Zero's queues synchronous, and notes what each runs.
 *
 * The loader takes this library for the driver. It is linked to the real one, where the loader finds every
 * table of functions that is not defined here.
 */
#include "aids.h"

/* Places in the tables of ze_ddi.h: of a queue, of a command list and of a kernel. */
enum { NEW_QUEUE = 0, EXECUTE = 2 };
enum { NEW_LIST = 0, NEW_IMMEDIATE, DESTROY, RESET = 4, COPY = 8, FILL, LAUNCH = 22, COOPERATIVE };
enum { WITH_PARAMETERS = 36, WITH_ARGUMENTS, VERSION_WITH_THESE = 0x1000e, GET_NAME = 11 };
enum { SYNCHRONOUS = 1, DEVICE_LOST = 0x70000001, MOST_LISTS = 4096 };

/* Most of these take at most eight pointers and whole numbers. */
#define PARAMETERS void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h
#define ARGUMENTS a, b, c, d, e, f, g, h
typedef int function(PARAMETERS);

struct queue_description { int type; void *extension; unsigned ordinal, index, flags, mode, priority; };
struct three { unsigned x, y, z; };
static struct list {
    void *handle;
    int immediate, kernels;
    struct site *site; /* of its last kernel, like the name */
    char kernel[1024];
} lists[MOST_LISTS];
static int list_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *queue_table[EXECUTE + 1], *list_table[WITH_ARGUMENTS + 1], *kernel_table[GET_NAME + 1];

static struct list *find(void *handle) {
    for (int index = 0; index < list_count; index++)
        if (lists[index].handle == handle) return &lists[index];
    return NULL;
}

static int remember(int status, void **handle, int immediate) {
    pthread_mutex_lock(&lock);
    struct list *list = status ? NULL : find(NULL) ?: list_count < MOST_LISTS ? &lists[list_count++] : NULL;
    if (list) list->handle = *handle, list->immediate = immediate, list->kernels = 0;
    pthread_mutex_unlock(&lock);
    return status;
}

static int create_synchronous(void *create, PARAMETERS) {
    struct queue_description copy;
    if (c) copy = *(struct queue_description *)c, copy.mode = SYNCHRONOUS, c = &copy;
    return ((function *)create)(ARGUMENTS);
}

static int on_NEW_QUEUE(PARAMETERS) { return create_synchronous(queue_table[NEW_QUEUE], ARGUMENTS); }
static int on_NEW_LIST(PARAMETERS) { return remember(((function *)list_table[NEW_LIST])(ARGUMENTS), d, 0); }
static int on_NEW_IMMEDIATE(PARAMETERS) {
    return remember(create_synchronous(list_table[NEW_IMMEDIATE], ARGUMENTS), d, 1);
}

static int forget(int place, void *handle) {
    struct list *list = find(handle);
    if (list) list->kernels = 0, list->handle = place == DESTROY ? NULL : handle;
    return ((int (*)(void *))list_table[place])(handle);
}

static int on_RESET(void *handle) { return forget(RESET, handle); }
static int on_DESTROY(void *handle) { return forget(DESTROY, handle); }

static int end(struct call *call, int status) {
    repro_end_call(call, status == DEVICE_LOST ? "ZE_RESULT_ERROR_DEVICE_LOST" : NULL);
    return status;
}

/* An immediate list runs its command at once. Any other only records it. */
static struct call *append(void *handle, const char *name, void *kernel) {
    struct list *list = handle ? find(handle) : NULL;
    if (list && kernel) {
        int (*get_name)(void *, size_t *, char *) = kernel_table[GET_NAME];
        size_t size = 0;
        get_name(kernel, &size, NULL);
        char *whole = calloc(size + 1, 1);
        if (whole) get_name(kernel, &size, whole);
        snprintf(list->kernel, sizeof list->kernel, "%s", whole ?: ""), free(whole);
        list->site = repro_here(), list->kernels++;
    }
    return list && list->immediate ? repro_begin_call("Level Zero", name, kernel ? list->kernel : "", NULL) : NULL;
}

#define APPENDING(place, name, kernel) \
    static int on_##place(PARAMETERS) { \
        struct call *call = append(a, "zeCommandListAppend" name, kernel); \
        return end(call, ((function *)list_table[place])(ARGUMENTS)); \
    }
APPENDING(COPY, "MemoryCopy", NULL)
APPENDING(FILL, "MemoryFill", NULL)
APPENDING(LAUNCH, "LaunchKernel", b)
APPENDING(COOPERATIVE, "LaunchCooperativeKernel", b)
APPENDING(WITH_PARAMETERS, "LaunchKernelWithParameters", b)

static int on_WITH_ARGUMENTS(void *list, void *kernel, struct three counts, struct three sizes, PARAMETERS) {
    struct call *call = append(list, "zeCommandListAppendLaunchKernelWithArguments", kernel);
    __typeof__(&on_WITH_ARGUMENTS) next = list_table[WITH_ARGUMENTS];
    return end(call, next(list, kernel, counts, sizes, ARGUMENTS));
}

/* Of several kernels that are run together, we cannot tell which one failed. */
static int on_EXECUTE(PARAMETERS) {
    struct list *list = (unsigned)(uintptr_t)b == 1 && c ? find(*(void **)c) : NULL;
    int alone = list && list->kernels == 1;
    struct call *call = repro_begin_call("Level Zero", "zeCommandQueueExecuteCommandLists",
                                         alone ? list->kernel : "", alone ? list->site : NULL);
    return end(call, ((function *)queue_table[EXECUTE])(ARGUMENTS));
}

static int from_driver(const char *getter, int version, void **table) {
    int (*get)(int, void **) = dlsym(RTLD_NEXT, getter);
    return get(version, table);
}

#define HOOK(kept, place) (table[place] ? kept[place] = table[place], table[place] = on_##place : NULL)

EXPORT int zeGetCommandQueueProcAddrTable(int version, void **table) {
    int status = from_driver(__func__, version, table);
    if (!status) HOOK(queue_table, NEW_QUEUE), HOOK(queue_table, EXECUTE);
    return status;
}

EXPORT int zeGetCommandListProcAddrTable(int version, void **table) {
    int status = from_driver(__func__, version, table);
    if (status) return status;
    HOOK(list_table, NEW_LIST), HOOK(list_table, NEW_IMMEDIATE), HOOK(list_table, DESTROY), HOOK(list_table, RESET);
    HOOK(list_table, COPY), HOOK(list_table, FILL), HOOK(list_table, LAUNCH), HOOK(list_table, COOPERATIVE);
    if (version >= VERSION_WITH_THESE) HOOK(list_table, WITH_PARAMETERS), HOOK(list_table, WITH_ARGUMENTS);
    return 0;
}

EXPORT int zeGetKernelProcAddrTable(int version, void **table) {
    int status = from_driver(__func__, version, table);
    if (!status) kernel_table[GET_NAME] = table[GET_NAME];
    return status;
}
