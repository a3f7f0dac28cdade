/* Guard pages around heap blocks, so that a wrong write faults as it is made.
 *
 * A block ends at the middle of a slot of its own. The slot's second half can be read and not written:
 * vector code often reads a little too far, and that damages nothing. All else in a slot, and all of it
 * once the block is freed, can be neither. The supervisor reads `heap` at a fault: see evidence/heap.py.
 */
#include "aids.h"
#include <link.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define LARGE 1024           /* smaller blocks are guarded only if they are torch's or NumPy's */
#define MOST_BLOCKS 50000
#define MOST_SLOTS (1 << 20)
#define QUARANTINE (16ul << 30) /* the addresses that stay closed after a free, for each size of slot */
#define MOST_MOVES 4         /* a block that keeps growing by a little would be copied at every step */
#define HUGE_PAGE (2ul << 20)
#define FRONT 64
#define FILLER 0xa5

enum { UNUSED, LIVE, FREED };
struct slot {
    char *start, *block;
    size_t span, size, state, moves;
    struct site *allocated, *freed;
    struct slot *later;
};
static struct {
    size_t count;
    struct slot slots[MOST_SLOTS]; /* in the order of their addresses */
} *heap;
static struct queue { struct slot *first, *last; size_t length; } closed[64];
static char *arena, *unused, *arena_end;
static size_t page;
static long spare;           /* how many more blocks may be guarded */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take(void) { pthread_mutex_lock(&lock); }
static void give(void) { pthread_mutex_unlock(&lock); }

/* The allocator that the case would have had: glibc's, or one that the user preloads. */
static struct {
    void *(*malloc)(size_t), *(*calloc)(size_t, size_t), *(*realloc)(void *, size_t), (*free)(void *);
    void *(*memalign)(size_t, size_t), *(*aligned_alloc)(size_t, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    size_t (*malloc_usable_size)(void *);
} usual;

static int has_usual(void) {
    static int looking; /* an older dlsym allocates, and does without if it cannot */
    if (!usual.malloc && !looking++) {
#define FIND(name) usual.name = dlsym(RTLD_NEXT, #name)
        FIND(free), FIND(calloc), FIND(realloc), FIND(memalign), FIND(aligned_alloc), FIND(posix_memalign);
        FIND(malloc_usable_size), FIND(malloc);
    }
    return usual.malloc != NULL;
}

static void *reserve(void *start, size_t size) {
    return mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | (start ? MAP_FIXED : 0), -1, 0);
}

static char mailbox[4096];

