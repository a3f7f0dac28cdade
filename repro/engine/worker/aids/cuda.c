/* Waits for each CUDA launch, and notes its kernel. The driver loads us, and CUPTI calls us back.
 *
 * The driver's core dump is no substitute: while it is on, a wild write is reported one launch too late.
 */
#include "aids.h"
#include <link.h>

#define DRIVER_CALLS 1
#define PER_THREAD_STREAM ((void *)2)

/* The start of CUpti_CallbackData. */
struct callback {
    int leaving;
    const char *function;
    char *arguments;
    int *status;
    const char *kernel;
};
/* A kernel in a graph. */
struct node {
    struct call *call;
    struct site *site;
    char kernel[];
};

static int (*cuStreamSynchronize)(void *stream), (*cuStreamIsCapturing)(void *stream, int *capturing);
static int (*cuLaunchHostFunc)(void *stream, void (*function)(void *), void *argument);
static int (*cuGetErrorName)(int status, const char **name), (*cuThreadExchangeStreamCaptureMode)(int *mode);

static int starts(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

/* Where a call's stream lies, if it is one that runs kernels. */
static void **stream_of(const struct callback *data) {
    if (starts(data->function, "cuLaunchKernelEx")) return (void **)(*(char **)data->arguments + 32);
    if (starts(data->function, "cuLaunchKernel") ||
        (starts(data->function, "cuLaunchCooperativeKernel") && !strstr(data->function, "MultiDevice")))
        return (void **)(data->arguments + 40);
    return starts(data->function, "cuGraphLaunch") ? (void **)(data->arguments + 8) : NULL;
}

/* The name of the error, if any. In its usual mode this call would spoil a capture on another stream. */
static const char *await(void *stream) {
    const char *name = "an unknown error";
    int mode = 2;
    cuThreadExchangeStreamCaptureMode(&mode);
    int status = cuStreamSynchronize(stream);
    cuThreadExchangeStreamCaptureMode(&mode);
    return status ? cuGetErrorName(status, &name), name : NULL;
}

static void node_starts(void *argument) {
    struct node *node = argument;
    node->call = repro_begin_call("CUDA", "a graph's node", node->kernel, node->site);
}

static void node_ends(void *node) { repro_end_call(((struct node *)node)->call, NULL); }

/* A captured kernel gets a call to us before and after it. After a fault the driver makes no more of them. */
static struct node *capture(void *stream, const char *kernel) {
    struct node *node = calloc(1, sizeof *node + strlen(kernel) + 1);
    if (!node) return NULL;
    node->site = here(), strcpy(node->kernel, kernel);
    cuLaunchHostFunc(stream, node_starts, node);
    return node;
}

static void on_call(void *unused, int domain, unsigned id, const struct callback *data) {
    static __thread struct call *call;
    static __thread struct node *node;
    void **place = stream_of(data);
    if (!place) return;
    void *stream = *place ?: strstr(data->function, "_ptsz") ? PER_THREAD_STREAM : NULL;
    const char *kernel = starts(data->function, "cuGraph") ? NULL : data->kernel;
    int capturing = 0;
    if (data->leaving) {
        if (node) cuLaunchHostFunc(stream, node_ends, node);
        if (call) repro_end_call(call, await(stream));
        call = NULL, node = NULL;
    } else if (cuStreamIsCapturing(stream, &capturing) || capturing) {
        node = capturing && kernel ? capture(stream, kernel) : NULL;
    } else if (!await(stream)) { /* or else earlier work is to blame */
        call = repro_begin_call("CUDA", data->function, kernel, NULL);
    }
}

static int find_cupti(struct dl_phdr_info *library, size_t size, void *path) {
    return strstr(library->dlpi_name, "/libcupti") && (*(const char **)path = library->dlpi_name);
}

/* torch has loaded a CUPTI that suits its CUDA. For other programs the harness names one. */
EXPORT int InitializeInjection(void) {
    const char *path = getenv("REPRO_CUPTI") ?: "libcupti.so";
    dl_iterate_phdr(find_cupti, &path);
    void *cupti = dlopen(path, RTLD_LAZY), *cuda = dlopen("libcuda.so.1", RTLD_LAZY), *subscriber;
    if (!cupti || !cuda) return 1;
#define FIND(name) (name = dlsym(cuda, #name))
    int (*subscribe)(void **, void *, void *) = dlsym(cupti, "cuptiSubscribe");
    int (*enable)(unsigned, void *, int) = dlsym(cupti, "cuptiEnableDomain");
    if (FIND(cuStreamSynchronize) && FIND(cuStreamIsCapturing) && FIND(cuLaunchHostFunc) && FIND(cuGetErrorName) &&
        FIND(cuThreadExchangeStreamCaptureMode) && subscribe && enable && !subscribe(&subscriber, on_call, NULL))
        enable(1, subscriber, DRIVER_CALLS);
    return 1;
}
