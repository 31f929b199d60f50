/* c = a · b in float32, as a native step. Each task computes NR columns of c. */

#include <stdint.h>
#include <string.h>

enum { MR = 4, NR = 16 };

typedef float Row __attribute__((vector_size(NR * sizeof(float))));

/* One 64-bit word each, in the order of the step's arguments. Strides count elements. */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t m, n, k, a_row, a_column, b_row, b_column;
} Arguments;

static int64_t min(int64_t x, int64_t y) { return x < y ? x : y; }

int64_t gemm_step(const Arguments *p, int64_t task, void *scratch) {
    const int64_t first = task * NR, width = min(NR, p->n - first);

    /* A packed panel is read in order and in whole vectors, whatever the strides and the width of b. */
    Row *panel = scratch;
    for (int64_t k = 0; k < p->k; k++)
        for (int64_t j = 0; j < NR; j++)
            panel[k][j] = j < width ? p->b[k * p->b_row + (first + j) * p->b_column] : 0;

    for (int64_t top = 0; top < p->m; top += MR) {
        const int64_t height = min(MR, p->m - top);
        Row sums[MR] = {0};
        for (int64_t k = 0; k < p->k; k++)
            for (int64_t i = 0; i < MR; i++) /* past the edge, the last row is repeated and not stored */
                sums[i] += p->a[(top + min(i, height - 1)) * p->a_row + k * p->a_column] * panel[k];
        for (int64_t i = 0; i < height; i++)
            memcpy(p->c + (top + i) * p->n + first, &sums[i], width * sizeof(float));
    }
    return 0;
}
