/* The microkernel: each step of k broadcasts one element from each row of a, against a few
 * vectors from one row of b. Every output is one chain in rising k, whatever the tile's size. */
#pragma once

#include "kernels/arithmetic.h"

#if ARITHMETIC == BYTE_MATRICES
#include "kernels/matrices.h"
#endif

/* A tile needs a register for each sum, for each vector of b, and for one word of a. Only reals
 * have tiles wider than the fastest, which small matrices use. */
#define TILE_ROOM(vectors) \
    (ARITHMETIC != REALS && (vectors) > TILE_VECTORS ? 0 : (FREE_REGISTERS - 1) / (vectors)-1)
#define TALLEST_TILE(vectors) \
    (TILE_ROOM(vectors) < MF_MAX_TILE_ROWS ? TILE_ROOM(vectors) : MF_MAX_TILE_ROWS)

/* The sizes are constants once the functions below are inlined, and the sums are registers. */
typedef struct tile_size {
    vector_mask last; /* the lanes in use in each row's last vector */
    int last_lanes;   /* and their count */
    int rows, vectors;
    bool whole; /* that is known to be all of them */
} tile_size;

typedef vector tile_sums[MF_MAX_TILE_ROWS][MF_MAX_TILE_VECTORS];

/* Whether a vector of each row may have lanes that are not in use. */
MF_INLINE bool tile_is_ragged(tile_size size, int index) {
    return index == size.vectors - 1 && !size.whole;
}

/* Those lanes must raise no flag, so their sums are NaN from the start. */
MF_INLINE vector tile_pad(tile_size size, vector value, int index) {
    return ARITHMETIC == REALS && tile_is_ragged(size, index) ? vector_pad_quietly(value, size.last)
                                                              : value;
}

MF_INLINE vector tile_load(tile_size size, const char *row, int index) {
    const char *from = row + (int64_t)index * VECTOR_BYTES;
    if (!tile_is_ragged(size, index)) return vector_load(from);
    vector first = vector_load_first(from, size.last);
    return VECTOR_QUIET_SUMS ? first : tile_pad(size, first, index);
}

/* Rows are reached from a few pointers, and the addressing mode adds up to two strides. */
enum { ROWS_PER_POINTER = 3 };

typedef struct tile_cursor {
    const char *a[(MF_MAX_TILE_ROWS + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER];
    const char *b;
    int64_t a_row, b_step;
} tile_cursor;

MF_INLINE tile_cursor tile_start(tile_size size, const mf_tile_run *run, const char *a,
                                 const char *b) {
    tile_cursor at = {.b = b, .a_row = run->a_row, .b_step = run->b_step};
    MF_UNROLL
    for (int r = 0; r < size.rows; r += ROWS_PER_POINTER)
        at.a[r / ROWS_PER_POINTER] = a + r * at.a_row;
    return at;
}

MF_INLINE const char *tile_row(const tile_cursor *at, int row) {
    return at->a[row / ROWS_PER_POINTER] + row % ROWS_PER_POINTER * at->a_row;
}

/* One step, with a's words `offset` bytes on from the cursor's. It moves b, but not a. GCC needs
 * other hints in an unrolled loop than in a short one, if it is to add no loads or moves. */
MF_INLINE void tile_step(tile_size size, tile_sums sums, tile_cursor *at, int64_t offset,
                         bool partial, bool unrolled) {
    bool pinned = ARITHMETIC != REALS || unrolled;
    vector right[MF_MAX_TILE_VECTORS];
    MF_UNROLL
    for (int v = 0; v < size.vectors; v++) {
        const char *from = at->b + (int64_t)v * VECTOR_BYTES;
        right[v] = partial && v == size.vectors - 1 ? tile_load(size, at->b, v)
                   : unrolled                       ? vector_load(from)
                                                    : vector_load_once(from);
    }
    MF_UNROLL
    for (int r = 0; r < size.rows; r++) {
        vector left = splat_word(tile_row(at, r) + offset);
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++)
            sums[r][v] = pinned ? add_products(left, right[v], sums[r][v])
                                : vector_multiply_add(left, right[v], sums[r][v]);
    }
    at->b = opaque(at->b + at->b_step);
    if (size.rows > 1) at->a_row = opaque_stride(at->a_row);
}

