/* Transposes between a few long rows and as many interleaved columns, which follow each other with
 * no gap. With a constant count, compilers make these loops of whole vectors and shuffles. */
#pragma once

#include "kernels/exports.h"

enum { MOST_ZIPPED = 4 };

typedef real_bits loose_bits __attribute__((aligned(1), may_alias));

MF_INLINE void zip_rows(loose_bits *restrict zipped, loose_bits *restrict first,
                        loose_bits *restrict second, loose_bits *restrict third,
                        loose_bits *restrict fourth, int64_t length, int count, bool unzips) {
    loose_bits *const rows[MOST_ZIPPED] = {first, second, third, fourth};
    for (int64_t j = 0; j < length; j++) {
        MF_UNROLL
        for (int r = 0; r < count; r++) {
            if (unzips)
                rows[r][j] = zipped[j * count + r];
            else
                zipped[j * count + r] = rows[r][j];
        }
    }
}

/* Both matrices have `count` rows, from 2 to MOST_ZIPPED. Those of `apart` are contiguous. */
MF_INLINE void zip(const mf_matrix *zipped, const mf_matrix *apart, int64_t count, int64_t length,
                   bool unzips) {
    MF_UNROLL
    for (int known = 2; known <= MOST_ZIPPED; known++)
        if (known == count)
            zip_rows(mf_row_of(zipped, 0), mf_row_of(apart, 0), mf_row_of(apart, 1),
                     known > 2 ? mf_row_of(apart, 2) : NULL, known > 3 ? mf_row_of(apart, 3) : NULL,
                     length, known, unzips);
}

/* Whether the columns of a matrix with so many rows are that, and the other's rows are apart. */
MF_INLINE bool is_zipped(const mf_matrix *matrix, const mf_matrix *other, int64_t rows,
                         int64_t columns) {
    const int64_t size = sizeof(real);
    return VECTOR_BYTES > 16 && rows > 1 && rows <= MOST_ZIPPED && columns >= LANES &&
           matrix->row == size && matrix->column == rows * size && other->column == size &&
           mf_abs(other->row) >= columns * size;
}