__attribute__((constructor)) static void start(void) {
    long mappings = 65530;
    FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
    if (file) (void)!fscanf(file, "%ld", &mappings), fclose(file);
    snprintf(mailbox, sizeof mailbox, "%s/notes", getenv(MAILBOX) ?: "/nonexistent");
    /* The supervisor finds the table by the name of the page before it. */
    char *named = mmap(NULL, getpagesize() + sizeof *heap, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int name = syscall(SYS_memfd_create, "repro-heap", 0);
    if (named == MAP_FAILED || mmap(named, 1, PROT_NONE, MAP_PRIVATE | MAP_FIXED, name, 0) == MAP_FAILED) return;
    close(name);
    heap = (void *)(named + getpagesize());
    struct rlimit addresses;
    getrlimit(RLIMIT_AS, &addresses);
    size_t size = addresses.rlim_cur == RLIM_INFINITY ? 4ul << 40 : addresses.rlim_cur / 8 & -HUGE_PAGE;
    char *reserved;
    while ((reserved = reserve(NULL, size)) == MAP_FAILED && size > HUGE_PAGE) size = size / 2 & -HUGE_PAGE;
    if (reserved == MAP_FAILED) return;
    pthread_atfork(take, give, give);
    page = getpagesize(), arena = unused = reserved, arena_end = reserved + size;
    /* A block takes three mappings, and the rest are the case's. */
    spare = mappings / 5 < MOST_BLOCKS ? mappings / 5 : MOST_BLOCKS;
}

static void note(const char *what, size_t size, long distance, const struct site *site) {
    char line[400];
    int length = sprintf(line, "%s\t%d\t%zu\t%ld\t%s\n", what, getpid(), size, distance, site->text);
    int file = open(mailbox, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0) (void)!write(file, line, length), close(file);
}

static char *middle(const struct slot *slot) { return slot->start + slot->span / 2; }
static char *first_page(const struct slot *slot) { return (char *)((uintptr_t)slot->block & -page); }
static char *front(const struct slot *slot) {
    return slot->block - first_page(slot) > FRONT ? slot->block - FRONT : first_page(slot);
}

/* Alignment leaves a few bytes around a block that no page can guard. A write there shows only later. */
static void check_padding(const struct slot *slot) {
    static int noted;
    char *end = slot->block + slot->size, *low = front(slot), *high = middle(slot);
    while (low < slot->block && *low == (char)FILLER) low++;
    while (high > end && high[-1] == (char)FILLER) high--;
    if ((high > end || low < slot->block) && !noted++)
        note("padding", slot->size, high > end ? high - 1 - end : low - slot->block, slot->allocated);
}

__attribute__((destructor)) static void finish(void) {
    take();
    for (size_t index = 0; arena && index < heap->count; index++)
        if (heap->slots[index].state == LIVE) check_padding(&heap->slots[index]);
    give();
}

static int is_line(const struct site *site) { return strchr(site->text, ':') != NULL; }

/* A line may hold no more guards than are left for all others, and imports a third of that. So a million
 * blocks from one place do not leave the rest of the program bare. */
static struct slot *claim(size_t span, struct site *site) {
    struct queue *queue = &closed[__builtin_ctzl(span)];
    struct slot *slot = NULL;
    char *start = span > HUGE_PAGE ? (char *)((uintptr_t)(unused + HUGE_PAGE - 1) & -HUGE_PAGE) : unused;
    int room = start + span <= arena_end && heap->count < MOST_SLOTS;
    if (site->blocks * (is_line(site) ? 1 : 3) >= spare) return NULL;
    if (queue->length > (!room ? 0 : QUARANTINE / span < MOST_BLOCKS ? QUARANTINE / span + 2 : MOST_BLOCKS)) {
        slot = queue->first;
        queue->first = slot->later, queue->length--;
    } else if (room) {
        slot = &heap->slots[heap->count];
        slot->start = start, slot->span = span, unused = start + span;
        __atomic_store_n(&heap->count, heap->count + 1, __ATOMIC_RELEASE);
    }
    if (slot) slot->state = UNUSED, slot->allocated = site, site->blocks++, spare--;
    return slot;
}

static void retire(struct slot *slot) {
    struct queue *queue = &closed[__builtin_ctzl(slot->span)];
    reserve(slot->start, slot->span);
    take();
    *(queue->length++ ? &queue->last->later : &queue->first) = slot;
    queue->last = slot, slot->allocated->blocks--, spare++;
    give();
}

/* NULL leaves the block to the usual allocator. A guarded one is full of zeros. */
static void *guarded(size_t size, size_t alignment, size_t moves) {
    static int noted;
    if (!arena || !size || size > 1ul << 40 || alignment > page || alignment & (alignment - 1)) return NULL;
    int error = errno;
    size_t span = 16 * page;
    while (span / 2 < size + 2 * page) span *= 2;
    struct site *site = here();
    take();
    struct slot *slot = claim(span, site);
    give();
    if (!slot) {
        if (is_line(site) && !noted++) note("unguarded", size, 0, site);
        return errno = error, NULL;
    }
    slot->size = size, slot->moves = moves;
    slot->block = (char *)((uintptr_t)(middle(slot) - size) & -(alignment < 16 ? 16 : alignment));
    size_t open = middle(slot) - first_page(slot);
    if (mprotect(first_page(slot), open, PROT_READ | PROT_WRITE) ||
        mprotect(middle(slot), span / 2 - page, PROT_READ))
        return retire(slot), errno = error, NULL;
    /* Every block is new memory, and faulting that in page by page is most of what the guards cost. */
    if (open >= HUGE_PAGE) madvise(first_page(slot), open, MADV_HUGEPAGE);
    memset(front(slot), FILLER, slot->block - front(slot));
    memset(slot->block + size, FILLER, middle(slot) - slot->block - size);
    __atomic_store_n(&slot->state, LIVE, __ATOMIC_RELEASE);
    return errno = error, slot->block;
}

/* The slot of a guarded block. One that is freed already faults here. */
static struct slot *slot_of(void *block) {
    if ((char *)block < arena || (char *)block >= arena_end) return NULL;
    struct slot *slot = heap->slots;
    for (size_t count = __atomic_load_n(&heap->count, __ATOMIC_ACQUIRE); count > 1; count -= count / 2)
        if (slot[count / 2].start <= (char *)block) slot += count / 2;
    if (slot->block != block) fputs("free(): invalid pointer\n", stderr), abort();
    if (slot->state != LIVE) (void)*(volatile char *)block;
    return slot;
}

EXPORT void free(void *block) {
    struct slot *slot = slot_of(block);
    if (!slot) {
        if (block && has_usual()) usual.free(block);
        return;
    }
    int error = errno;
    slot->freed = here();
    check_padding(slot);
    take();
    slot->state = FREED;
    give();
    retire(slot);
    errno = error;
}

/* Whether torch or NumPy asks. An older glibc cannot say so without a lock, and then alignment is the clue. */
static int is_array(void *caller, size_t alignment) {
#if __GLIBC_PREREQ(2, 35)
    static __thread __attribute__((tls_model("initial-exec"))) struct { void *caller; int answer; } last;
    struct dl_find_object object;
    if (caller != last.caller && arena) {
        const char *name = _dl_find_object(caller, &object) ? "" : object.dlfo_link_map->l_name;
        last.caller = caller, last.answer = strstr(name, "/libc10.so") || strstr(name, "/_multiarray_umath");
    }
    return last.answer;
#else
    return alignment > 16;
#endif
}

#define IF_WORTH_IT(size, alignment) \
    ((size) >= LARGE || is_array(__builtin_return_address(0), alignment) ? guarded(size, alignment, 0) : NULL)

EXPORT void *malloc(size_t size) { return IF_WORTH_IT(size, 16) ?: has_usual() ? usual.malloc(size) : NULL; }

EXPORT void *calloc(size_t count, size_t each) {
    size_t size;
    void *block = __builtin_mul_overflow(count, each, &size) ? NULL : IF_WORTH_IT(size, 16);
    return block ?: has_usual() ? usual.calloc(count, each) : NULL;
}

EXPORT void *realloc(void *block, size_t size) {
    struct slot *slot = slot_of(block);
    if (!block) return IF_WORTH_IT(size, 16) ?: has_usual() ? usual.realloc(block, size) : NULL;
    if (!has_usual()) return NULL;
    size_t before = slot ? slot->size : usual.malloc_usable_size(block);
    if (!slot && (size < LARGE || before >= LARGE)) return usual.realloc(block, size);
    if (size == before) return block;
    size_t moves = slot && size < before + before / 8 ? slot->moves + 1 : 0;
    void *moved = moves <= MOST_MOVES ? guarded(size, 16, moves) : NULL;
    if (size && !(moved = moved ?: usual.malloc(size))) return NULL;
    if (size) memcpy(moved, block, size < before ? size : before);
    free(block);
    return moved;
}

EXPORT int posix_memalign(void **result, size_t alignment, size_t size) {
    void *block = alignment < sizeof block ? NULL : IF_WORTH_IT(size, alignment);
    return block ? *result = block, 0 : has_usual() ? usual.posix_memalign(result, alignment, size) : ENOMEM;
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    return IF_WORTH_IT(size, alignment) ?: has_usual() ? usual.aligned_alloc(alignment, size) : NULL;
}

EXPORT void *memalign(size_t alignment, size_t size) {
    return IF_WORTH_IT(size, alignment) ?: has_usual() ? usual.memalign(alignment, size) : NULL;
}

EXPORT size_t malloc_usable_size(void *block) {
    struct slot *slot = slot_of(block);
    return slot ? slot->size : has_usual() ? usual.malloc_usable_size(block) : 0;
}