MF_INLINE void tile_advance(tile_size size, tile_cursor *at, int64_t bytes) {
    MF_UNROLL
    for (int r = 0; r < size.rows; r += ROWS_PER_POINTER)
        at->a[r / ROWS_PER_POINTER] = opaque(at->a[r / ROWS_PER_POINTER] + bytes);
}

/* At least one step, with any strides. */
MF_INLINE void tile_steps(tile_size size, tile_sums sums, tile_cursor *at, int64_t a_step,
                          int64_t steps, bool partial) {
    MF_NO_UNROLL
    do {
        tile_step(size, sums, at, 0, partial, false);
        tile_advance(size, at, a_step);
    } while (--steps);
}

/* The same with prefetches. In bursts between the tiles, those gain a third less on Zen 5. */
MF_INLINE void tile_fetching_steps(tile_size size, tile_sums sums, tile_cursor *at,
                                   const mf_tile_run *run, mf_upcoming *upcoming) {
    uintptr_t next[MF_UPCOMING];
    MF_UNROLL
    for (int i = 0; i < MF_UPCOMING; i++) next[i] = upcoming->next[i];
    int64_t steps = run->depth;
    MF_NO_UNROLL
    do {
        MF_UNROLL
        for (int i = 0; i < MF_UPCOMING; i++) {
            const char *line = opaque((const char *)next[i]); // NOLINT(performance-no-int-to-ptr)
            prefetch_line(line, true);
            next[i] = (uintptr_t)line + (uintptr_t)upcoming->pace[i];
        }
        tile_step(size, sums, at, 0, true, false);
        tile_advance(size, at, run->a_step);
    } while (--steps);
    MF_UNROLL
    for (int i = 0; i < MF_UPCOMING; i++) upcoming->next[i] = next[i];
}

/* Large products spend their time in whole tiles on contiguous rows of a. Their loop is unrolled,
 * which saves a sixth of its instructions, and as much time on a core that another thread shares.
 * BF16_FMA runs too seldom to repay the code. */
MF_INLINE bool tile_has_rounds(int rows, int vectors, const mf_tile_run *run) {
    return ARITHMETIC != BF16_FMA && TILE_REGISTERS >= 16 && vectors == TILE_VECTORS && rows > 3 &&
           run->last_bytes == VECTOR_BYTES && run->a_step == sizeof(real) &&
           run->depth >= MF_TILE_ROUND;
}

#if ARITHMETIC == BYTE_MATRICES

/* Gives the sums the form that rounds take, or gives them back their own. */
MF_INLINE void tile_turn(tile_size size, tile_sums sums) { zip_tile(size.rows, sums); }

MF_INLINE void tile_round(tile_size size, tile_sums sums, tile_cursor *at) {
    MF_UNROLL
    for (int step = 0; step < MF_TILE_ROUND; step += 2) {
        const char *rows[MF_MAX_TILE_ROWS];
        MF_UNROLL
        for (int r = 0; r < size.rows; r++) rows[r] = tile_row(at, r) + step * sizeof(real);
        add_matrices(size.rows, sums, rows, at->b, at->b_step);
        at->b = opaque(at->b + 2 * at->b_step);
    }
    tile_advance(size, at, MF_TILE_ROUND * sizeof(real));
}

#else

MF_INLINE void tile_turn(tile_size size, tile_sums sums) { (void)size, (void)sums; }

MF_INLINE void tile_round(tile_size size, tile_sums sums, tile_cursor *at) {
    MF_UNROLL
    for (int step = 0; step < MF_TILE_ROUND; step++)
        tile_step(size, sums, at, step * (int64_t)sizeof(real), false, true);
    tile_advance(size, at, MF_TILE_ROUND * sizeof(real));
}

#endif

