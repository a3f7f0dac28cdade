/* Simulated Intel GPUs: as much of the kernel's i915 driver as Intel's user-mode drivers need. It is preloaded.
 *
 * Each file in $REPRO_DEVICE_ROOT/dev/dri/by-path is a GPU, and holds its PCI id. A GPU obeys the commands that
 * copy memory or report that work is done. It runs no kernel. The address of each GPU that is given work
 * is added to $REPRO_DEVICE_ROOT/worked.
 *
 * CARD_FAULT strikes at submission CARD_FAULT_AT, counted from 1 in each process. At 0 it is there from the start.
 *   stuck     nothing completes any more
 *   reset     the same, and the kernel says that it has reset the GPU
 *   unmapped  the card's memory can no longer be reached
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <i915_drm.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BY_PATH "/dev/dri/by-path"
#define ARC_A770 0x56a0
#define MEMORY (16ull << 30)
#define ADDRESS_BITS ((1ull << 48) - 1)

static struct gpu { ino_t file; unsigned id; char address[16], *memory; uint64_t used; } gpus[64];
static struct object { char *bytes; uint64_t size, offset; } objects[1 << 16];
static unsigned gpu_count, object_count, last_id, submissions;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static const char *in_root(const char *path) {
    static __thread char whole[4096];
    snprintf(whole, sizeof whole, "%s%s", getenv("REPRO_DEVICE_ROOT"), path);
    return whole;
}

static int has_struck(const char *fault) {
    return !strcmp(getenv("CARD_FAULT") ?: "", fault) && submissions >= atoi(getenv("CARD_FAULT_AT") ?: "1");
}

DIR *opendir(const char *path) {
    DIR *(*usual)(const char *) = dlsym(RTLD_NEXT, "opendir");
    return usual(strcmp(path, BY_PATH) ? path : in_root(path));
}

/* Debian's builds call this in place of `open`. */
int __open_2(const char *path, int flags) {
    struct gpu *gpu = &gpus[gpu_count];
    struct stat status;
    if (sscanf(path, BY_PATH "/pci-%12s", gpu->address) != 1) return open(path, flags);
    FILE *description = fopen(in_root(path), "r");
    int file = memfd_create("/dev/dri/renderD", MFD_CLOEXEC);
    if (fscanf(description, "%x", &gpu->id) != 1 || ftruncate(file, MEMORY) || fstat(file, &status)) abort();
    fclose(description);
    gpu->memory = mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (has_struck("unmapped") && ftruncate(file, 0)) abort();
    gpu->file = status.st_ino, gpu_count++;
    return file;
}

static char *at(const struct drm_i915_gem_execbuffer2 *work, const uint32_t *words) {
    const struct drm_i915_gem_exec_object2 *bound = (void *)work->buffers_ptr;
    for (unsigned index = 0; index < work->buffer_count; index++) {
        uint64_t inside = ((uint64_t)words[1] << 32 | words[0]) - bound[index].offset & ADDRESS_BITS;
        if (inside < objects[bound[index].handle].size) return objects[bound[index].handle].bytes + inside;
    }
    abort();
}

/* The encodings are in the command reference of Intel's programmer's manuals. */
static void obey(const struct drm_i915_gem_execbuffer2 *work, const uint32_t *word) {
    enum { END = 0x0a, STORE = 0x20, FLUSH = 0x26, JUMP = 0x31, BLOCK_COPY = 0x141, PIPE_CONTROL = 0x7a00 };
    while (*word >> 23 != END) {
        int alone = *word >> 23 < 0x10 || *word >> 27 == 0x0d, length = alone ? 1 : (*word & 0xff) + 2;
        if (*word >> 23 == JUMP) {
            obey(work, (uint32_t *)at(work, word + 1));
            if (!(*word & 1 << 22)) return;
        }
        if (*word >> 23 == STORE || (*word >> 23 == FLUSH && (*word >> 14 & 3) == 1))
            memcpy(at(work, (uint32_t[]){word[1] & ~3, word[2]}), word + 3, 4 * (length - 3));
        if (*word >> 16 == PIPE_CONTROL && (word[1] >> 14 & 3) == 1) memcpy(at(work, word + 2), word + 4, 8);
        for (unsigned row = 0; *word >> 22 == BLOCK_COPY && row < word[3] >> 16; row++)
            memcpy(at(work, word + 4) + row * ((word[1] & 0x3ffff) + 1),
                   at(work, word + 9) + row * ((word[8] & 0x3ffff) + 1), word[3] & 0xffff);
        word += length;
    }
}

static void submit(struct gpu *gpu, int file, const struct drm_i915_gem_execbuffer2 *work) {
    const struct drm_i915_gem_exec_object2 *bound = (void *)work->buffers_ptr;
    FILE *worked = fopen(in_root("/worked"), "a");
    fprintf(worked, "%s\n", gpu->address), fclose(worked);
    submissions++;
    if (has_struck("stuck") || has_struck("reset")) return;
    obey(work, (uint32_t *)(objects[bound[work->buffer_count - 1].handle].bytes + work->batch_start_offset));
    if (has_struck("unmapped") && ftruncate(file, 0)) abort();
}

