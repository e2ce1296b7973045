/* Adds multiples of b's rows to a few rows of sums. A few steps of a panel are widened in
 * registers, and the sums pass them there, so b is read once, along its rows. The sums are those of
 * microkernel.h. */
#pragma once

#include "kernels/exponents.h"
#include "kernels/exports.h"

#if BF16_WORDS
#include "kernels/interleave.h"
#endif

enum {
    AXPY_STEPS = 4,
    AXPY_DEPTH = AXPY_STEPS * WORD_ELEMENTS,
    AXPY_COLUMNS = TILE_VECTORS * LANES,
    HALF_BYTES = 2,
};

/* Some steps of all the columns. */
typedef struct axpy_work {
    const char *a, *b;
    char *c;
    int64_t a_row, b_row, c_row;
    int64_t rows;
    vector_bits least; /* of b so far, for mf_may_flush */
} axpy_work;

/* The words of `count` columns, from as many of `depth` rows as a word holds. */
MF_INLINE vector load_step(mf_dtype stored, const char *from, int64_t row, int64_t depth,
                           int count) {
#if BF16_WORDS
    (void)stored;
    return (vector)gather_words(from, row, depth, count);
#else
    (void)row, (void)depth;
    return count == LANES ? load_words(stored, from) : load_first_words(stored, from, count);
#endif
}

/* A part's share of a row may be too short for the hardware to follow. */
MF_INLINE void prefetch_next_steps(const char *step, int64_t row) {
    MF_UNROLL
    for (int i = 0; i < WORD_ELEMENTS; i++) {
        MF_UNROLL
        for (int line = 0; line < AXPY_COLUMNS * HALF_BYTES; line += MF_CACHE_LINE)
            prefetch_line(step + (AXPY_DEPTH + i) * row + line, true);
    }
}

MF_INLINE void axpy_panel(mf_dtype stored, axpy_work *work, int64_t column) {
    vector right[AXPY_STEPS][TILE_VECTORS];
    const char *b = work->b + column * HALF_BYTES;
    MF_UNROLL
    for (int s = 0; s < AXPY_STEPS; s++, b = opaque(b + WORD_ELEMENTS * work->b_row)) {
        prefetch_next_steps(b, work->b_row);
        MF_UNROLL
        for (int64_t v = 0; v < TILE_VECTORS; v++) {
            right[s][v] =
                load_step(stored, b + v * LANES * HALF_BYTES, work->b_row, WORD_ELEMENTS, LANES);
            work->least = least_with(work->least, right[s][v]);
        }
    }
    const char *a = work->a;
    char *c = work->c + column * (int64_t)sizeof(real);
    int64_t rows = work->rows;
    MF_NO_UNROLL
    do {
        vector sums[TILE_VECTORS];
        MF_UNROLL
        for (int64_t v = 0; v < TILE_VECTORS; v++) sums[v] = vector_load(c + v * VECTOR_BYTES);
        MF_UNROLL
        for (int s = 0; s < AXPY_STEPS; s++) {
            vector left = splat_word(a + s * sizeof(real));
            MF_UNROLL
            for (int v = 0; v < TILE_VECTORS; v++)
                sums[v] = add_products(left, right[s][v], sums[v]);
        }
        MF_UNROLL
        for (int64_t v = 0; v < TILE_VECTORS; v++) vector_store(c + v * VECTOR_BYTES, sums[v]);
        a += work->a_row;
        c += work->c_row;
    } while (--rows);
}

/* The columns past the `whole` ones that panels took, a step and a vector at a time. */
MF_INLINE void axpy_edge(mf_dtype stored, axpy_work *work, int64_t whole, int64_t columns,
                         int64_t depth) {
    for (int64_t k = 0; k < depth; k += WORD_ELEMENTS) {
        const char *a = work->a + k / WORD_ELEMENTS * (int64_t)sizeof(real);
        for (int64_t j = whole; j < columns; j += LANES) {
            int count = (int)mf_min(columns - j, LANES);
            vector_mask mask = vector_first(count);
            vector right = load_step(stored, work->b + k * work->b_row + j * HALF_BYTES,
                                     work->b_row, depth - k, count);
            work->least = least_with(work->least, right);
            for (int64_t r = 0; r < work->rows; r++) {
                char *c = work->c + r * work->c_row + j * (int64_t)sizeof(real);
                vector left = splat_word(a + r * work->a_row);
                vector_store_first(c, add_products(left, right, vector_load_first(c, mask)), mask);
            }
        }
    }
}

MF_INLINE vector_bits axpy_from(mf_dtype stored, axpy_work work, int64_t columns, int64_t depth) {
    for (; depth > 0; depth -= AXPY_DEPTH) {
        int64_t whole = depth < AXPY_DEPTH ? 0 : columns & -AXPY_COLUMNS;
        for (int64_t column = 0; column < whole; column += AXPY_COLUMNS)
            axpy_panel(stored, &work, column);
        if (whole < columns) axpy_edge(stored, &work, whole, columns, mf_min(depth, AXPY_DEPTH));
        work.a += AXPY_STEPS * sizeof(real);
        work.b += AXPY_DEPTH * work.b_row;
    }
    return work.least;
}

static void axpy(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                 int64_t columns, int64_t depth) {
    for (int64_t r = 0; r < rows; r++)
        memset(c->data + r * c->row, 0, (size_t)columns * sizeof(real));
    axpy_work work = {a->data, b->data, c->data, a->row, b->row, c->row, rows, least_of_none()};
#if ARITHMETIC == BF16_PAIRS
    int b_exponent = exponent_of(axpy_from(MF_BF16, work, columns, depth));
    if (mf_may_flush(least_exponent(a->data, a->row, rows, depth * HALF_BYTES), b_exponent))
        IN_SET(bf16_fma).axpy(a, b, c, rows, columns, depth);
#else
    if (BF16_WORDS || b->dtype == MF_BF16)
        axpy_from(MF_BF16, work, columns, depth);
    else
        axpy_from(MF_F16, work, columns, depth);
#endif
}
