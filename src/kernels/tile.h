/* The register tile: each step of k broadcasts one element from each row of a, against a few
 * vectors from one row of b. Every output is one chain in rising k, whatever the tile's size. */
#pragma once

#include "kernels/arithmetic.h"

/* A tile needs a register for each sum, for each vector of b, and for one word of a. Only reals
 * have tiles wider than the fastest, which small matrices use. */
#define TILE_ROOM(vectors) \
    (ARITHMETIC != REALS && (vectors) > TILE_VECTORS ? 0 : (FREE_REGISTERS - 1) / (vectors)-1)
#define TALLEST_TILE(vectors) \
    (TILE_ROOM(vectors) < MF_MAX_TILE_ROWS ? TILE_ROOM(vectors) : MF_MAX_TILE_ROWS)

/* The sizes are constants once the functions below are inlined, and the sums are registers. */
typedef struct tile_size {
    int rows, vectors;
    vector_mask last; /* the lanes in use in each row's last vector */
} tile_size;

typedef vector tile_sums[MF_MAX_TILE_ROWS][MF_MAX_TILE_VECTORS];

MF_INLINE vector tile_load(tile_size size, const char *row, int index) {
    const char *from = row + (int64_t)index * VECTOR_BYTES;
    return index == size.vectors - 1 ? vector_load_first(from, size.last) : vector_load(from);
}

MF_INLINE void tile_steps(tile_size size, tile_sums sums, const mf_tile *tile,
                          const char **a_cursor, const char **b_cursor, int64_t steps,
                          bool partial) {
    const int64_t a_row = tile->a_row;
    const int64_t a_step = tile->a_step;
    const int64_t b_step = tile->b_step;
    const char *a = *a_cursor;
    const char *b = *b_cursor;
    do {
        vector right[MF_MAX_TILE_VECTORS];
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++)
            right[v] = partial ? tile_load(size, b, v) : vector_load(b + (int64_t)v * VECTOR_BYTES);
        MF_UNROLL
        for (int r = 0; r < size.rows; r++) {
            vector left = splat_word(a + r * a_row);
            MF_UNROLL
            for (int v = 0; v < size.vectors; v++)
                sums[r][v] = add_products(left, right[v], sums[r][v]);
        }
        a = opaque(a + a_step);
        b += b_step;
    } while (--steps);
    *a_cursor = a;
    *b_cursor = b;
}

MF_INLINE void prefetch_round(mf_prefetch *prefetch) {
    int64_t lines = mf_min(prefetch->lines_per_round, prefetch->lines_left);
    uintptr_t next = prefetch->next;
    uintptr_t run_end = prefetch->run_end;
    prefetch->lines_left -= lines;
    do {
        __builtin_prefetch((const void *)next, 0, 2); // NOLINT(performance-no-int-to-ptr)
        next += MF_CACHE_LINE;
        if (next >= run_end) {
            run_end += (uintptr_t)prefetch->run_stride;
            next = run_end - (uintptr_t)prefetch->run_bytes;
        }
    } while (--lines);
    prefetch->next = next;
    prefetch->run_end = run_end;
}

/* sums = factor * addend + sums; the factor is 1 if it is NULL. */
MF_INLINE void tile_add(tile_size size, tile_sums sums, const char *addend, int64_t row,
                        const vector *factor) {
    MF_UNROLL
    for (int r = 0; r < size.rows; r++, addend = opaque(addend + row)) {
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++)
            sums[r][v] = factor
                             ? vector_multiply_add(*factor, tile_load(size, addend, v), sums[r][v])
                             : add_sums(tile_load(size, addend, v), sums[r][v]);
    }
}

MF_INLINE void tile_begin(tile_size size, tile_sums sums, const char *start, int64_t row) {
    MF_UNROLL
    for (int r = 0; r < size.rows; r++) {
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++)
            sums[r][v] = start ? tile_load(size, start + r * row, v) : vector_splat(0);
    }
}

MF_INLINE void tile_finish(tile_size size, tile_sums sums, const mf_tile_extras *extras,
                           int64_t index) {
    if (extras->total)
        tile_add(size, sums, extras->total + index * size.vectors * VECTOR_BYTES, extras->total_row,
                 NULL);
    if (!FLOAT_SUMS) return;
    if (extras->scaled) {
        MF_UNROLL
        for (int r = 0; r < size.rows; r++) {
            MF_UNROLL
            for (int v = 0; v < size.vectors; v++) sums[r][v] *= (real)extras->scale;
        }
    }
    for (int i = 0; i < extras->addend_count; i++) {
        const mf_tile_addend *addend = &extras->addends[i];
        vector factor = vector_splat((real)addend->factor);
        tile_add(size, sums, addend->data + index * addend->next, addend->row, &factor);
    }
    if (extras->relu) {
        MF_UNROLL
        for (int r = 0; r < size.rows; r++) {
            MF_UNROLL
            for (int v = 0; v < size.vectors; v++)
                sums[r][v] = vector_max(vector_splat(0), sums[r][v]);
        }
    }
}

