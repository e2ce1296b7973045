/* Streams a packed weight past a few rows. The weight is read once and widened in registers, and
 * several panels run at once where the rows alone have too few chains. The sums are those of
 * microkernel.h. */
#pragma once

#include "kernels/exponents.h"
#include "kernels/exports.h"

#if ARITHMETIC == BYTE_MATRICES
#include "kernels/matrices.h"
#endif

enum {
    STREAM_ROWS = (FREE_REGISTERS - 1) / TILE_VECTORS - 1,
    STREAM_PANELS = 4,
    /* 16 lets one row read four panels with AVX-512. On Ice Lake, two are up to 18% slower. */
    STREAM_SUMS = FREE_REGISTERS - 3 < 16 ? FREE_REGISTERS - 3 : 16,
    STREAM_BURST = 8, /* steps between prefetches */
    TURN_ROWS = 4,    /* past this, arithmetic hides the wait for one stream */
    PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES,
};

/* How far ahead a lone tile prefetches. AVX-VNNI is through its bytes so soon that with the usual
 * distance, a few rows from memory take twice as long on Zen 5. */
enum { LONE_TILE_AHEAD = BYTE_WORDS && VECTOR_BYTES == 32 ? 4096 : STREAM_AHEAD };

typedef vector stream_sums[STREAM_ROWS][STREAM_PANELS * TILE_VECTORS];

/* These are constants once the functions below are inlined. */
typedef struct stream_shape {
    mf_dtype stored;
    int rows, panels;
} stream_shape;

/* One block of some panels, against some rows. */
typedef struct stream_work {
    const char *a;
    int64_t a_row;
    const char *b[STREAM_PANELS];
    int64_t steps;
    int64_t ahead, pace; /* where the prefetch starts, from b, and how far it moves in a burst */
    char *c;
    int64_t c_row, panel_count;
    bool adding, prefetches;
    bool spreads;         /* the prefetch goes with each step, and only to L2 */
    bool in_turns, alone; /* more panels at once than the registers hold, or just one */
    int64_t b_next;       /* from one panel to the next */
} stream_work;

MF_INLINE int64_t burst_bytes(stream_shape shape) {
    return stored_bytes(shape.stored) * TILE_VECTORS * STREAM_BURST;
}

typedef struct stream_cursor {
    const char *a;
    int64_t a_row;
    const char *b[STREAM_PANELS];
    int64_t offset;    /* from each of those */
    const char *ahead; /* for a prefetch that is spread */
    int64_t pace;
} stream_cursor;

MF_INLINE void stream_panel(stream_shape shape, stream_sums sums, const stream_cursor *at, int p) {
    vector right[TILE_VECTORS];
    MF_UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        right[v] = load_words(shape.stored, at->b[p] + at->offset + v * stored_bytes(shape.stored));
    MF_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        vector left = splat_word(at->a + r * at->a_row);
        MF_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            sums[r][p * TILE_VECTORS + v] =
                add_products(left, right[v], sums[r][p * TILE_VECTORS + v]);
    }
}

MF_INLINE void stream_burst(stream_shape shape, stream_sums sums, stream_cursor *at, int64_t steps,
                            bool spreads) {
    MF_NO_UNROLL
    do {
        if (spreads) {
            MF_UNROLL
            for (int64_t line = 0; line < burst_bytes(shape) / STREAM_BURST / 2;
                 line += MF_CACHE_LINE)
                prefetch_line(at->ahead + line, true);
            at->ahead = opaque(at->ahead + at->pace);
        }
        MF_UNROLL
        for (int p = 0; p < shape.panels; p++) stream_panel(shape, sums, at, p);
        at->a = opaque(at->a + sizeof(real));
        at->offset = opaque_stride(at->offset + TILE_VECTORS * stored_bytes(shape.stored));
    } while (--steps);
}

MF_INLINE void stream_store(stream_shape shape, stream_sums sums, const stream_work *work) {
    MF_UNROLL
    for (int v = 0; v < shape.panels * TILE_VECTORS; v++) {
        if (v / TILE_VECTORS >= work->panel_count) continue;
        MF_UNROLL
        for (int r = 0; r < shape.rows; r++) {
            char *to = work->c + r * work->c_row + (int64_t)v * VECTOR_BYTES;
            vector_store(to, work->adding ? add_sums(vector_load(to), sums[r][v]) : sums[r][v]);
        }
    }
}

MF_INLINE void stream_prefetch(stream_shape shape, const stream_cursor *at, int64_t ahead,
                               int64_t pace) {
    MF_UNROLL
    for (int p = 0; p < shape.panels; p++) {
        MF_UNROLL
        for (int64_t line = 0; line < burst_bytes(shape); line += MF_CACHE_LINE) {
            /* Tiles that share out a block fetch only their part of a long burst. */
            if (shape.rows > 2 && line && line % 512 == 0 && line >= pace) break;
            prefetch_line(at->b[p] + ahead + line, false);
        }
    }
}

