/* Finds the least exponent among bf16 elements that are not zero, for mf_may_flush. */
#pragma once

#include "kernels/arithmetic.h"

/* Each half of a lane has the least magnitude so far, doubled and less 1. So zeros wrap to the top,
 * where the search starts. */
MF_INLINE vector_bits least_of_none(void) { return ~(vector_bits){0}; }

MF_INLINE vector_bits least_with(vector_bits least, vector words) {
#if ARITHMETIC == BF16_PAIRS
    typedef uint16_t pairs __attribute__((vector_size(VECTOR_BYTES)));
    return vector_min_halves(least, (vector_bits)((pairs)words + (pairs)words - 1));
#else
    (void)words;
    return least;
#endif
}

#if ARITHMETIC == BF16_PAIRS

MF_INLINE int exponent_of(vector_bits least) {
    MF_UNROLL
    for (int bytes = VECTOR_BYTES / 2; bytes >= (int)sizeof(real); bytes /= 2)
        least = vector_min_halves(least, (vector_bits)vector_swap((vector)least, bytes));
    return (int)(mf_min(least[0] >> 16, least[0] & 0xffff) + 1) >> 8;
}

static int least_exponent(const char *data, int64_t row, int64_t rows, int64_t bytes) {
    /* Zen 5 takes two cycles for a minimum, so one chain would halve the speed. */
    vector_bits even = least_of_none();
    vector_bits odd = least_of_none();
    if (row == bytes && rows) {
        bytes *= rows;
        rows = 1;
    }
    for (int64_t r = 0; r < rows; r++) {
        const char *next = data + r * row;
        int64_t left = bytes;
        for (; left >= 2 * (int64_t)VECTOR_BYTES;
             left -= 2 * (int64_t)VECTOR_BYTES, next += 2 * (int64_t)VECTOR_BYTES) {
            even = least_with(even, vector_load(next));
            odd = least_with(odd, vector_load(next + VECTOR_BYTES));
        }
        for (; left > 0; left -= VECTOR_BYTES, next += VECTOR_BYTES)
            even = least_with(
                even, vector_load_bytes(next, (int)mf_min(left, VECTOR_BYTES), VECTOR_BYTES));
    }
    return exponent_of(vector_min_halves(even, odd));
}

#endif
