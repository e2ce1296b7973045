/* Dot products, for a few rows against a weight that is stored by output. Vectors run along k, so
 * the weight is read once, where it lies. Each output has one chain in every lane, and the lanes
 * are summed at the end: the same sums for any tile, but not those of tile.h. */
#pragma once

#include "kernels/arithmetic.h"

enum {
    DOT_COLUMNS = 4,
    DOT_ROWS = (FREE_REGISTERS - 1) / (DOT_COLUMNS + 1),
    DOT_STEP = LANES * WORD_ELEMENTS
};

typedef vector dot_sums[DOT_ROWS][DOT_COLUMNS];

/* A few columns of b, and rows of a. */
typedef struct dot_operands {
    const char *a;
    int64_t a_row;
    const char *b[DOT_COLUMNS];
    int64_t ahead; /* from each column to memory that is to be fetched meanwhile */
    int64_t depth;
} dot_operands;

MF_INLINE vector dot_load(mf_dtype stored, const char *row, int64_t step, int count) {
    const char *from = row + step * stored_bytes(stored);
    return count < DOT_STEP ? load_first_words(stored, from, count) : load_words(stored, from);
}

MF_INLINE void dot_step(mf_dtype stored, int rows, dot_sums sums, const dot_operands *from,
                        int64_t step, int count) {
    vector left[DOT_ROWS];
    MF_UNROLL
    for (int r = 0; r < rows; r++)
        left[r] = dot_load(MF_DTYPE_NONE, from->a + r * from->a_row, step, count);
    MF_UNROLL
    for (int j = 0; j < DOT_COLUMNS; j++) {
        vector right = dot_load(stored, from->b[j], step, count);
        MF_UNROLL
        for (int r = 0; r < rows; r++) sums[r][j] = add_products(left[r], right, sums[r][j]);
    }
}

MF_INLINE void sum_lanes(real totals[DOT_COLUMNS], const vector sums[DOT_COLUMNS]) {
    if (FLOAT_SUMS) {
        vector_sum_four(totals, sums);
        return;
    }
    for (int j = 0; j < DOT_COLUMNS; j++) {
        real_bits total = 0;
        for (int i = 0; i < LANES; i++) total += ((vector_bits)sums[j])[i];
        memcpy(&totals[j], &total, sizeof total);
    }
}

MF_INLINE void dot_tile(mf_dtype stored, int rows, const dot_operands *from,
                        real totals[][DOT_COLUMNS]) {
    dot_sums sums;
    MF_UNROLL
    for (int r = 0; r < rows; r++) {
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) sums[r][j] = vector_splat(0);
    }
    /* The short step goes first, so that no sum is live across its copies. */
    int64_t whole = from->depth / DOT_STEP;
    if (from->depth % DOT_STEP)
        dot_step(stored, rows, sums, from, whole, (int)(from->depth % DOT_STEP));
    for (int64_t step = 0; step < whole; step++) {
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++)
            __builtin_prefetch(from->b[j] + step * stored_bytes(stored) + from->ahead, 0, 2);
        dot_step(stored, rows, sums, from, step, DOT_STEP);
    }
    MF_UNROLL
    for (int r = 0; r < rows; r++) sum_lanes(totals[r], sums[r]);
}

MF_INLINE void store_totals(const mf_matrix *c, int64_t row, int64_t column, int64_t count,
                            const real totals[DOT_COLUMNS]) {
    bool parts = ARITHMETIC == REALS && mf_is_complex(c->dtype);
    char *to = c->data + (row >> parts) * c->row + column * c->column +
               (row & parts) * (int64_t)sizeof(real);
    if (count >= DOT_COLUMNS && c->column == sizeof(real)) {
        memcpy(to, totals, DOT_COLUMNS * sizeof(real));
        return;
    }
    for (int j = 0; j < mf_min(count, DOT_COLUMNS); j++)
        memcpy(to + j * c->column, &totals[j], sizeof(real));
}

MF_INLINE void dots_from(mf_dtype stored, mf_matrix a, mf_matrix b, mf_matrix c, int64_t rows,
                         int64_t columns, int64_t depth) {
    int64_t height = mf_divide_up(rows, mf_divide_up(rows, DOT_ROWS));
    int64_t bytes = mf_divide_up(depth, DOT_STEP) * stored_bytes(stored);
    dot_operands from = {.a_row = a.row,
                         .ahead = mf_round_up(mf_divide_up(2048, bytes), DOT_COLUMNS) * b.column,
                         .depth = depth};
    for (int64_t column = 0; column < columns; column += DOT_COLUMNS) {
        /* A last group that is short repeats its last column. */
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++)
            from.b[j] = b.data + mf_min(column + j, columns - 1) * b.column;
        for (int64_t row = 0; row < rows; row += height) {
            from.a = a.data + row * a.row;
            MF_UNROLL
            for (int r = 1; r <= DOT_ROWS; r++) {
                if (r != mf_min(height, rows - row)) continue;
                real totals[DOT_ROWS][DOT_COLUMNS];
                dot_tile(stored, r, &from, totals);
                MF_UNROLL
                for (int i = 0; i < r; i++)
                    store_totals(&c, row + i, column, columns - column, totals[i]);
            }
        }
    }
}

static void dots(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                 int64_t columns, int64_t depth) {
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(stored_types); i++) {
        if (stored_types[i] && stored_types[i] != b->dtype) continue;
        dots_from(stored_types[i], *a, *b, *c, rows, columns, depth);
        return;
    }
}