#if ARITHMETIC == BYTE_MATRICES
/* Sums all the whole bursts, and returns their steps. So many rows take one panel at a time. */
MF_INLINE int64_t stream_matrices(stream_shape shape, stream_sums sums, stream_cursor *at,
                                  const stream_work *work, int64_t *ahead) {
    if (shape.rows < FEWEST_MATRIX_ROWS) return 0;
    const int64_t steps = work->steps & -STREAM_BURST;
    matrix_sums zipped = {0};
    for (int64_t left = steps; left > 0; left -= STREAM_BURST, *ahead += work->pace) {
        stream_prefetch(shape, at, *ahead, work->pace);
        MF_NO_UNROLL
        for (int step = 0; step < STREAM_BURST; step += 2) {
            const char *rows[STREAM_ROWS];
            MF_UNROLL
            for (int r = 0; r < shape.rows; r++) rows[r] = at->a + r * at->a_row;
            add_matrices(shape.rows, zipped, rows, at->b[0] + at->offset, PANEL_BYTES);
            at->a = opaque(at->a + 2 * sizeof(real));
            at->offset = opaque_stride(at->offset + 2L * PANEL_BYTES);
        }
    }
    zip_tile(shape.rows, zipped);
    MF_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        MF_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = zipped[r][v];
    }
    return steps;
}
#endif

MF_INLINE void stream_block(stream_shape shape, const stream_work *work) {
    stream_sums sums;
    MF_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        MF_UNROLL
        for (int v = 0; v < shape.panels * TILE_VECTORS; v++) sums[r][v] = vector_splat(0);
    }
    stream_cursor at = {
        .a = work->a, .a_row = work->a_row, .b = {work->b[0], work->b[1], work->b[2], work->b[3]}};
    int64_t ahead = work->ahead;
    if (VECTOR_BYTES >= MF_CACHE_LINE && shape.rows > 2 && work->spreads) {
        at.ahead = at.b[0] + ahead;
        at.pace = work->pace / STREAM_BURST;
        stream_burst(shape, sums, &at, work->steps, true);
    } else {
        int64_t left = work->steps;
#if ARITHMETIC == BYTE_MATRICES
        left -= stream_matrices(shape, sums, &at, work, &ahead);
#endif
        for (; left > 0; left -= STREAM_BURST, ahead += work->pace) {
            if (VECTOR_BYTES < MF_CACHE_LINE || work->prefetches)
                stream_prefetch(shape, &at, ahead, work->pace);
            stream_burst(shape, sums, &at, mf_min(left, STREAM_BURST), false);
        }
    }
    stream_store(shape, sums, work);
}

/* The same sums for more panels than the registers hold, which take turns a few steps at a time. */
MF_INLINE void stream_in_turns(stream_shape shape, const stream_work *work) {
    const int64_t step_bytes = burst_bytes(shape) / STREAM_BURST;
    const int64_t turn = STREAM_AHEAD / step_bytes;
    vector kept[MF_MANY_STREAMS][TURN_ROWS][TILE_VECTORS];
    stream_work one = *work;
    one.panel_count = 1;
    for (int64_t step = 0; step < work->steps; step += turn) {
        for (int64_t p = 0; p < work->panel_count; p++) {
            stream_sums sums;
            MF_UNROLL
            for (int i = 0; i < shape.rows * TILE_VECTORS; i++)
                sums[i / TILE_VECTORS][i % TILE_VECTORS] =
                    step ? kept[p][i / TILE_VECTORS][i % TILE_VECTORS] : vector_splat(0);
            stream_cursor at = {.a = work->a + step * (int64_t)sizeof(real),
                                .a_row = work->a_row,
                                .b = {work->b[0] + p * work->b_next},
                                .offset = step * step_bytes};
            MF_UNROLL
            for (int line = 0; line < STREAM_AHEAD; line += MF_CACHE_LINE)
                __builtin_prefetch(at.b[0] + at.offset + STREAM_AHEAD + line, 0, 3);
            stream_burst(shape, sums, &at, mf_min(turn, work->steps - step), false);
            MF_UNROLL
            for (int i = 0; i < shape.rows * TILE_VECTORS; i++)
                kept[p][i / TILE_VECTORS][i % TILE_VECTORS] =
                    sums[i / TILE_VECTORS][i % TILE_VECTORS];
            one.c = work->c + p * PANEL_BYTES;
            if (step + turn >= work->steps) stream_store(shape, sums, &one);
        }
    }
}

/* Whether memory sets the pace, and so the number of streams matters. */
MF_INLINE bool waits_on_memory(mf_dtype stored, int64_t rows) {
    return reads_many_streams(stored) && rows <= TURN_ROWS;
}

MF_INLINE int stream_panels(int64_t rows) {
    return rows * TILE_VECTORS * 4 <= STREAM_SUMS               ? 4
           : rows * TILE_VECTORS * 2 <= STREAM_SUMS && rows < 3 ? 2
                                                                : 1;
}

