/* The operand of a kernel. Kernels never allocate, schedule or validate. Strides are in bytes, and
 * no kernel touches memory outside the elements that it is given. */
#pragma once

#include "core/types.h"

/* A strided matrix. */
typedef struct mf_matrix {
    char *data;
    int64_t row, column;
    mf_dtype dtype;
    uint32_t flags;
} mf_matrix;

static inline mf_matrix mf_matrix_at(mf_matrix matrix, int64_t row, int64_t column) {
    matrix.data += row * matrix.row + column * matrix.column;
    return matrix;
}

static inline void *mf_row_of(const mf_matrix *matrix, int64_t row) {
    return matrix->data + row * matrix->row;
}

static inline mf_matrix mf_transposed(mf_matrix matrix) {
    return (mf_matrix){matrix.data, matrix.column, matrix.row, matrix.dtype, matrix.flags};
}

/* Contiguous rows that start `row` bytes apart. */
static inline mf_matrix mf_dense_matrix(char *data, int64_t row, mf_dtype dtype) {
    return (mf_matrix){data, row, mf_types[dtype].size, dtype, 0};
}

/* to = from, in a way that each use describes. */
typedef void mf_copy_kernel(const mf_matrix *to, const mf_matrix *from, int64_t rows,
                            int64_t columns);
