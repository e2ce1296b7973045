/* Arm's product of 2 x 8 by 8 x 2 bytes, which does the work of two dot products. It takes the
 * words of byte quads, two steps at a time, and zips them in registers. So the panels and the codes
 * are those of the dot product, which still serves wherever rows are too few to repay the zips. */
#pragma once

#include "kernels/arithmetic.h"

/* With fewer rows, zipping a vector of b takes as many instructions as it saves. */
enum { FEWEST_MATRIX_ROWS = 4 };

_Static_assert(LANES == 4, "a vector is one matrix");

/* From two steps of four columns, to both steps of the first two columns and of the last two. */
MF_INLINE void zip_steps(vector_bits steps[2]) {
    vector_bits first = vector_zip(steps[0], steps[1], 4, 0);
    steps[1] = vector_zip(steps[0], steps[1], 4, 1);
    steps[0] = first;
}

/* From the sums of two rows to their two 2 x 2 matrices, or back. */
MF_INLINE void zip_sums(vector_bits *upper, vector_bits *lower) {
    vector_bits first = vector_zip(*upper, *lower, 8, 0);
    *lower = vector_zip(*upper, *lower, 8, 1);
    *upper = first;
}

/* Two steps of two rows. */
MF_INLINE vector_bits load_row_pair(const void *upper, const void *lower) {
    typedef uint64_t halves __attribute__((vector_size(VECTOR_BYTES)));
    typedef uint64_t loose_half __attribute__((aligned(1), may_alias));
    return (vector_bits)(halves){*(const loose_half *)upper, *(const loose_half *)lower};
}

/* Sums whose rows are zipped in pairs, all but an odd last one. */
typedef vector matrix_sums[MF_MAX_TILE_ROWS][MF_MAX_TILE_VECTORS];

MF_INLINE void zip_tile(int rows, matrix_sums sums) {
    MF_UNROLL
    for (int r = 0; r < rows - 1; r += 2) {
        MF_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++) {
            vector_bits upper = (vector_bits)sums[r][v];
            vector_bits lower = (vector_bits)sums[r + 1][v];
            zip_sums(&upper, &lower);
            sums[r][v] = (vector)upper;
            sums[r + 1][v] = (vector)lower;
        }
    }
}

/* Two steps of a whole panel. Each row of a has a pointer to its words. */
MF_INLINE void add_matrices(int rows, matrix_sums sums, const char *const a[], const char *b,
                            int64_t b_step) {
    vector_bits pairs[MF_MAX_TILE_ROWS / 2];
    MF_UNROLL
    for (int r = 0; r < rows - 1; r += 2) pairs[r / 2] = load_row_pair(a[r], a[r + 1]);
    MF_UNROLL
    for (int64_t v = 0; v < TILE_VECTORS; v++) {
        vector_bits right[2];
        MF_UNROLL
        for (int s = 0; s < 2; s++) {
            right[s] = (vector_bits)vector_load(b + s * b_step + v * VECTOR_BYTES);
            if (rows % 2)
                sums[rows - 1][v] = add_products(splat_word(a[rows - 1] + s * sizeof(real)),
                                                 (vector)right[s], sums[rows - 1][v]);
        }
        zip_steps(right);
        MF_UNROLL
        for (int r = 0; r < (rows & -2); r++)
            sums[r][v] =
                (vector)vector_dot_matrices(pairs[r / 2], right[r % 2], (vector_bits)sums[r][v]);
    }
}
