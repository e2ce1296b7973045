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
    int64_t ahead,
        pace; /* where the prefetch starts, from each column, and how far it moves in a step */
    int64_t depth;
} dot_operands;

MF_INLINE vector dot_load(mf_dtype stored, const char *from, int count) {
    return count < DOT_STEP ? load_first_words(stored, from, count) : load_words(stored, from);
}

/* `offset` is in the bytes of b. */
MF_INLINE void dot_step(mf_dtype stored, int rows, dot_sums sums, const dot_operands *from,
                        int64_t offset, int count) {
    const char *a = from->a + offset * (VECTOR_BYTES / stored_bytes(stored));
    vector left[DOT_ROWS];
    MF_UNROLL
    for (int r = 0; r < rows; r++) left[r] = dot_load(MF_DTYPE_NONE, a + r * from->a_row, count);
    MF_UNROLL
    for (int j = 0; j < DOT_COLUMNS; j++) {
        vector right = dot_load(stored, from->b[j] + offset, count);
        MF_UNROLL
        for (int r = 0; r < rows; r++) sums[r][j] = add_products(left[r], right, sums[r][j]);
    }
}

MF_INLINE void sum_lanes(real totals[DOT_COLUMNS], const vector sums[DOT_COLUMNS]) {
    if (FLOAT_SUMS) {
        vector_sum_four(totals, sums);
        return;
    }
    MF_UNROLL
    for (int j = 0; j < DOT_COLUMNS; j++) {
        vector all = sums[j];
        MF_UNROLL
        for (int bytes = VECTOR_BYTES / 2; bytes >= (int)sizeof(real); bytes /= 2)
            all = add_sums(all, vector_swap(all, bytes));
        totals[j] = all[0];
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
    /* The short step goes first, so that no sum is live across its copies. Its mask must not be
     * made ahead, as it would hold a register. */
    const int64_t step = stored_bytes(stored);
    int64_t end = from->depth / DOT_STEP * step;
    if (from->depth % DOT_STEP)
        dot_step(stored, rows, sums, from, end,
                 (int)opaque_stride(from->depth % DOT_STEP) & (DOT_STEP - 1));
    /* Prefetches take the place of loads, so there is one for every few steps. */
    const int period = step >= MF_CACHE_LINE ? 1 : rows == 1 && 4 * step <= MF_CACHE_LINE ? 4 : 2;
    int64_t offset = 0;
    for (int64_t ahead = from->ahead; offset <= end - period * step; ahead += period * from->pace) {
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) __builtin_prefetch(from->b[j] + ahead, 0, 2);
        MF_UNROLL
        for (int i = 0; i < period; i++, offset = opaque_stride(offset + step))
            dot_step(stored, rows, sums, from, offset, DOT_STEP);
    }
    MF_NO_UNROLL
    for (; offset < end && period > 1; offset = opaque_stride(offset + step))
        dot_step(stored, rows, sums, from, offset, DOT_STEP);
    MF_UNROLL
    for (int r = 0; r < rows; r++) sum_lanes(totals[r], sums[r]);
}

/* The columns of a tile are `spread` apart. */
MF_INLINE void store_totals(const mf_matrix *c, int64_t row, int64_t column, int64_t spread,
                            int64_t columns, const real totals[DOT_COLUMNS]) {
    bool parts = ARITHMETIC == REALS && mf_is_complex(c->dtype);
    char *to = c->data + (row >> parts) * c->row + (row & parts) * (int64_t)sizeof(real);
    MF_UNROLL
    for (int j = 0; j < DOT_COLUMNS; j++, column += spread)
        if (column < columns) memcpy(to + column * c->column, &totals[j], sizeof(real));
}

/* A tile takes one column from each quarter of b. That makes four long streams, which the hardware
 * prefetches far better than neighbouring columns. */
MF_INLINE void dots_from(mf_dtype stored, mf_matrix a, mf_matrix b, mf_matrix c, int64_t rows,
                         int64_t columns, int64_t depth) {
    int64_t tile_count = mf_divide_up(rows, DOT_ROWS);
    int64_t height = mf_divide_up(rows, tile_count);
    int64_t spread = mf_divide_up(columns, DOT_COLUMNS);
    dot_operands from = {
        .a_row = a.row, .pace = mf_divide_up(stored_bytes(stored), tile_count), .depth = depth};
    /* One tile fetches just ahead of itself. Several share out the next column. */
    int64_t ahead = tile_count == 1 ? MF_STREAM_AHEAD : b.column;
    for (int64_t column = 0; column < spread; column++) {
        /* Past the end, the first column stands in. */
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++)
            from.b[j] =
                b.data + (column + j * spread < columns ? column + j * spread : column) * b.column;
        from.ahead = ahead;
        for (int64_t row = 0; row < rows;
             row += height, from.ahead += depth / DOT_STEP * from.pace) {
            from.a = a.data + row * a.row;
            MF_UNROLL
            for (int r = 1; r <= DOT_ROWS; r++) {
                if (r != mf_min(height, rows - row)) continue;
                real totals[DOT_ROWS][DOT_COLUMNS];
                dot_tile(stored, r, &from, totals);
                MF_UNROLL
                for (int i = 0; i < r; i++)
                    store_totals(&c, row + i, column, spread, columns, totals[i]);
            }
        }
    }
}

#define DOTS(stored)                                                                      \
    static void dots_##stored(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, \
                              int64_t rows, int64_t columns, int64_t depth) {             \
        dots_from(stored, *a, *b, *c, rows, columns, depth);                              \
    }
#define DOTS_ENTRY(stored) [stored] = dots_##stored,

DOTS(MF_DTYPE_NONE)
EACH_NARROW_TYPE(DOTS)

static void dots(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                 int64_t columns, int64_t depth) {
    static mf_dot_kernel *const by_type[MF_TYPE_COUNT] = {DOTS_ENTRY(MF_DTYPE_NONE)
                                                              EACH_NARROW_TYPE(DOTS_ENTRY)};
    by_type[by_type[b->dtype] ? b->dtype : MF_DTYPE_NONE](a, b, c, rows, columns, depth);
}