/* Moves a prefetch on by some rounds of its run. */
MF_INLINE void prefetch_advance(mf_prefetch *prefetch, int64_t rounds) {
    prefetch->next += (uintptr_t)(rounds * prefetch->pace);
    prefetch->rounds_left -= rounds;
    if (prefetch->rounds_left > 0) return;
    prefetch->next = prefetch->run += (uintptr_t)prefetch->run_stride;
    prefetch->rounds_left = prefetch->rounds_per_run;
    prefetch->runs_left--;
}

/* Some rounds, which prefetch along one run. */
typedef struct prefetch_leg {
    const char *next;
    int64_t pace, rounds;
} prefetch_leg;

/* There is one loop, with a prefetch or without, since the sums would be moved between two. With
 * nothing to fetch, it asks for a line that is already there. */
MF_INLINE prefetch_leg next_leg(mf_prefetch *prefetch, const char *present, int64_t most_rounds) {
    if (!prefetch || !prefetch->runs_left) return (prefetch_leg){present, 0, most_rounds};
    prefetch_leg leg = {(const char *)prefetch->next, // NOLINT(performance-no-int-to-ptr)
                        prefetch->pace, mf_min(most_rounds, prefetch->rounds_left)};
    prefetch_advance(prefetch, leg.rounds);
    return leg;
}

/* Narrow and ragged tiles. With few columns, these are all there is to fetch the next rows of a. */
MF_INLINE void tile_prefetching_steps(tile_size size, tile_sums sums, tile_cursor *at,
                                      const mf_tile_run *run, mf_prefetch *prefetch) {
    if (VECTOR_BYTES < MF_CACHE_LINE || ARITHMETIC == INTEGERS || ARITHMETIC == BF16_FMA) {
        tile_steps(size, sums, at, run->a_step, run->depth, true);
        return;
    }
    int64_t left = run->depth;
    do {
        prefetch_leg leg = next_leg(prefetch, at->b, (left + MF_TILE_ROUND - 1) >> 2);
        int64_t steps = mf_min(left, leg.rounds * MF_TILE_ROUND);
        left -= steps;
        MF_NO_UNROLL
        do {
            prefetch_line(leg.next, true);
            leg.next += leg.pace >> 2;
            tile_step(size, sums, at, 0, true, false);
            tile_advance(size, at, run->a_step);
        } while (--steps);
    } while (left);
}

MF_INLINE void tile_rounds(tile_size size, tile_sums sums, tile_cursor *at, int64_t steps,
                           mf_prefetch *prefetch) {
    int64_t left = (int64_t)((uint64_t)steps / MF_TILE_ROUND);
    tile_turn(size, sums);
    do {
        prefetch_leg leg = next_leg(prefetch, at->b, left);
        left -= leg.rounds;
        MF_NO_UNROLL
        do {
            MF_UNROLL
            for (int line = 0; line < TILE_VECTORS * VECTOR_BYTES / 2; line += MF_CACHE_LINE)
                if (prefetch) __builtin_prefetch(leg.next + line, 0, 2);
            leg.next += leg.pace;
            tile_round(size, sums, at);
        } while (--leg.rounds);
    } while (left);
    tile_turn(size, sums);
    if (MF_UNLIKELY(steps % MF_TILE_ROUND))
        tile_steps(size, sums, at, sizeof(real), steps & (MF_TILE_ROUND - 1), false);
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

#ifdef TILE_HAS_HALVES
/* The same for an addend of 16-bit floats. */
MF_INLINE void tile_add_halves(tile_size size, tile_sums sums, mf_dtype dtype, const char *addend,
                               int64_t row, vector factor) {
    MF_UNROLL
    for (int r = 0; r < size.rows; r++, addend = opaque(addend + row)) {
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++) {
            const char *from = addend + (int64_t)v * (VECTOR_BYTES / 2);
            vector padded;
            if (tile_is_ragged(size, v)) {
                padded = vector_load_bytes(from, 2 * size.last_lanes, VECTOR_BYTES / 2);
                from = (const char *)&padded;
            }
            vector value = load_as_f32(dtype, from);
            if (!VECTOR_QUIET_SUMS) value = tile_pad(size, value, v);
            sums[r][v] = vector_multiply_add(factor, value, sums[r][v]);
        }
    }
}

