/* The register tile: each step of k broadcasts one element from each row of a, against a few
 * vectors from one row of b. Every output is one chain in rising k, whatever the tile's size. */
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

/* A tile needs a register for each sum, for each vector of b, and for one element of a. */
#define TILE_ROOM(vectors) ((TILE_REGISTERS - 1) / (vectors)-1)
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

/* Hides a value's origin. Else the compiler gives each row a pointer of its own to step. */
MF_INLINE const char *opaque(const char *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* Likewise. Else the compiler works out the stride's multiples ahead, and spills them. */
MF_INLINE int64_t opaque_stride(int64_t stride) {
    __asm__ volatile("" : "+r"(stride));
    return stride;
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
            vector left = vector_splat(*(const real *)(a + r * a_row));
            MF_UNROLL
            for (int v = 0; v < size.vectors; v++)
                sums[r][v] = vector_multiply_add(left, right[v], sums[r][v]);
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

/* sums = factor * addend + sums */
MF_INLINE void tile_add(tile_size size, tile_sums sums, const char *addend, int64_t row,
                        real factor) {
    MF_UNROLL
    for (int r = 0; r < size.rows; r++, addend = opaque(addend + row)) {
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++)
            sums[r][v] =
                vector_multiply_add(vector_splat(factor), tile_load(size, addend, v), sums[r][v]);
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
        tile_add(size, sums, extras->total + index * size.vectors * VECTOR_BYTES, extras->sums_row,
                 1);
    if (extras->scaled) {
        MF_UNROLL
        for (int r = 0; r < size.rows; r++) {
            MF_UNROLL
            for (int v = 0; v < size.vectors; v++) sums[r][v] *= (real)extras->scale;
        }
    }
    for (int i = 0; i < extras->addend_count; i++) {
        const mf_tile_addend *addend = &extras->addends[i];
        tile_add(size, sums, addend->data + index * addend->next, addend->row,
                 (real)addend->factor);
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
                       extras->sums_row);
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
    tile_size size = {rows, vectors, vector_first(tile->last_lanes)};
    bool partial = tile->last_lanes < LANES;
    if (!plain)
        tile_full(size, tile, a, b, c, extras, partial);
    else if (partial)
        tile_plain(size, tile, a, b, c, true);
    else
        tile_plain(size, tile, a, b, c, false);
}
