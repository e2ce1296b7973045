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

/* Rounds once, to nearest even, and honours the flags of both. Floats become integers by dropping
 * the fraction, integers wrap, and a complex number's real part stands for it. The two must not
 * overlap. */
void mf_convert(const mf_kernel_set *set, const mf_matrix *to, const mf_matrix *from, int64_t rows,
                int64_t columns);

/* Applies MF_CONJUGATE and MF_NEGATE to contiguous rows, in place. */
void mf_flip(const mf_matrix *matrix, uint32_t flags, int64_t rows, int64_t columns);
