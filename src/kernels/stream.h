/* Streams a packed weight past a few rows. The weight is read once and widened in registers, and
 * several panels run at once where the rows alone have too few chains. The sums are those of
 * tile.h. */
#pragma once

#include "kernels/arithmetic.h"

enum {
    STREAM_ROWS = (FREE_REGISTERS - 1) / TILE_VECTORS - 1,
    STREAM_PANELS = 4,
    STREAM_SUMS = FREE_REGISTERS - 3 < 12 ? FREE_REGISTERS - 3 : 12, /* more chains gain nothing */
    STREAM_CHUNK = MF_INT4_STEPS,                                    /* steps between prefetches */
    PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES,
};

typedef vector stream_sums[STREAM_ROWS][STREAM_PANELS * TILE_VECTORS];

/* These are constants once the functions below are inlined. */
typedef struct stream_shape {
    mf_dtype stored;
    mf_quantization quantize;
    int rows, panels;
} stream_shape;

/* One block of some panels, against some rows. */
typedef struct stream_work {
    const char *a;
    int64_t a_row;
    const char *b[STREAM_PANELS];
    int64_t steps;
    int64_t ahead, pace; /* where the prefetch starts, from b, and how far it moves in a chunk */
    char *c;
    int64_t c_row, panel_count;
    bool adding;
} stream_work;

MF_INLINE int64_t chunk_bytes(stream_shape shape) {
    return shape.quantize == MF_QUANTIZE_INT4
               ? PANEL_BYTES
               : stored_bytes(shape.stored) * TILE_VECTORS * STREAM_CHUNK;
}

/* Vector `v` of one step of a chunk. A lane of int4 has all its steps, from the low bits up. Each
 * is brought to the top by one operation and a load that is a few bytes off, so it is 2^28 too
 * large. */
MF_INLINE vector stream_load(stream_shape shape, const char *chunk, int64_t step, int64_t v) {
#if ARITHMETIC == REALS && MF_REAL_BITS == 32
    if (shape.quantize == MF_QUANTIZE_INT4) {
        const char *byte = chunk + v * VECTOR_BYTES + step / 2;
        vector_bits top = step % 2 ? (vector_bits)vector_load(byte - 3) & 0xf0000000
                                   : (vector_bits)vector_load(byte) << 28;
        return __builtin_convertvector((vector_integers)top, vector);
    }
#endif
    return load_words(shape.stored, chunk + (step * TILE_VECTORS + v) * stored_bytes(shape.stored));
}

MF_INLINE void stream_step(stream_shape shape, stream_sums sums, const stream_work *work,
                           const char *a, int64_t offset, int64_t step) {
    a += step * (int64_t)sizeof(real);
    MF_UNROLL
    for (int p = 0; p < shape.panels; p++) {
        vector right[TILE_VECTORS];
        MF_UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            right[v] = stream_load(shape, work->b[p] + offset, step, v);
        MF_UNROLL
        for (int r = 0; r < shape.rows; r++) {
            vector left = splat_word(a + r * work->a_row);
            MF_UNROLL
            for (int v = 0; v < TILE_VECTORS; v++)
                sums[r][p * TILE_VECTORS + v] =
                    add_products(left, right[v], sums[r][p * TILE_VECTORS + v]);
        }
    }
}

MF_INLINE void stream_store(stream_shape shape, stream_sums sums, const stream_work *work) {
    MF_UNROLL
    for (int v = 0; v < shape.panels * TILE_VECTORS; v++) {
        if (v / TILE_VECTORS >= work->panel_count) continue;
        MF_UNROLL
        for (int r = 0; r < shape.rows; r++) {
            char *to = work->c + r * work->c_row + (int64_t)v * VECTOR_BYTES;
            vector sum = sums[r][v];
            if (shape.quantize == MF_QUANTIZE_INT4) sum *= (real)0x1p-28;
            if (shape.quantize)
                sum *= vector_load(work->b[v / TILE_VECTORS] +
                                   (int64_t)(v % TILE_VECTORS) * VECTOR_BYTES);
            vector_store(to, work->adding ? add_sums(vector_load(to), sum) : sum);
        }
    }
}

