/* Runs a grid on the host, one block after another.
 *
 * Where a routine has barriers, each thread of a block is a coroutine that runs up to the next barrier. Every
 * other grid runs backwards, so a routine that depends on the order of its threads gives changing results.
 */

#include <stdio.h>
#include <ucontext.h>

#include "mock.h"

enum { MOST_THREADS = 1024, STACK_BYTES = 262144, ENDED = -1 };

static int thread, block, thread_count, block_count;

int mock_tid(void) { return thread; }
int mock_ctaid(void) { return block; }
int mock_ntid(void) { return thread_count; }
int mock_nctaid(void) { return block_count; }

/* The one function of NVIDIA's mathematical library that C's lacks. */
float fadd_rn(float a, float b) { return a + b; }

static ucontext_t scheduler, coroutines[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static int waits_at[MOST_THREADS];
static const Routine *running;
static const long *running_arguments;
static int is_backwards;

void mock_barrier(int number) {
    waits_at[thread] = number;
    swapcontext(&coroutines[thread], &scheduler);
}

static void run_thread(void) {
    running->run(running_arguments);
    waits_at[thread] = ENDED;
}

static int in_order(int turn, int count) { return is_backwards ? count - 1 - turn : turn; }

static int run_block_with_barriers(void) {
    for (int each = 0; each < thread_count; each++) {
        getcontext(&coroutines[each]);
        coroutines[each].uc_stack.ss_sp = stacks[each];
        coroutines[each].uc_stack.ss_size = STACK_BYTES;
        coroutines[each].uc_link = &scheduler;
        makecontext(&coroutines[each], run_thread, 0);
    }
    do {
        for (int turn = 0; turn < thread_count; turn++) {
            thread = in_order(turn, thread_count);
            swapcontext(&scheduler, &coroutines[thread]);
        }
        for (int each = 1; each < thread_count; each++) {
            if (waits_at[each] != waits_at[0]) {
                fprintf(stderr, "mock GPU: the threads of a block do not all reach one barrier\n");
                return LAUNCH_FAILED;
            }
        }
    } while (waits_at[0] != ENDED);
    return SUCCESS;
}

int mock_run_grid(const Routine *routine, int blocks, int threads, const long *arguments) {
    running = routine;
    running_arguments = arguments;
    block_count = blocks;
    thread_count = threads;
    is_backwards = !is_backwards;
    for (int block_turn = 0; block_turn < blocks; block_turn++) {
        block = in_order(block_turn, blocks);
        if (routine->has_barriers) {
            int status = run_block_with_barriers();
            if (status) return status;
            continue;
        }
        for (int turn = 0; turn < threads; turn++) {
            thread = in_order(turn, threads);
            routine->run(arguments);
        }
    }
    return SUCCESS;
}