MF_INLINE void stream_rows(mf_dtype stored, const stream_work *work, int64_t rows, bool in_turns) {
    MF_UNROLL
    for (int r = 1; r <= STREAM_ROWS; r++) {
        if (r != rows) continue;
        bool waits = waits_on_memory(stored, r);
        if (in_turns) {
            if (waits) stream_in_turns((stream_shape){stored, r, 1}, work);
        } else if (waits && stream_panels(r) > 1 && work->alone) {
            stream_block((stream_shape){stored, r, 1}, work);
        } else {
            stream_block((stream_shape){stored, r, stream_panels(r)}, work);
        }
    }
}

typedef void stream_function(const stream_work *work, int64_t rows);

#define STREAM(stored)                                                                   \
    static MF_NOINLINE void turns_from_##stored(const stream_work *work, int64_t rows) { \
        stream_rows(stored, work, rows, true);                                           \
    }                                                                                    \
    static void stream_from_##stored(const stream_work *work, int64_t rows) {            \
        if (work->in_turns)                                                              \
            turns_from_##stored(work, rows);                                             \
        else                                                                             \
            stream_rows(stored, work, rows, false);                                      \
    }
#define STREAM_ENTRY(stored) [stored] = stream_from_##stored,

STREAM(MF_DTYPE_NONE)
EACH_NARROW_TYPE(STREAM)

static stream_function *choose_stream(const mf_panels *b) {
    static stream_function *const by_type[MF_TYPE_COUNT] = {STREAM_ENTRY(MF_DTYPE_NONE)
                                                                EACH_NARROW_TYPE(STREAM_ENTRY)};
    return by_type[by_type[b->dtype] ? b->dtype : MF_DTYPE_NONE];
}

/* Chooses how the weight is read, and returns how many panels run at once. */
MF_INLINE int choose_reading(stream_work *work, const mf_matrix *a, const mf_panels *b,
                             int64_t rows) {
    bool waits = waits_on_memory(b->dtype == a->dtype ? MF_DTYPE_NONE : b->dtype, rows);
    bool few = reads_few_streams(b->fetch);
    work->spreads = few && rows > STREAM_ROWS; /* 5% on Zen 5 */
    /* From L2, prefetches make one or two rows 1.7 times as slow with AVX-512 on Ice Lake. */
    work->prefetches = few ? work->spreads : b->fetch || rows > 2;
    work->in_turns = waits && b->fetch & MF_FETCH_MANY;
    work->alone = waits && few;
    if (work->in_turns) return MF_MANY_STREAMS;
    return work->alone ? 1 : stream_panels(rows);
}

static void stream(const mf_matrix *a, const mf_panels *b, const mf_matrix *c, int64_t rows,
                   bool adding) {
#if ARITHMETIC == BF16_PAIRS
    int64_t bytes = b->depth * (int64_t)sizeof(real);
    if (mf_may_flush(least_exponent(a->data, a->row, rows, bytes), b->least_exponent)) {
        IN_SET(bf16_fma).stream(a, b, c, rows, adding);
        return;
    }
#endif
    int64_t tile_count = mf_divide_up(rows, STREAM_ROWS);
    int64_t height = rows / tile_count;
    int64_t taller = rows % tile_count;
    stream_function *stream_tile = choose_stream(b);
    int64_t block_bytes = MF_CHAIN_BLOCK * b->step_bytes;
    int64_t pace = b->step_bytes * STREAM_BURST / tile_count;
    stream_work work = {.a_row = a->row, .pace = pace, .c_row = c->row, .b_next = b->next};
    int at_once = choose_reading(&work, a, b, rows);
    for (int64_t panel = 0; panel < b->count; panel += at_once) {
        /* A last group that is short repeats its last panel. */
        work.panel_count = mf_min(at_once, b->count - panel);
        for (int p = 0; p < STREAM_PANELS; p++)
            work.b[p] = b->data + (panel + mf_min(p, work.panel_count - 1)) * b->next;
        for (int64_t step = 0, offset = 0; step < b->depth;
             step += MF_CHAIN_BLOCK, offset += block_bytes) {
            work.steps = mf_min(MF_CHAIN_BLOCK, b->depth - step);
            work.adding = adding || step > 0;
            /* One tile fetches just ahead of itself. Several share out the next block. */
            work.ahead = tile_count == 1                    ? LONE_TILE_AHEAD
                         : step + MF_CHAIN_BLOCK < b->depth ? block_bytes
                                                            : b->next - offset;
            for (int64_t tile = 0, row = 0; tile < tile_count; tile++) {
                work.a = a->data + row * a->row + step * (int64_t)sizeof(real);
                work.c = c->data + row * c->row + panel * PANEL_BYTES;
                stream_tile(&work, height + (tile < taller));
                row += height + (tile < taller);
                work.ahead += pace * (work.steps / STREAM_BURST);
            }
            for (int p = 0; p < STREAM_PANELS; p++) work.b[p] += block_bytes;
        }
    }
}