MF_INLINE void stream_block(stream_shape shape, const stream_work *work) {
    stream_sums sums;
    MF_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        MF_UNROLL
        for (int v = 0; v < shape.panels * TILE_VECTORS; v++) sums[r][v] = vector_splat(0);
    }
    const char *a = work->a;
    int64_t offset = shape.quantize ? PANEL_BYTES : 0;
    int64_t ahead = work->ahead;
    for (int64_t left = work->steps; left > 0; left -= STREAM_CHUNK) {
        MF_UNROLL
        for (int p = 0; p < shape.panels; p++) {
            MF_UNROLL
            for (int64_t line = 0; line < mf_min(chunk_bytes(shape), 1024); line += MF_CACHE_LINE)
                __builtin_prefetch(work->b[p] + ahead + line, 0, 2);
        }
        if (shape.quantize == MF_QUANTIZE_INT4) {
            MF_NO_UNROLL
            for (int64_t step = 0; step < STREAM_CHUNK / 2; step++) {
                stream_step(shape, sums, work, a + 2 * step * (int64_t)sizeof(real), offset + step,
                            0);
                stream_step(shape, sums, work, a + 2 * step * (int64_t)sizeof(real), offset + step,
                            1);
            }
        } else {
            MF_NO_UNROLL
            for (int64_t step = 0; step < mf_min(left, STREAM_CHUNK); step++)
                stream_step(shape, sums, work, a, offset, step);
        }
        a += STREAM_CHUNK * sizeof(real);
        offset += chunk_bytes(shape);
        ahead += work->pace;
    }
    stream_store(shape, sums, work);
}

MF_INLINE int stream_panels(int64_t rows) {
    return rows * TILE_VECTORS * 4 <= STREAM_SUMS               ? 4
           : rows * TILE_VECTORS * 2 <= STREAM_SUMS && rows < 3 ? 2
                                                                : 1;
}

MF_INLINE void stream_rows(mf_dtype stored, mf_quantization quantize, const stream_work *work,
                           int64_t rows) {
    MF_UNROLL
    for (int r = 1; r <= STREAM_ROWS; r++)
        if (r == rows) stream_block((stream_shape){stored, quantize, r, stream_panels(r)}, work);
}

static MF_NOINLINE void stream_tile(const mf_panels *b, const stream_work *shared, int64_t rows) {
    const stream_work work = *shared;
#if ARITHMETIC == REALS && MF_REAL_BITS == 32
    if (b->quantize == MF_QUANTIZE_INT8) stream_rows(MF_I8, MF_QUANTIZE_INT8, &work, rows);
    if (b->quantize == MF_QUANTIZE_INT4) stream_rows(MF_I8, MF_QUANTIZE_INT4, &work, rows);
    if (b->dtype == MF_I8) return;
#endif
    MF_UNROLL
    for (int i = 0; i < MF_COUNT(stored_types); i++) {
        if (stored_types[i] && stored_types[i] != b->dtype) continue;
        stream_rows(stored_types[i], MF_QUANTIZE_NONE, &work, rows);
        return;
    }
}

static void stream(const mf_matrix *a, const mf_panels *b, const mf_matrix *c, int64_t rows,
                   bool adding) {
    int64_t tile_count = mf_divide_up(rows, STREAM_ROWS);
    int64_t height = rows / tile_count;
    int64_t taller = rows % tile_count;
    int at_once = stream_panels(rows);
    int64_t block_bytes = mf_packed_bytes(b, a->dtype, PANEL_BYTES, b->block);
    int64_t pace = (mf_packed_bytes(b, a->dtype, PANEL_BYTES, 2 * STREAM_CHUNK) -
                    mf_packed_bytes(b, a->dtype, PANEL_BYTES, STREAM_CHUNK)) /
                   tile_count;
    stream_work work = {.a_row = a->row, .pace = pace, .c_row = c->row};
    for (int64_t panel = 0; panel < b->count; panel += at_once) {
        /* A last group that is short repeats its last panel. */
        work.panel_count = mf_min(at_once, b->count - panel);
        for (int p = 0; p < STREAM_PANELS; p++)
            work.b[p] = b->data + (panel + mf_min(p, work.panel_count - 1)) * b->next;
        for (int64_t step = 0, offset = 0; step < b->depth;
             step += b->block, offset += block_bytes) {
            work.steps = mf_min(b->block, b->depth - step);
            work.adding = adding || step > 0;
            /* One tile fetches just ahead of itself. Several share out the next block. */
            work.ahead = tile_count == 1              ? 1024
                         : step + b->block < b->depth ? block_bytes
                                                      : b->next - offset;
            for (int64_t tile = 0, row = 0; tile < tile_count; tile++) {
                work.a = a->data + row * a->row + step * (int64_t)sizeof(real);
                work.c = c->data + row * c->row + panel * PANEL_BYTES;
                stream_tile(b, &work, height + (tile < taller));
                row += height + (tile < taller);
                work.ahead += pace * (work.steps / STREAM_CHUNK);
            }
            for (int p = 0; p < STREAM_PANELS; p++) work.b[p] += block_bytes;
        }
    }
}