MF_INLINE void tile_store(tile_size size, tile_sums sums, char *c, int64_t row, bool partial) {
    int whole = size.vectors - partial;
    vector lasts[MF_MAX_TILE_ROWS];
    char *to = c;
    MF_UNROLL
    for (int r = 0; r < size.rows; r++) {
        MF_UNROLL
        for (int v = 0; v < whole; v++) vector_store(to + (int64_t)v * VECTOR_BYTES, sums[r][v]);
        lasts[r] = sums[r][size.vectors - 1];
        if (whole) to = (char *)opaque(to + row);
    }
    if (partial)
        vector_store_firsts(c + (int64_t)whole * VECTOR_BYTES, opaque_stride(row), lasts, size.rows,
                            size.last);
}

/* Tiles with nothing but sums. Small batches spend their time here, so it is kept bare. */
MF_INLINE void tile_plain(tile_size size, const mf_tile *tile, const char *a, const char *b,
                          char *c, bool partial) {
    for (int64_t left = tile->count;;) {
        tile_sums sums;
        const char *a_cursor = a;
        const char *b_cursor = b;
        tile_begin(size, sums, NULL, 0);
        tile_steps(size, sums, tile, &a_cursor, &b_cursor, tile->depth, partial);
        tile_store(size, sums, c, tile->c_row, partial);
        if (--left == 0) return;
        a += tile->a_next;
        b += tile->b_next;
        c += tile->c_next;
    }
}

MF_INLINE void tile_full(tile_size size, const mf_tile *tile, const char *a, const char *b, char *c,
                         mf_tile_extras *extras, bool partial) {
    for (int64_t index = 0; index < tile->count; index++) {
        tile_sums sums;
        const char *a_cursor = a + index * tile->a_next;
        const char *b_cursor = b + index * tile->b_next;
        if (extras->start)
            tile_begin(size, sums, extras->start + index * size.vectors * VECTOR_BYTES,
                       extras->start_row);
        else
            tile_begin(size, sums, NULL, 0);
        for (int64_t left = tile->depth; left > 0;) {
            int64_t steps = left;
            if (extras->next_a.lines_left | extras->next_b.lines_left) {
                if (extras->next_a.lines_left) prefetch_round(&extras->next_a);
                if (extras->next_b.lines_left) prefetch_round(&extras->next_b);
                steps = mf_min(left, MF_PREFETCH_PERIOD);
            }
            left -= steps;
            if (partial)
                tile_steps(size, sums, tile, &a_cursor, &b_cursor, steps, true);
            else
                tile_steps(size, sums, tile, &a_cursor, &b_cursor, steps, false);
        }
        tile_finish(size, sums, extras, index);
        tile_store(size, sums, c + index * tile->c_next, tile->c_row, true);
    }
}

MF_INLINE void tile_body(int rows, int vectors, const mf_tile *tile, const char *a, const char *b,
                         char *c, mf_tile_extras *extras, bool plain) {
    if (rows > TALLEST_TILE(vectors)) return;
    tile_size size = {rows, vectors,
                      vector_first((int)((unsigned)tile->last_bytes / sizeof(real)))};
    bool partial = tile->last_bytes < VECTOR_BYTES;
    if (!plain)
        tile_full(size, tile, a, b, c, extras, partial);
    else if (partial)
        tile_plain(size, tile, a, b, c, true);
    else
        tile_plain(size, tile, a, b, c, false);
}

#define TILE(rows, vectors)                                                                 \
    static void full_##rows##x##vectors(const mf_tile *tile, const char *a, const char *b,  \
                                        char *c, mf_tile_extras *extras) {                  \
        tile_body(rows, vectors, tile, a, b, c, extras, false);                             \
    }                                                                                       \
    static void plain_##rows##x##vectors(const mf_tile *tile, const char *a, const char *b, \
                                         char *c) {                                         \
        if (ARITHMETIC == REALS)                                                            \
            tile_body(rows, vectors, tile, a, b, c, NULL, true);                            \
        else                                                                                \
            full_##rows##x##vectors(tile, a, b, c, &(mf_tile_extras){0});                   \
    }
#define TILE_ENTRY(rows, vectors) \
    [(vectors)-1][(rows)-1] = {plain_##rows##x##vectors, full_##rows##x##vectors},

/* Every size has a kernel, so no edge is padded. One that the registers cannot hold is empty. */
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)

EACH_TILE(TILE)

static const mf_tile_kernel tiles[MF_MAX_TILE_VECTORS][MF_MAX_TILE_ROWS] = {EACH_TILE(TILE_ENTRY)};
