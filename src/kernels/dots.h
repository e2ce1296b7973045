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
        for (int j = 0; j < DOT_COLUMNS; j++) __builtin_prefetch(from->b[j] + ahead, 0, 3);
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

/* Runs `count` tiles, each one column on from the last. `to` has the first one's places in c. */
MF_INLINE void dot_tiles(mf_dtype stored, int rows, dot_operands from, int64_t b_column,
                         const mf_matrix *c, int64_t row, char *const to[DOT_COLUMNS],
                         int64_t count) {
    bool parts = ARITHMETIC == REALS && mf_is_complex(c->dtype);
    int64_t offset = 0;
    do {
        real totals[DOT_ROWS][DOT_COLUMNS];
        dot_tile(stored, rows, &from, totals);
        MF_UNROLL
        for (int r = 0; r < rows; r++) {
            int64_t place = offset + ((row + r) >> parts) * c->row +
                            ((row + r) & parts) * (int64_t)sizeof(real);
            MF_UNROLL
            for (int j = 0; j < DOT_COLUMNS; j++)
                memcpy(to[j] + place, &totals[r][j], sizeof(real));
        }
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) from.b[j] += b_column;
        offset += c->column;
    } while (--count);
}

/* A tile takes one column from each quarter of b. That makes four long streams, which the hardware
 * prefetches far better than neighbouring columns. A last tile takes the columns left over, and
 * repeats one if it lacks any. */
MF_INLINE void dots_from(mf_dtype stored, mf_matrix a, mf_matrix b, mf_matrix c, int64_t rows,
                         int64_t columns, int64_t depth) {
    int64_t tile_count = mf_divide_up(rows, DOT_ROWS);
    int64_t height = tile_count == 1 ? rows : mf_divide_up(rows, tile_count);
    int64_t spread = columns / DOT_COLUMNS;
    dot_operands from = {.a_row = a.row, .pace = stored_bytes(stored), .depth = depth};
    if (tile_count > 1) from.pace = mf_divide_up(from.pace, tile_count);
    for (int64_t column = 0; column < columns;) {
        bool last = column >= spread;
        int64_t count = tile_count == 1 && !last ? spread : 1;
        char *to[DOT_COLUMNS];
        MF_UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) {
            int64_t own = last ? mf_min(column + j, columns - 1) : column + j * spread;
            from.b[j] = b.data + own * b.column;
            to[j] = c.data + own * c.column;
        }
        /* One tile fetches just ahead of itself. Several share out the next column. */
        from.ahead = tile_count == 1 ? STREAM_AHEAD : b.column;
        for (int64_t row = 0; row < rows;
             row += height, from.ahead += depth / DOT_STEP * from.pace) {
            from.a = a.data + row * a.row;
            MF_UNROLL
            for (int r = 1; r <= DOT_ROWS; r++)
                if (r == mf_min(height, rows - row))
                    dot_tiles(stored, r, from, b.column, &c, row, to, count);
        }
        column = last ? columns : column + count < spread ? column + count : DOT_COLUMNS * spread;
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