/* Rounds the sums to 16-bit floats. Two vectors of bf16 take hardly longer than one, so they go in
 * pairs, which may reach into the next row. */
MF_INLINE void tile_store_halves(tile_size size, tile_sums sums, mf_dtype dtype, char *c,
                                 int64_t row) {
    vector_bits pair = {0};
    MF_UNROLL
    for (int r = 0; r < size.rows; r++, c = (char *)opaque(c + row)) {
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++) {
            int half = (r * size.vectors + v) % 2;
            vector next = v + 1 < size.vectors ? sums[r][v + 1] : sums[r + (r + 1 < size.rows)][0];
            if (dtype == MF_BF16 && !half) pair = vector_sums_to_bf16(sums[r][v], next);
            vector_store_halves(c + (int64_t)v * (VECTOR_BYTES / 2),
                                dtype == MF_BF16 ? vector_half(pair, half)
                                                 : vector_to_f16(sums[r][v]),
                                tile_is_ragged(size, v) ? size.last_lanes : LANES);
        }
    }
}
#endif

MF_INLINE void tile_begin(tile_size size, tile_sums sums, const char *start, int64_t row) {
    MF_UNROLL
    for (int r = 0; r < size.rows; r++) {
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++)
            sums[r][v] =
                tile_pad(size, start ? tile_load(size, start + r * row, v) : vector_splat(0), v);
    }
}

MF_INLINE void tile_relu(tile_size size, tile_sums sums, bool drops_nan) {
    MF_UNROLL
    for (int r = 0; r < size.rows; r++) {
        MF_UNROLL
        for (int v = 0; v < size.vectors; v++) {
            /* Comparing the padding would raise "invalid". */
            if (ARITHMETIC == REALS && tile_is_ragged(size, v))
                sums[r][v] = (vector)((vector_bits)sums[r][v] & vector_lanes(size.last));
            sums[r][v] = drops_nan ? vector_max(sums[r][v], vector_splat(0))
                                   : vector_max(vector_splat(0), sums[r][v]);
        }
    }
}

/* Only a tile that is `full` takes 16-bit floats. */
MF_INLINE void tile_finish(tile_size size, tile_sums sums, const mf_tile_extras *extras,
                           int64_t index, bool full) {
    if (extras->total.data)
        tile_add(size, sums, extras->total.data + index * extras->total.next, extras->total.row,
                 NULL);
    if (!FLOAT_SUMS) return;
    if (extras->scaled) {
        MF_UNROLL
        for (int r = 0; r < size.rows; r++) {
            MF_UNROLL
            for (int v = 0; v < size.vectors; v++) sums[r][v] *= (real)extras->scale;
        }
    }
    MF_NO_UNROLL
    for (int place = 0; place <= extras->addend_count; place++) {
        if (place + 1 == extras->relu_place) {
            if (extras->relu_drops_nan)
                tile_relu(size, sums, true);
            else
                tile_relu(size, sums, false);
        }
        if (place == extras->addend_count) continue;
        const mf_tile_operand *addend = &extras->addends[place];
        vector factor = vector_splat((real)extras->factors[place]);
        const char *data = addend->data + index * addend->next;
#define ADD_HALVES(dtype)                                              \
    if (full && extras->addend_types[place] == (dtype))                \
        tile_add_halves(size, sums, dtype, data, addend->row, factor); \
    else
        EACH_HALF_TYPE(ADD_HALVES) tile_add(size, sums, data, addend->row, &factor);
        (void)full;
    }
}

