/* Adds multiples of b's rows to a few rows of sums. A few steps of a panel are widened in
 * registers, and the sums pass them there, so b is read once, along its rows. The sums are those of
 * microkernel.h. */
#pragma once

#include "kernels/exponents.h"
#include "kernels/exports.h"

#if ARITHMETIC != REALS
#include "kernels/interleave.h"
#endif

enum {
    AXPY_STEPS = 4,
    AXPY_DEPTH = AXPY_STEPS * WORD_ELEMENTS,
    AXPY_COLUMNS = TILE_VECTORS * LANES,
};

/* Of one element of b. */
MF_INLINE int64_t element_bytes(mf_dtype stored) {
    return stored_bytes(stored) / LANES / WORD_ELEMENTS;
}

/* Some steps of all the columns. */
typedef struct axpy_work {
    const char *a, *b;
    char *c;
    vector *ends; /* each row's sums past its last whole vector: a masked store is slow to reload */
    int64_t a_row, b_row, c_row;
    int64_t rows;
    vector_bits least; /* of b so far, for mf_may_flush */
} axpy_work;

/* The words of `count` columns, from as many of `depth` rows as a word holds. */
MF_INLINE vector load_step(mf_dtype stored, const char *from, int64_t row, int64_t depth,
                           int count) {
#if ARITHMETIC != REALS
    (void)stored;
    return (vector)gather_words(from, row, depth, count);
#else
    (void)row, (void)depth;
    return count == LANES ? load_words(stored, from) : load_first_words(stored, from, count);
#endif
}

/* A part's share of a row may be too short for the hardware to follow. */
MF_INLINE void prefetch_next_steps(mf_dtype stored, const char *step, int64_t row) {
    MF_UNROLL
    for (int i = 0; i < WORD_ELEMENTS; i++) {
        MF_UNROLL
        for (int64_t line = 0; line < AXPY_COLUMNS * element_bytes(stored); line += MF_CACHE_LINE)
            prefetch_line(step + (AXPY_DEPTH + i) * row + line, true);
    }
}

/* The first two are constants once the function below is inlined. */
typedef struct axpy_size {
    int steps, vectors;
    int64_t depth; /* the rows of b that are left, if there is only one step */
    int count;     /* the columns in each vector */
    bool ragged;   /* they are too few to fill it */
} axpy_size;

/* As in a tile, lanes that are not in use must raise no flag. */
MF_INLINE vector axpy_pad(vector value, vector_mask mask) {
    return ARITHMETIC == REALS ? vector_pad_quietly(value, mask) : value;
}

MF_INLINE void axpy_strip(mf_dtype stored, axpy_size size, axpy_work *work, int64_t column) {
    bool whole = size.vectors == TILE_VECTORS;
    vector right[AXPY_STEPS][TILE_VECTORS];
    const char *b = work->b + column * element_bytes(stored);
    MF_UNROLL
    for (int s = 0; s < size.steps; s++, b = opaque(b + WORD_ELEMENTS * work->b_row)) {
        if (whole && size.steps > 1) prefetch_next_steps(stored, b, work->b_row);
        MF_UNROLL
        for (int64_t v = 0; v < size.vectors; v++) {
            right[s][v] = load_step(stored, b + v * LANES * element_bytes(stored), work->b_row,
                                    size.steps > 1 ? WORD_ELEMENTS : size.depth, size.count);
            work->least = least_with(work->least, right[s][v]);
            if (size.ragged && !VECTOR_QUIET_SUMS)
                right[s][v] = axpy_pad(right[s][v], vector_first(size.count));
        }
    }
    const char *a = work->a;
    char *c = size.ragged ? (char *)work->ends : work->c + column * (int64_t)sizeof(real);
    int64_t rows = work->rows;
    MF_NO_UNROLL
    do {
        vector sums[TILE_VECTORS];
        MF_UNROLL
        for (int64_t v = 0; v < size.vectors; v++) sums[v] = vector_load(c + v * VECTOR_BYTES);
        MF_UNROLL
        for (int s = 0; s < size.steps; s++) {
            vector left = splat_word(a + s * sizeof(real));
            MF_UNROLL
            for (int v = 0; v < size.vectors; v++)
                sums[v] = add_products(left, right[s][v], sums[v]);
        }
        MF_UNROLL
        for (int64_t v = 0; v < size.vectors; v++) vector_store(c + v * VECTOR_BYTES, sums[v]);
        a += work->a_row;
        c += size.ragged ? VECTOR_BYTES : work->c_row;
    } while (--rows);
}

/* Some steps of all the columns: in panels, and then a vector at a time. */
MF_INLINE void axpy_steps(mf_dtype stored, axpy_work *work, int steps, int64_t depth,
                          int64_t columns) {
    int64_t column = 0;
    for (; column <= columns - AXPY_COLUMNS; column += AXPY_COLUMNS)
        axpy_strip(stored, (axpy_size){steps, TILE_VECTORS, depth, LANES, false}, work, column);
    for (; column <= columns - LANES; column += LANES)
        axpy_strip(stored, (axpy_size){steps, 1, depth, LANES, false}, work, column);
    if (column < columns)
        axpy_strip(stored, (axpy_size){steps, 1, depth, (int)columns & (LANES - 1), true}, work,
                   column);
    work->a += steps * sizeof(real);
    work->b += (int64_t)steps * WORD_ELEMENTS * work->b_row;
}

MF_INLINE vector_bits axpy_from(mf_dtype stored, axpy_work work, int64_t columns, int64_t depth) {
    for (; depth >= AXPY_DEPTH; depth -= AXPY_DEPTH)
        axpy_steps(stored, &work, AXPY_STEPS, depth, columns);
    for (; depth > 0; depth -= WORD_ELEMENTS) axpy_steps(stored, &work, 1, depth, columns);
    return work.least;
}

static void axpy(const mf_matrix *a, const mf_matrix *b, const mf_matrix *c, int64_t rows,
                 int64_t columns, int64_t depth) {
    const int64_t whole = (columns & -LANES) * (int64_t)sizeof(real);
    const vector_mask mask = vector_first((int)((columns - 1) & (LANES - 1)) + 1);
    vector ends[MF_MAX_AXPY_ROWS + 1];
    for (int64_t r = 0; r < rows; r++) {
        if (whole) memset(c->data + r * c->row, 0, (size_t)whole);
        ends[r] = axpy_pad(vector_splat(0), mask);
    }
    axpy_work work = {a->data, b->data, c->data, ends,           a->row,
                      b->row,  c->row,  rows,    least_of_none()};
#if ARITHMETIC == BF16_PAIRS
    int b_exponent = exponent_of(axpy_from(MF_DTYPE_NONE, work, columns, depth));
    if (mf_may_flush(least_exponent(a->data, a->row, rows, 2 * depth), b_exponent)) {
        IN_SET(bf16_fma).axpy(a, b, c, rows, columns, depth);
        return;
    }
#else
    const bool widens = ARITHMETIC == REALS && MF_REAL_BITS == 32;
    if (widens && b->dtype == MF_BF16)
        axpy_from(MF_BF16, work, columns, depth);
    else if (widens && b->dtype == MF_F16)
        axpy_from(MF_F16, work, columns, depth);
    else
        axpy_from(MF_DTYPE_NONE, work, columns, depth);
#endif
    for (int64_t r = 0; columns % LANES && r < rows; r++)
        vector_store_first(c->data + r * c->row + whole, ends[r], mask);
}
