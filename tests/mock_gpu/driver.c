/* A stand-in for NVIDIA's driver, with one GPU whose memory is the host's.
 *
 * It is strict where a real one is: calls need a current context, launches keep to their bounds, captures
 * follow the rules, and a child of fork cannot use what its parent initialised. Queued work runs only when
 * something waits for it, so a missing wait gives a wrong result.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "mock.h"

/* Tests read and set these. */
int mock_initialised_by;      /* A process id, or 0. */
int mock_graphs_made;
int mock_graphs_launched;
int mock_captures_to_spoil;   /* As if another thread waited for the whole GPU during each. */
int mock_driver_version = 13000;
int mock_is_full;             /* As if the driver and cuBLAS found no memory for themselves. */
int mock_skips_work;          /* For timing the Python around it. */

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void unlock(int *unused) { pthread_mutex_unlock(&lock); }

/* Most functions begin with this. It holds the lock until they return. */
#define NEEDS_CONTEXT                                                            \
    if (!context_depth) return INVALID_CONTEXT;                                  \
    __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock)

/* The device and its context */

static __thread int context_depth;
static int primary_context;

int mock_context_depth(void) { return context_depth; }

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible) return NO_DEVICE;
    if (mock_initialised_by && mock_initialised_by != getpid()) return NOT_INITIALIZED;
    mock_initialised_by = getpid();
    return SUCCESS;
}

int cuDriverGetVersion(int *version) {
    *version = mock_driver_version;
    return SUCCESS;
}

int cuGetErrorString(int status, const char **text) {
    *text = status == NO_DEVICE ? "no CUDA-capable device is detected" : "the mock refuses";
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return mock_initialised_by ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "Mock GPU");
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
    *value = attribute == CAPABILITY_MAJOR ? 8 : 0;
    return attribute == CAPABILITY_MAJOR || attribute == CAPABILITY_MINOR ? SUCCESS : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &primary_context;
    return SUCCESS;
}

static int is_forked_child;

static void note_fork(void) { is_forked_child = mock_initialised_by != 0; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

int cuCtxPushCurrent_v2(void *context) {
    if (is_forked_child) return NOT_INITIALIZED;
    if (context != &primary_context) return INVALID_CONTEXT;
    context_depth++;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(void **context) {
    NEEDS_CONTEXT;
    context_depth--;
    *context = &primary_context;
    return SUCCESS;
}

/* The one stream, and graphs */

typedef struct Item {
    struct Item *next;
    Work work;
    long payload[];
} Item;

typedef struct {
    Item *first;
    Item *last;
} List;

static List stream;
static List *capture;
static int capture_is_spoilt;

static int run_list(void *payload) {
    for (Item *item = ((List *)payload)->first; item && !mock_skips_work; item = item->next) {
        int status = item->work(item->payload);
        if (status) return status;
    }
    return SUCCESS;
}

static void empty_list(List *list) {
    while (list->first) {
        Item *next = list->first->next;
        free(list->first);
        list->first = next;
    }
}

static int wait_for_stream(void) {
    if (capture) {
        capture_is_spoilt = 1;
        return CAPTURE_UNSUPPORTED;
    }
    int status = run_list(&stream);
    empty_list(&stream);
    return status;
}

int mock_is_capturing(void) { return capture != NULL; }

int mock_queue(void *given_stream, Work work, const void *payload, size_t size) {
    NEEDS_CONTEXT;
    if (given_stream != &stream) return INVALID_VALUE;
    if (capture && capture_is_spoilt) return CAPTURE_INVALIDATED;
    Item *item = calloc(1, sizeof(Item) + size);
    item->work = work;
    memcpy(item->payload, payload, size);
    List *list = capture ? capture : &stream;
    if (list->first) {
        list->last->next = item;
    } else {
        list->first = item;
    }
    list->last = item;
    if (capture && mock_captures_to_spoil > 0) {
        mock_captures_to_spoil--;
        capture_is_spoilt = 1;
    }
    return SUCCESS;
}

int cuStreamCreate(void **created, unsigned flags) {
    NEEDS_CONTEXT;
    *created = &stream;
    return SUCCESS;
}

int cuStreamSynchronize(void *given_stream) {
    NEEDS_CONTEXT;
    return given_stream == &stream ? wait_for_stream() : SUCCESS;
}

int cuCtxSynchronize(void) {
    NEEDS_CONTEXT;
    return wait_for_stream();
}

int cuStreamBeginCapture_v2(void *given_stream, int mode) {
    NEEDS_CONTEXT;
    if (capture || given_stream != &stream) return INVALID_VALUE;
    capture = calloc(1, sizeof(List));
    capture_is_spoilt = 0;
    return SUCCESS;
}

int cuGraphDestroy(List *graph) {
    empty_list(graph);
    free(graph);
    return SUCCESS;
}

int cuStreamEndCapture(void *given_stream, List **graph) {
    NEEDS_CONTEXT;
    if (!capture) return INVALID_VALUE;
    if (capture_is_spoilt) cuGraphDestroy(capture);
    *graph = capture_is_spoilt ? NULL : capture;
    capture = NULL;
    return capture_is_spoilt ? CAPTURE_INVALIDATED : SUCCESS;
}

int cuGraphInstantiateWithFlags(List **executable, List *graph, uint64_t flags) {
    NEEDS_CONTEXT;
    if (mock_is_full) return OUT_OF_MEMORY;
    *executable = malloc(sizeof(List));
    **executable = *graph;
    graph->first = NULL;
    mock_graphs_made++;
    return SUCCESS;
}

int cuGraphLaunch(List *executable, void *given_stream) {
    mock_graphs_launched++;
    return mock_queue(given_stream, run_list, executable, sizeof(List));
}

int cuGraphExecDestroy(List *executable) { return cuGraphDestroy(executable); }

/* Events */

static int note_time(void *payload) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    **(double **)payload = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return SUCCESS;
}

int cuEventCreate(double **event, unsigned flags) {
    NEEDS_CONTEXT;
    *event = calloc(1, sizeof(double));
    return SUCCESS;
}

int cuEventRecord(double *event, void *given_stream) {
    NEEDS_CONTEXT;
    int status = wait_for_stream();
    return status ? status : note_time(&event);
}

int cuEventSynchronize(double *event) { return cuCtxSynchronize(); }

int cuEventElapsedTime(float *milliseconds, double *start, double *end) {
    *milliseconds = *end - *start;
    return SUCCESS;
}

int cuEventDestroy_v2(double *event) {
    free(event);
    return SUCCESS;
}

/* Memory */

typedef struct Block {
    struct Block *next;
    char *start;
    size_t size;
} Block;

static const size_t CAPACITY = (size_t)4 << 30;
static const size_t LARGEST_POISONED = (size_t)16 << 20;
static Block *blocks;
static size_t allocated;

int mock_holds(const void *start, size_t size) {
    for (Block *block = blocks; block; block = block->next) {
        if ((char *)start >= block->start && (char *)start + size <= block->start + block->size) return 1;
    }
    return 0;
}

int cuMemAlloc_v2(void **address, size_t size) {
    NEEDS_CONTEXT;
    if (size > CAPACITY - allocated || posix_memalign(address, 256, size)) return OUT_OF_MEMORY;
    /* As floats these bytes are NaN, which shows when something that was never written is read. */
    if (size <= LARGEST_POISONED) memset(*address, 0xFF, size);
    Block *block = malloc(sizeof(Block));
    *block = (Block){.next = blocks, .start = *address, .size = size};
    blocks = block;
    allocated += size;
    return SUCCESS;
}

int cuMemFree_v2(void *address) {
    NEEDS_CONTEXT;
    for (Block **link = &blocks; *link; link = &(*link)->next) {
        Block *block = *link;
        if (block->start == address) {
            int status = wait_for_stream();
            *link = block->next;
            allocated -= block->size;
            free(block->start);
            free(block);
            return status;
        }
    }
    return INVALID_VALUE;
}

int cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    NEEDS_CONTEXT;
    *address = memset(malloc(size), 0xFF, size);
    return SUCCESS;
}