MF_INLINE void tile_store(tile_size size, tile_sums sums, char *c, int64_t row, bool partial) {
#if defined(VECTOR_HAS_STORE_BYTES) && ARITHMETIC != REALS
    /* A wide store crosses cache lines even where it is masked. Reals have the half set for this.
     */
    MF_UNROLL
    for (int most = VECTOR_BYTES / 4; most < VECTOR_BYTES; most *= 2) {
        int bytes = size.last_lanes * (int)sizeof(real);
        if (size.vectors > 1 || bytes > most) continue;
        MF_UNROLL
        for (int r = 0; r < size.rows; r++, c = (char *)opaque(c + row))
            vector_store_bytes(c, sums[r][0], bytes, most);
        return;
    }
#endif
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
MF_INLINE void tile_plain(tile_size size, const mf_tile_run *run, const char *a, const char *b,
                          char *c, bool partial, bool rounds) {
    size.whole = !partial;
    for (int64_t left = run->count;;) {
        tile_sums sums;
        tile_begin(size, sums, NULL, 0);
        tile_cursor at = tile_start(size, run, a, b);
        if (rounds)
            tile_rounds(size, sums, &at, run->depth, NULL);
        else
            tile_steps(size, sums, &at, run->a_step, run->depth, partial);
        tile_store(size, sums, c, run->c_row, partial);
        if (--left == 0) return;
        a += run->a_next;
        b += run->b_next;
        c += run->c_next;
    }
}

MF_INLINE tile_size size_of(int rows, int vectors, int64_t last_bytes) {
    int lanes = (int)((uint64_t)last_bytes / sizeof(real));
    return (tile_size){vector_first(lanes), lanes, rows, vectors, false};
}

/* With a short k, a tile would wait for these lines at its end: 5 to 10% on Ice Lake, and up to 4%
 * on Zen 3. Narrower vectors have not been timed. */
MF_INLINE void tile_prefetch_wanted(tile_size size, const mf_tile_extras *extras, int64_t index) {
    if (VECTOR_BYTES < MF_CACHE_LINE / 2) return;
    for (int i = 0; i < extras->wanted_count; i++) {
        const mf_tile_operand *wanted = &extras->wanted[i];
        const char *row = wanted->data + index * wanted->next;
        int64_t bytes = extras->wanted_bytes[i];
        MF_UNROLL
        for (int r = 0; r < size.rows; r++, row = opaque(row + wanted->row)) {
            MF_UNROLL
            for (int64_t v = 0; v < size.vectors; v++)
                if (v * MF_CACHE_LINE < bytes) __builtin_prefetch(row + v * MF_CACHE_LINE, 0, 2);
        }
    }
}

MF_INLINE void tile_full(int rows, int vectors, const mf_tile_run *run, const char *a,
                         const char *b, char *c, mf_tile_extras *extras, bool rounds) {
    for (int64_t index = 0; index < run->count; index++) {
        tile_sums sums;
        tile_size size = size_of(rows, vectors, run->last_bytes);
        size.whole = rounds;
        if (rounds) tile_prefetch_wanted(size, extras, index);
        /* With one mask for the start and the steps, GCC spills a sum of AVX2's largest tile. */
        tile_size first = rounds ? size : size_of(rows, vectors, opaque_stride(run->last_bytes));
        if (extras->start.data)
            tile_begin(first, sums, extras->start.data + index * extras->start.next,
                       extras->start.row);
        else
            tile_begin(first, sums, NULL, 0);
        tile_cursor at = tile_start(size, run, a + index * run->a_next, b + index * run->b_next);
        if (rounds)
            tile_rounds(size, sums, &at, run->depth, &extras->prefetch);
        else if (run->depth)
            tile_prefetching_steps(size, sums, &at, run, &extras->prefetch);
        tile_finish(size, sums, extras, index, true);
        char *to = c + index * run->c_next;
#define STORE_HALVES(dtype)                                   \
    if (extras->c_type == (dtype))                            \
        tile_store_halves(size, sums, dtype, to, run->c_row); \
    else
        EACH_HALF_TYPE(STORE_HALVES) tile_store(size, sums, to, run->c_row, !rounds);
    }
}

MF_INLINE void tile_body(int rows, int vectors, const mf_tile_run *run, const char *a,
                         const char *b, char *c, mf_tile_extras *extras, bool plain, bool rounds) {
    if (rows > TALLEST_TILE(vectors)) return;
    tile_size size = size_of(rows, vectors, run->last_bytes);
    if (!plain)
        tile_full(rows, vectors, run, a, b, c, extras, rounds);
    else if (rounds)
        tile_plain(size, run, a, b, c, false, true);
    else if (run->last_bytes < VECTOR_BYTES)
        tile_plain(size, run, a, b, c, true, false);
    else
        tile_plain(size, run, a, b, c, false, false);
}

MF_INLINE void tile_fetching(int rows, int vectors, const mf_tile_run *run, const char *a,
                             const char *b, char *c, const mf_tile_extras *extras,
                             mf_upcoming *upcoming) {
    if (ARITHMETIC != REALS || rows > TALLEST_TILE(vectors)) return;
    tile_size size = size_of(rows, vectors, run->last_bytes);
    for (int64_t index = 0; index < run->count; index++) {
        tile_sums sums;
        tile_begin(size, sums, NULL, 0);
        tile_cursor at = tile_start(size, run, a, b);
        tile_fetching_steps(size, sums, &at, run, upcoming);
        if (MF_UNLIKELY(extras)) tile_finish(size, sums, extras, index, false);
        tile_store(size, sums, c, run->c_row, true);
        a += run->a_next;
        b += run->b_next;
        c += run->c_next;
    }
}

/* With no prefetch to move on, tiles never write to it. */
static const mf_tile_extras no_extras;

/* Each form is a function of its own, which keeps GCC from spilling sums. */
#define TILE_FORM(name, rows, vectors, plain, rounds)                                            \
    static MF_NOINLINE void name##_##rows##x##vectors(                                           \
        const mf_tile_run *run, const char *a, const char *b, char *c, mf_tile_extras *extras) { \
        tile_body(rows, vectors, run, a, b, c, extras, plain, rounds);                           \
    }
