/* Streams a weight of FP8 codes past a few rows, with the sums of the tiles in scaled.c. */
#pragma once

#include "kernels/scaled_spans.h"

/* More rows than these are faster as tiles on Zen 5. */
enum { STREAMED_ROWS = TILE_REGISTERS == 32 ? 6 : 4 };

enum {
    MOST_STREAMED_VECTORS = 4,
    CODES_AHEAD = 8192,        /* in all the panels together, on Zen 5 */
    FIRST_OF_TWO = BF16_WORDS, /* the bf16 instruction takes the second input first */
};

/* A few rows need four vectors for their chains. With AVX-512 on Zen 5, though, widening sets the
 * pace, and one run of memory comes a fifth faster than two. */
MF_INLINE int streamed_panels(int64_t rows) {
    return (VECTOR_BYTES < MF_CACHE_LINE && rows < 3 ? MOST_STREAMED_VECTORS : 2) / CODE_VECTORS;
}

/* The rows as f32, each block of every row in turn. They take the factor that the codes lack. */
static void widen_inputs(float *to, const char *a, const mf_panels *b, int64_t rows) {
    const float factor = code_divisor(mf_fp8_type(b->coding->kind));
    const int64_t block_bytes = MF_CODE_BLOCK * sizeof(real) / WORD_ELEMENTS;
    for (int64_t block = 0; block < mf_blocks_in(b->depth); block++) {
        for (int64_t r = 0; r < rows; r++) {
            const char *from = a + (block / MF_SPAN_BLOCKS * rows + r) * SPAN_BYTES +
                               block % MF_SPAN_BLOCKS * block_bytes;
            for (int64_t i = 0; i < block_bytes; i += VECTOR_BYTES / WORD_ELEMENTS, to += LANES)
                vector_store(to, load_as_f32(BF16_WORDS ? MF_BF16 : MF_F32, from + i) * factor);
        }
    }
}

typedef vector streamed_sums[STREAMED_ROWS][MOST_STREAMED_VECTORS];

MF_INLINE void stream_steps(mf_dtype fp8, int rows, streamed_sums sums, const float *inputs,
                            const char *const panels[], int64_t offset) {
    MF_UNROLL
    for (int p = 0; p < streamed_panels(rows); p++) {
        vector steps[LOADED_STEPS][CODE_VECTORS];
        load_steps(fp8, false, panels[p] + offset, steps);
        MF_UNROLL
        for (int i = 0; i < LOADED_STEPS * CODE_VECTORS; i++) {
            int step = (i / CODE_VECTORS) ^ FIRST_OF_TWO;
            int v = p * CODE_VECTORS + i % CODE_VECTORS;
            MF_UNROLL
            for (int r = 0; r < rows; r++)
                sums[r][v] = vector_accumulate(vector_splat(inputs[r * MF_CODE_BLOCK + step]),
                                               steps[step][i % CODE_VECTORS], sums[r][v]);
        }
    }
}

/* One block of each panel, `offset` bytes into it. */
MF_INLINE void stream_block(mf_dtype fp8, int rows, streamed_sums sums, const float *inputs,
                            const char *const panels[], int64_t offset, int64_t ahead) {
    const float *end = inputs + MF_CODE_BLOCK;
    MF_NO_UNROLL
    do {
        MF_UNROLL
        for (int p = 0; p < streamed_panels(rows); p++)
            prefetch_line(panels[p] + offset + ahead, true);
        MF_UNROLL
        for (int done = 0; done < MF_CACHE_LINE; done += VECTOR_BYTES, inputs += LOADED_STEPS)
            stream_steps(fp8, rows, sums, inputs, panels, offset + done);
        offset = opaque_stride(offset + MF_CACHE_LINE);
    } while (inputs < end);
}

/* A last run of panels that is short repeats its last, for which the totals have room. */
MF_INLINE void stream_panels(mf_dtype fp8, int rows, const float *inputs, const mf_panels *b,
                             int64_t first, mf_matrix totals) {
    const int count = streamed_panels(rows);
    const code_cursor at = begin_codes(b, first);
    const mf_dtype scale_type = b->coding->scale_type;
    const int64_t length = CODE_PANEL * mf_coded_bytes(b->coding, mf_blocks_in(b->depth));
    const int64_t reach = count > 1 ? mf_min(CODES_AHEAD / count, length) : CODES_AHEAD;
    const char *panels[MOST_STREAMED_VECTORS];
    for (int p = 0; p < count; p++) panels[p] = at.head + mf_min(p, b->count - first - 1) * b->next;
    for (int64_t offset = 0; offset < length;) {
        const int64_t head = offset;
        const int64_t end = mf_min(head + at.head_bytes + at.group_blocks * at.block_bytes, length);
        /* Near their end, the prefetch moves on to the next panels. */
        const int64_t ahead = head + reach < length ? reach : reach - length + count * b->next;
        streamed_sums sums;
        MF_UNROLL
        for (int i = 0; i < rows * count * CODE_VECTORS; i++)
            sums[i % rows][i / rows] = vector_splat(0);
        MF_NO_UNROLL
        for (offset += at.head_bytes; offset < end; offset += at.block_bytes) {
            stream_block(fp8, rows, sums, inputs, panels, offset, ahead);
            inputs += (int64_t)rows * MF_CODE_BLOCK;
        }
        MF_UNROLL
        for (int64_t v = 0; v < (int64_t)count * CODE_VECTORS; v++) {
            vector scales =
                load_fp8_scales(scale_type, panels[v / CODE_VECTORS] + head, v % CODE_VECTORS);
            MF_UNROLL
            for (int r = 0; r < rows; r++) {
                char *total = totals.data + r * totals.row + v * VECTOR_BYTES;
                vector_store(total, vector_multiply_add(sums[r][v], scales, vector_load(total)));
            }
        }
    }
}

typedef void stream_function(const float *inputs, const mf_panels *b, int64_t first,
                             mf_matrix totals);

#define STREAM(fp8, rows)                                                                     \
    static void stream_##fp8##_##rows(const float *inputs, const mf_panels *b, int64_t first, \
                                      mf_matrix totals) {                                     \
        if ((rows) <= STREAMED_ROWS) stream_panels(fp8, rows, inputs, b, first, totals);      \
    }
#define STREAM_ENTRY(fp8, rows) stream_##fp8##_##rows,
#define EACH_HEIGHT(X, of) X(of, 1) X(of, 2) X(of, 3) X(of, 4) X(of, 5) X(of, 6)
EACH_HEIGHT(STREAM, MF_F8_E4M3FN)
EACH_HEIGHT(STREAM, MF_F8_E5M2)

static void stream(const char *a, const mf_panels *b, const mf_matrix *totals, int64_t rows,
                   float *room) {
    static stream_function *const functions[2][6] = {{EACH_HEIGHT(STREAM_ENTRY, MF_F8_E4M3FN)},
                                                     {EACH_HEIGHT(STREAM_ENTRY, MF_F8_E5M2)}};
    stream_function *run = functions[b->coding->kind == MF_E5M2_BITS][rows - 1];
    widen_inputs(room, a, b, rows);
    for (int64_t panel = 0; panel < b->count; panel += streamed_panels(rows))
        run(room, b, panel, mf_matrix_at(*totals, 0, panel * CODE_PANEL));
}