static unsigned new_object(struct gpu *gpu, uint64_t size, uint64_t user_memory) {
    char *bytes = user_memory ? (char *)user_memory : gpu->memory + gpu->used;
    objects[++object_count] = (struct object){bytes, size, gpu->used};
    gpu->used += user_memory ? 0 : size + 0xffff & ~0xffffull;
    return object_count;
}

static void answer(const struct gpu *gpu, struct drm_i915_query_item *item) {
    int card = gpu->id == ARC_A770, size;
    union {
        struct drm_i915_query_topology_info topology;
        struct drm_i915_query_engine_info engines;
        struct drm_i915_query_memory_regions regions;
        char bytes[1024];
    } *said = calloc(1, sizeof *said);
    if (item->query_id == DRM_I915_QUERY_TOPOLOGY_INFO) {
        said->topology.max_slices = 1, said->topology.max_subslices = card ? 32 : 6;
        said->topology.max_eus_per_subslice = 16, said->topology.eu_stride = 2;
        said->topology.subslice_offset = 1, said->topology.subslice_stride = 4, said->topology.eu_offset = 5;
        memset(said->topology.data, 0xff, 128), size = sizeof said->topology + 128;
    } else if (item->query_id == DRM_I915_QUERY_ENGINE_INFO) {
        int classes[] = {I915_ENGINE_CLASS_RENDER, I915_ENGINE_CLASS_COPY, I915_ENGINE_CLASS_COMPUTE};
        said->engines.num_engines = 2 + card;
        for (int index = 0; index < 3; index++) said->engines.engines[index].engine.engine_class = classes[index];
        size = sizeof said->engines + said->engines.num_engines * sizeof *said->engines.engines;
    } else if (item->query_id == DRM_I915_QUERY_MEMORY_REGIONS) {
        said->regions.num_regions = 1 + card;
        said->regions.regions[1].region.memory_class = I915_MEMORY_CLASS_DEVICE;
        said->regions.regions[0].probed_size = said->regions.regions[1].probed_size = MEMORY;
        size = sizeof said->regions + said->regions.num_regions * sizeof *said->regions.regions;
    } else {
        size = -EINVAL;
    }
    if (size > 0 && item->length) memcpy((void *)item->data_ptr, said, size);
    item->length = size, free(said);
}

#define ON(name, type, action) case DRM_IOCTL_##name: { struct drm_##type *it = argument; action; } break;

int ioctl(int file, unsigned long request, void *argument) {
    struct stat status;
    struct gpu *gpu = gpus;
    while (gpu < gpus + gpu_count && (fstat(file, &status) || status.st_ino != gpu->file)) gpu++;
    if (gpu == gpus + gpu_count) return syscall(SYS_ioctl, file, request, argument);
    int parameters[256] = {[I915_PARAM_CHIPSET_ID] = gpu->id, [I915_PARAM_REVISION] = 8,
                           [I915_PARAM_HAS_EXEC_SOFTPIN] = 1, [I915_PARAM_CS_TIMESTAMP_FREQUENCY] = 19200000};
    pthread_mutex_lock(&lock);
    switch (request) {
        ON(VERSION, version, strcpy(it->name, "i915"))
        ON(I915_GETPARAM, i915_getparam, *it->value = parameters[it->param & 0xff])
        ON(I915_QUERY, i915_query, answer(gpu, (void *)it->items_ptr))
        ON(I915_GEM_CONTEXT_GETPARAM, i915_gem_context_param,
           it->value = it->param == I915_CONTEXT_PARAM_GTT_SIZE ? ADDRESS_BITS + 1 : 1)
        ON(I915_GEM_CONTEXT_CREATE_EXT, i915_gem_context_create_ext, it->ctx_id = ++last_id)
        ON(I915_GEM_VM_CREATE, i915_gem_vm_control, it->vm_id = ++last_id)
        ON(I915_GEM_USERPTR, i915_gem_userptr, it->handle = new_object(gpu, it->user_size, it->user_ptr))
        ON(I915_GEM_CREATE, i915_gem_create, it->handle = new_object(gpu, it->size, 0))
        ON(I915_GEM_CREATE_EXT, i915_gem_create_ext, it->handle = new_object(gpu, it->size, 0))
        ON(I915_GEM_MMAP_OFFSET, i915_gem_mmap_offset, it->offset = objects[it->handle].offset)
        ON(I915_GEM_EXECBUFFER2, i915_gem_execbuffer2, submit(gpu, file, it))
        ON(I915_GET_RESET_STATS, i915_reset_stats, it->batch_active = has_struck("reset"))
    }
    pthread_mutex_unlock(&lock);
    return 0;
}