#define TILE(rows, vectors)                                                                       \
    TILE_FORM(full_rounds, rows, vectors, false, true)                                            \
    TILE_FORM(full_steps, rows, vectors, false, false)                                            \
    TILE_FORM(plain_rounds, rows, vectors, true, true)                                            \
    static void full_##rows##x##vectors(const mf_tile_run *run, const char *a, const char *b,     \
                                        char *c, mf_tile_extras *extras) {                        \
        if (tile_has_rounds(rows, vectors, run))                                                  \
            full_rounds_##rows##x##vectors(run, a, b, c, extras);                                 \
        else                                                                                      \
            full_steps_##rows##x##vectors(run, a, b, c, extras);                                  \
    }                                                                                             \
    static void fetching_##rows##x##vectors(const mf_tile_run *run, const char *a, const char *b, \
                                            char *c, const mf_tile_extras *extras,                \
                                            mf_upcoming *upcoming) {                              \
        tile_fetching(rows, vectors, run, a, b, c, extras, upcoming);                             \
    }                                                                                             \
    static void plain_##rows##x##vectors(const mf_tile_run *run, const char *a, const char *b,    \
                                         char *c) {                                               \
        if (ARITHMETIC != REALS)                                                                  \
            full_##rows##x##vectors(run, a, b, c, (mf_tile_extras *)&no_extras);                  \
        else if (tile_has_rounds(rows, vectors, run))                                             \
            plain_rounds_##rows##x##vectors(run, a, b, c, NULL);                                  \
        else                                                                                      \
            tile_body(rows, vectors, run, a, b, c, NULL, true, false);                            \
    }
#define TILE_ENTRY(rows, vectors)                                                 \
    [(vectors)-1][(rows)-1] = {plain_##rows##x##vectors, full_##rows##x##vectors, \
                               fetching_##rows##x##vectors},

/* Every size has a kernel, so no edge is padded. One that the registers cannot hold is empty. */
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)

EACH_TILE(TILE)

static const mf_microkernel microkernels[MF_MAX_TILE_VECTORS][MF_MAX_TILE_ROWS] = {
    EACH_TILE(TILE_ENTRY)};
