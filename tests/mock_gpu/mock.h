/* What the parts of the mock share. */

#include <stddef.h>

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

/* One piece of work on a stream. It returns a status. */
typedef int (*Work)(void *payload);

/* Put work on a stream, with a copy of its payload. It runs when something waits for the stream. */
int mock_queue(void *stream, Work work, const void *payload, size_t size);

int mock_is_capturing(void);

extern int mock_is_full;

/* Whether these bytes lie within one allocation on the GPU. */
int mock_holds(const void *start, size_t size);

/* A routine that hosting.py has compiled for the host. */
typedef struct {
    void (*run)(const long *arguments);
    int parameter_count;
    const int *parameter_sizes;
    int most_threads;
    int has_barriers;
} Routine;

int mock_run_grid(const Routine *routine, int blocks, int threads, const long *arguments);
