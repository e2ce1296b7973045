/* Dot products, for a few rows against a weight that is stored by output. Vectors run along k, so
 * the weight is read once, where it lies. Each output has one chain in every lane, and the lanes
 * are summed at the end: the same sums for any tile, but not those of tile.h. */
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

#include <string.h>

enum { DOT_COLUMNS = 4, DOT_ROWS = (TILE_REGISTERS - 1) / (DOT_COLUMNS + 1) };

typedef vector dot_sums[DOT_ROWS][DOT_COLUMNS];

MF_INLINE vector dot_load(const char *from, int lanes) {
    return lanes < LANES ? vector_load_first(from, vector_first(lanes)) : vector_load(from);
}

MF_INLINE void dot_step(int rows, dot_sums sums, const char *a, int64_t a_row,
                        const char *const b[DOT_COLUMNS], int64_t offset, int lanes) {
    vector left[DOT_ROWS];
    MF_UNROLL
    for (int r = 0; r < rows; r++) left[r] = dot_load(a + r * a_row + offset, lanes);
    MF_UNROLL
    for (int j = 0; j < DOT_COLUMNS; j++) {
        vector right = dot_load(b[j] + offset, lanes);
        MF_UNROLL
        for (int r = 0; r < rows; r++) sums[r][j] = vector_multiply_add(left[r], right, sums[r][j]);
    }
}

/* Meanwhile fetches the memory that lies `ahead` bytes on from each column. */
MF_INLINE void dot_tile(int rows, const char *a, int64_t a_row, const char *const b[DOT_COLUMNS],
                        int64_t ahead, char *c, int64_t c_row, int64_t columns, int64_t depth) {
    dot_sums sums;
    MF_UNROLL
    for (int r = 0; r < rows; r++) {
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) sums[r][j] = vector_splat(0);
    }
    int64_t whole = depth / LANES * VECTOR_BYTES;
    for (int64_t offset = 0; offset < whole; offset += VECTOR_BYTES) {
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) __builtin_prefetch(b[j] + offset + ahead, 0, 2);
        dot_step(rows, sums, a, a_row, b, offset, LANES);
    }
    if (depth % LANES) dot_step(rows, sums, a, a_row, b, whole, (int)(depth % LANES));
    MF_UNROLL
    for (int r = 0; r < rows; r++) {
        real totals[DOT_COLUMNS];
        real *to = (real *)(c + r * c_row);
        vector_sum_four(totals, sums[r]);
        if (columns >= DOT_COLUMNS) {
            memcpy(to, totals, sizeof totals);
            continue;
        }
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS - 1; j++)
            if (j < columns) to[j] = totals[j];
    }
}

static void dots(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                 int64_t columns, int64_t depth) {
    const mf_matrix left = *a;
    const mf_matrix right = *b;
    const mf_matrix out = *c;
    int64_t height = mf_divide_up(rows, mf_divide_up(rows, DOT_ROWS));
    int64_t ahead =
        mf_round_up(mf_divide_up(2048, depth * (int64_t)sizeof(real)), DOT_COLUMNS) * right.column;
    for (int64_t column = 0; column < columns; column += DOT_COLUMNS) {
        /* A last group that is short repeats its last column. */
        const char *group[DOT_COLUMNS];
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++)
            group[j] = right.data + mf_min(column + j, columns - 1) * right.column;
        for (int64_t row = 0; row < rows; row += height) {
            const char *from = left.data + row * left.row;
            char *to = out.data + row * out.row + column * (int64_t)sizeof(real);
            MF_UNROLL
            for (int r = 1; r <= DOT_ROWS; r++)
                if (r == mf_min(height, rows - row))
                    dot_tile(r, from, left.row, group, ahead, to, out.row, columns - column, depth);
        }
    }
}
