/* The line of the user's own Python code that this thread is in.
 *
 * torch allocates and launches without the GIL, and CPython has no call that gives a frame without it. But
 * only this thread changes its frames, so it can read them as they lie in memory.
 */
#include "aids.h"

#define WEAK __attribute__((weak, visibility("default")))
#define AT(type, object, offset) (*(type *)((char *)(object) + (offset)))
#define MOST_SITES 16384

WEAK extern char PyCode_Type, _Py_NegativeRefcount;
WEAK const char *Py_GetVersion(void);
WEAK int Py_IsInitialized(void);
WEAK void *PyGILState_GetThisThreadState(void);
WEAK int PyCode_Addr2Line(void *code, int offset);

static const struct layout {
    int frame, inner;             /* in a thread state; for 3.11 and 3.12, then in its C frame */
    int caller, code, position;   /* in a frame */
    int file, bytecode;           /* in a code object; until 3.10 a position is an index, not an address */
    int ascii, text;              /* where a string's characters start */
} LAYOUTS[] = {
    [7] = {24, -1, 24, 32, 104, 96, 0, 48, 72},   [8] = {24, -1, 24, 32, 104, 104, 0, 48, 72},
    [9] = {24, -1, 24, 32, 104, 104, 0, 48, 72},  [10] = {24, -1, 24, 32, 96, 104, 0, 48, 72},
    [11] = {56, 8, 48, 32, 56, 112, 184, 48, 72}, [12] = {56, 0, 8, 0, 56, 112, 192, 40, 56},
    [13] = {72, -1, 8, 0, 56, 112, 200, 40, 56},  [14] = {72, -1, 8, 0, 56, 112, 208, 40, 56},
}, *layout;

static struct site sites[MOST_SITES], nowhere, importing = {"an import"};
static int site_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take(void) { pthread_mutex_lock(&lock); }
static void give(void) { pthread_mutex_unlock(&lock); }

/* Debug and free-threaded builds lay their objects out in other ways. */
__attribute__((constructor)) static void start(void) {
    unsigned minor;
    if (Py_GetVersion && sscanf(Py_GetVersion(), "3.%u", &minor) == 1 && !&_Py_NegativeRefcount &&
        !strstr(Py_GetVersion(), "free-thread") && minor >= 7 && minor < sizeof LAYOUTS / sizeof *LAYOUTS)
        layout = &LAYOUTS[minor];
    pthread_atfork(take, give, give);
}

/* The end of a long name is the part that is kept. */
static char *spell(void *string, char *start, char *end) {
    unsigned state = AT(unsigned, string, 32), width = state >> 2 & 7;
    char *characters = (char *)string + (state & 0x40 ? layout->ascii : layout->text);
    for (long index = state & 0x20 ? AT(long, string, 16) : 0; index-- && end - start >= 10;) {
        char escape[11];
        unsigned point = 0;
        memcpy(&point, characters + index * width, width);
        if (point >= ' ' && point < 127 && point != '\\')
            *--end = point;
        else
            memcpy(end -= sprintf(escape, "\\U%08x", point), escape, 10);
    }
    return end;
}

static int line_of(void *frame, void *code) {
    if (layout->bytecode)
        return PyCode_Addr2Line(code, AT(char *, frame, layout->position) - (char *)code - layout->bytecode);
    return PyCode_Addr2Line(code, AT(int, frame, layout->position) * (layout == &LAYOUTS[10] ? 2 : 1));
}

static struct site *intern(const char *text) {
    unsigned hash = 0;
    for (const char *each = text; *each; each++) hash = (hash + *each) * 2654435761u;
    take();
    struct site *site;
    for (hash >>= 16; *(site = &sites[hash % MOST_SITES])->text && strcmp(site->text, text);) hash++;
    if (!*site->text && site_count < MOST_SITES / 2) site_count++, strcpy(site->text, text);
    give();
    return *site->text ? site : &nowhere;
}

static int is_own(const char *file) {
    if (strstr(file, "/repro/cases/")) return 1;
    return !(strstr(file, "-packages/") || strstr(file, "/lib/python3") || strstr(file, "/lib64/python3") ||
             strstr(file, "/repro/engine/") || (*file == '<' && strcmp(file, "<string>")));
}

struct site *here(void) {
    void *thread = layout && Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    void *frame = thread ? AT(void *, thread, layout->frame) : NULL;
    if (frame && layout->inner >= 0) frame = AT(void *, frame, layout->inner);
    for (; frame; frame = AT(void *, frame, layout->caller)) {
        void *code = (void *)(AT(uintptr_t, frame, layout->code) & ~(uintptr_t)3);
        /* The interpreter's own frames have no code, and that of a frame on its way out may be half freed. */
        if (!code || AT(void *, code, 8) != &PyCode_Type || !AT(long, code, 0)) continue;
        char text[sizeof sites->text], *end = text + sizeof text - 16;
        *end = 0;
        char *file = spell(AT(void *, code, layout->file), text, end);
        if (!strncmp(file, "<frozen importlib", 17)) return &importing;
        if (is_own(file)) return sprintf(end, ":%d", line_of(frame, code)), intern(file);
    }
    return &nowhere;
}

struct site *repro_here(void) { return here(); }
