/* The rotary embedding. No multiply-add is fused, so every set gives the same bits. */
#pragma once

#include "kernels/rows.h"

/* One row of each operand. */
typedef struct rotary_view {
    char *to;
    const char *from, *cos, *sin;
} rotary_view;

/* `count` pairs whose elements are `half` bytes apart, and their angles `table_half`. */
MF_INLINE void turn_halves(rotary_view at, int64_t offset, int count, int64_t half,
                           int64_t table_half) {
    vector x = row_load(at.from + offset, count);
    vector y = row_load(at.from + half + offset, count);
    vector first = x * row_load(at.cos + offset, count) - y * row_load(at.sin + offset, count);
    vector second = y * row_load(at.cos + table_half + offset, count) +
                    x * row_load(at.sin + table_half + offset, count);
    row_store(at.to + offset, first, count);
    row_store(at.to + half + offset, second, count);
}

/* A table's values for `count` elements whose pairs are neighbours. */
MF_INLINE vector load_angles(const char *table, int64_t offset, int count, bool by_pair) {
    if (!by_pair) return row_load(table + offset, count);
    vector once = row_load(table + offset / 2, count / 2);
    real twice[LANES]; /* were this a vector, GCC would fill it lane by lane */
    MF_UNROLL
    for (int i = 0; i < LANES; i++) twice[i] = once[i / 2];
    return vector_load(twice);
}

MF_INLINE void turn_neighbours(rotary_view at, int64_t offset, int count, bool by_pair) {
    static const real signs[16] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
    vector x = row_load(at.from + offset, count);
    vector turned = vector_swap(x, sizeof(real)) * vector_load(signs);
    row_store(at.to + offset,
              x * load_angles(at.cos, offset, count, by_pair) +
                  turned * load_angles(at.sin, offset, count, by_pair),
              count);
}

MF_INLINE void turn_vector(const mf_rotary_work *work, rotary_view at, int64_t offset, int count) {
    int64_t half = work->columns / 2 * (int64_t)sizeof(real);
    if (work->interleaved)
        turn_neighbours(at, offset, count, work->by_pair);
    else
        turn_halves(at, offset, count, half, work->by_pair ? 0 : half);
}

MF_INLINE void turn_rows(mf_rotary_work work) {
    int64_t count = work.interleaved ? work.columns : work.columns / 2;
    int64_t whole = count / LANES * VECTOR_BYTES;
    for (int64_t r = 0; r < work.rows; r++) {
        rotary_view at = {work.to.data + r * work.to.row, work.from.data + r * work.from.row,
                          work.cos.data + r * work.cos.row, work.sin.data + r * work.sin.row};
        for (int64_t offset = 0; offset < whole; offset += VECTOR_BYTES)
            turn_vector(&work, at, offset, LANES);
        if (count % LANES) turn_vector(&work, at, whole, (int)count & (LANES - 1));
    }
}
