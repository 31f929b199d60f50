/* A stand-in for the part of cuBLAS that the backend calls, as NVIDIA documents it. Matrices are column-major. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "mock.h"

enum {
    BLAS_NOT_INITIALIZED = 1,
    BLAS_ALLOC_FAILED = 3,
    BLAS_INVALID_VALUE = 7,
    BLAS_EXECUTION_FAILED = 13,
    BLAS_NOT_SUPPORTED = 15,
};
enum { FLOAT32 = 0, FLOAT16 = 2 };
enum { SUMS_IN_FLOAT32 = 68, SUMS_IN_FLOAT32_OF_TF32 = 77 };

typedef struct {
    void *stream;
} Handle;

int cublasCreate_v2(Handle **handle) {
    /* The real one allocates and waits, which a capture does not allow. */
    if (mock_is_capturing()) return BLAS_NOT_INITIALIZED;
    if (mock_is_full) return BLAS_ALLOC_FAILED;
    *handle = calloc(1, sizeof(Handle));
    return SUCCESS;
}

int cublasSetStream_v2(Handle *handle, void *stream) {
    handle->stream = stream;
    return SUCCESS;
}

int cublasSetWorkspace_v2(Handle *handle, void *workspace, size_t size) {
    return mock_holds(workspace, size) && (uintptr_t)workspace % 256 == 0 ? SUCCESS : BLAS_INVALID_VALUE;
}

int cublasSetMathMode(Handle *handle, int mode) { return SUCCESS; }

typedef struct {
    char *data;
    int type;
    int leading_dimension;
    long long stride;
    int is_transposed;
} Matrices;

typedef struct {
    Matrices a, b, c;
    int m, n, k, count;
    int uses_tf32;
} Product;

static char *place(Matrices matrices, int matrix, long row, long column) {
    long within = matrices.is_transposed ? column + row * matrices.leading_dimension
                                         : row + column * matrices.leading_dimension;
    return matrices.data + (matrix * matrices.stride + within) * (matrices.type == FLOAT16 ? 2 : 4);
}

static float rounded_to_tf32(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (isfinite(value)) bits = (bits + 0x1000) & ~0x1FFFu;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

static float factor(const Product *product, Matrices matrices, int matrix, int row, int column) {
    char *element = place(matrices, matrix, row, column);
    if (matrices.type == FLOAT16) return *(_Float16 *)element;
    return product->uses_tf32 ? rounded_to_tf32(*(float *)element) : *(float *)element;
}

static int multiply(void *payload) {
    const Product *product = payload;
    for (int matrix = 0; matrix < product->count; matrix++) {
        for (int column = 0; column < product->n; column++) {
            for (int row = 0; row < product->m; row++) {
                float sum = 0;
                for (int term = 0; term < product->k; term++) {
                    sum = fmaf(factor(product, product->a, matrix, row, term),
                               factor(product, product->b, matrix, term, column), sum);
                }
                char *result = place(product->c, matrix, row, column);
                if (product->c.type == FLOAT16) {
                    *(_Float16 *)result = sum;
                } else {
                    *(float *)result = sum;
                }
            }
        }
    }
    return SUCCESS;
}

static int is_valid(Matrices matrices, int count, int rows, int columns) {
    if (matrices.leading_dimension < (matrices.is_transposed ? columns : rows)) return 0;
    return mock_holds(matrices.data, place(matrices, count - 1, rows - 1, columns - 1) + 1 - matrices.data);
}

int cublasGemmStridedBatchedEx(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k,
                               const float *alpha, void *a, int a_type, int lda, long long a_stride,
                               void *b, int b_type, int ldb, long long b_stride, const float *beta,
                               void *c, int c_type, int ldc, long long c_stride, int count, int arithmetic,
                               int algorithm) {
    Product product = {
        .a = {a, a_type, lda, a_stride, transpose_a},
        .b = {b, b_type, ldb, b_stride, transpose_b},
        .c = {c, c_type, ldc, c_stride, 0},
        .m = m,
        .n = n,
        .k = k,
        .count = count,
        .uses_tf32 = arithmetic == SUMS_IN_FLOAT32_OF_TF32,
    };
    if (*alpha != 1 || *beta != 0) return BLAS_NOT_SUPPORTED;
    if (a_type != b_type || (a_type == FLOAT32 && c_type != FLOAT32)) return BLAS_NOT_SUPPORTED;
    if (arithmetic != SUMS_IN_FLOAT32 && !(product.uses_tf32 && a_type == FLOAT32)) return BLAS_NOT_SUPPORTED;
    if (!is_valid(product.a, count, m, k) || !is_valid(product.b, count, k, n) || !is_valid(product.c, count, m, n)) {
        return BLAS_INVALID_VALUE;
    }
    return mock_queue(handle->stream, multiply, &product, sizeof product) ? BLAS_EXECUTION_FAILED : SUCCESS;
}
