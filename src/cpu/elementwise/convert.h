/* Copies a matrix to another of any type and layout. */
#pragma once

#include "kernels/set.h"

/* Whether copying the bits is a right conversion. */
static inline bool mf_same_bits(mf_dtype one, mf_dtype other) {
    return one == other || (mf_is_integer(one) && mf_is_integer(other) &&
                            mf_types[one].size == mf_types[other].size);
}

/* Copies the bits, and looks at neither the flags nor from's type. */
void mf_copy_bits(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from,
                  int64_t rows, int64_t columns);

/* The same for elements that are runs of any number of bytes. It looks at neither type. */
void mf_copy_runs(const mf_matrix *target, const mf_matrix *source, int64_t rows, int64_t columns,
                  int64_t bytes);

/* Rounds once, to nearest even, and honours the flags of both. Floats become integers by dropping
 * the fraction, integers wrap, and a complex number's real part stands for it. The two must not
 * overlap. */
void mf_convert(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from, int64_t rows,
                int64_t columns);

/* Applies MF_CONJUGATE and MF_NEGATE to contiguous rows, in place. */
void mf_flip(const mf_matrix *matrix, uint32_t flags, int64_t rows, int64_t columns);

/* Whether kernels can use a matrix where it lies, as contiguous rows of this type. */
MF_INLINE bool mf_is_ready(const mf_matrix *matrix, mf_dtype dtype, int64_t columns) {
    return mf_same_bits(matrix->dtype, dtype) && !matrix->flags &&
           (matrix->column == mf_types[dtype].size || columns <= 1);
}

/* The matrix if it is ready as room's type, or else its copy there. If `from` has one row for all,
 * so may room, and then only that is copied. */
MF_INLINE mf_matrix mf_read_into(const mf_kernel_set *set, mf_matrix room, const mf_matrix *from,
                                 int64_t rows, int64_t columns) {
    if (mf_is_ready(from, room.dtype, columns)) return *from;
    mf_convert(set, &room, from, room.row ? rows : 1, columns);
    return room;
}