int cuPointerGetAttribute(int *ordinal, int attribute, void *address) {
    NEEDS_CONTEXT;
    *ordinal = 0;
    return mock_holds(address, 1) ? SUCCESS : INVALID_VALUE;
}

typedef struct {
    void *target;
    const void *source;
    size_t size;
} Copy;

static int run_copy(void *payload) {
    Copy *copy = payload;
    memmove(copy->target, copy->source, copy->size);
    return SUCCESS;
}

int cuMemcpyAsync(void *target, const void *source, size_t size, void *given_stream) {
    NEEDS_CONTEXT;
    if (!mock_holds(target, size) && !mock_holds(source, size)) return INVALID_VALUE;
    Copy copy = {.target = target, .source = source, .size = size};
    return mock_queue(given_stream, run_copy, &copy, sizeof copy);
}

/* Routines. An image is the size of a shared library, and then the library. */

int cuModuleLoadData(void **module, const char *image) {
    NEEDS_CONTEXT;
    int64_t size;
    memcpy(&size, image, sizeof size);
    /* The file stays open, since the loader would take another of the same name for this one. */
    int file = memfd_create("routine", MFD_CLOEXEC);
    if (write(file, image + sizeof size, size) != size) return INVALID_IMAGE;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    *module = dlopen(path, RTLD_NOW);
    if (!*module) fprintf(stderr, "mock GPU: %s\n", dlerror());
    return *module ? SUCCESS : INVALID_IMAGE;
}

int cuModuleGetFunction(Routine **routine, void *module, const char *name) {
    NEEDS_CONTEXT;
    *routine = dlsym(module, "mock_routine");
    return *routine && dlsym(module, name) ? SUCCESS : INVALID_VALUE;
}

enum { MOST_PARAMETER_BYTES = 4096 };

typedef struct {
    const Routine *routine;
    int blocks;
    int threads;
    long arguments[MOST_PARAMETER_BYTES / sizeof(long)];
} Launch;

static int run_launch(void *payload) {
    Launch *launch = payload;
    return mock_run_grid(launch->routine, launch->blocks, launch->threads, launch->arguments);
}

int cuLaunchKernel(const Routine *routine, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                   void *given_stream, void **parameters, void **extra) {
    int has_one_axis = blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1;
    if (!has_one_axis || blocks < 1 || blocks > INT32_MAX) return INVALID_VALUE;
    if (threads < 1 || threads > routine->most_threads) return INVALID_VALUE;
    if (routine->parameter_count * sizeof(long) > MOST_PARAMETER_BYTES) return INVALID_VALUE;
    Launch launch = {.routine = routine, .blocks = blocks, .threads = threads};
    for (int number = 0; number < routine->parameter_count; number++) {
        memcpy(&launch.arguments[number], parameters[number], routine->parameter_sizes[number]);
    }
    size_t size = offsetof(Launch, arguments) + routine->parameter_count * sizeof(long);
    return mock_queue(given_stream, run_launch, &launch, size);
}
