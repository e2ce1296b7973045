/* Streams a weight of FP8 codes past a few rows, with the sums of the tiles in scaled.c. */
#pragma once

#include "kernels/fp8_codes.h"
#include "kernels/scaled_family.h"

enum {
    SPAN_STEPS = MF_SPAN / WORD_ELEMENTS,
    SPAN_BYTES = SPAN_STEPS * sizeof(real) + MF_CACHE_LINE,
    STREAMED_ROWS = TILE_REGISTERS == 32 ? MF_MAX_SCALED_STREAM : 2,
    STREAMED_VECTORS = 4, /* one row needs so many chains */
    STREAMED_PANELS = STREAMED_VECTORS / CODE_VECTORS,
    CODES_AHEAD = 1024,
    FIRST_OF_TWO = BF16_WORDS, /* the bf16 instruction takes the second input first */
};

/* One of two neighbouring inputs, in every lane. */
MF_INLINE vector splat_input(const char *two, int64_t which) {
    if (!BF16_WORDS) return splat_word(two + which * (int64_t)sizeof(real));
    return split_half(MF_BF16, splat_word(two), (int)which);
}

typedef vector streamed_sums[STREAMED_ROWS][STREAMED_VECTORS];

MF_INLINE void stream_two_steps(mf_code_kind kind, int rows, streamed_sums sums, const char *a,
                                const char *const b[STREAMED_PANELS], int64_t offset) {
    vector inputs[STREAMED_ROWS][2];
    MF_UNROLL
    for (int64_t i = 0; i < 2L * rows; i++)
        inputs[i / 2][i % 2] = splat_input(a + i / 2 * SPAN_BYTES, i % 2) * code_divisor(kind);
    MF_UNROLL
    for (int p = 0; p < STREAMED_PANELS; p++) {
        vector steps[2][CODE_VECTORS];
        load_two_steps(kind, false, b[p] + offset, steps);
        MF_UNROLL
        for (int i = 0; i < 2 * CODE_VECTORS; i++) {
            int step = (i / CODE_VECTORS) ^ FIRST_OF_TWO;
            int v = p * CODE_VECTORS + i % CODE_VECTORS;
            MF_UNROLL
            for (int r = 0; r < rows; r++)
                sums[r][v] =
                    vector_accumulate(inputs[r][step], steps[step][i % CODE_VECTORS], sums[r][v]);
        }
    }
}

/* Sums so many bytes of each panel, which start at a block. */
MF_INLINE void stream_group(mf_code_kind kind, int rows, streamed_sums sums, const char *a,
                            const char *const b[STREAMED_PANELS], int64_t offset, int64_t bytes) {
    MF_UNROLL
    for (int i = 0; i < rows * STREAMED_VECTORS; i++)
        sums[i / STREAMED_VECTORS][i % STREAMED_VECTORS] = vector_splat(0);
    int64_t end = offset + bytes;
    MF_NO_UNROLL
    do {
        MF_UNROLL
        for (int p = 0; p < STREAMED_PANELS; p++) prefetch_line(b[p] + offset + CODES_AHEAD, false);
        MF_UNROLL
        for (int done = 0; done < MF_CACHE_LINE; done += 2 * CODE_PANEL) {
            stream_two_steps(kind, rows, sums, a, b, offset + done);
            a += 2 * sizeof(real) / WORD_ELEMENTS;
        }
        offset = opaque_stride(offset + MF_CACHE_LINE);
    } while (offset < end);
}

/* A last run of panels that is short repeats its last, for which the totals have room. */
MF_INLINE void stream_panels(mf_code_kind kind, int rows, const char *a, const mf_panels *b,
                             int64_t first, mf_matrix totals) {
    const code_cursor at = begin_codes(b, first);
    const mf_dtype scale_type = b->coding->scale_type;
    const int64_t blocks = mf_blocks_in(b->depth);
    const char *panels[STREAMED_PANELS];
    for (int p = 0; p < STREAMED_PANELS; p++)
        panels[p] = at.head + mf_min(p, b->count - first - 1) * b->next;
    for (int64_t block = 0, head = 0; block < blocks; block += at.group_blocks) {
        const char *inputs = a + block / MF_SPAN_BLOCKS * rows * SPAN_BYTES +
                             block % MF_SPAN_BLOCKS * (SPAN_STEPS / MF_SPAN_BLOCKS * 4L);
        int64_t bytes = mf_min(at.group_blocks, blocks - block) * at.block_bytes;
        streamed_sums sums;
        stream_group(kind, rows, sums, inputs, panels, head + at.head_bytes, bytes);
        MF_UNROLL
        for (int64_t v = 0; v < STREAMED_VECTORS; v++) {
            vector scales =
                load_fp8_scales(scale_type, panels[v / CODE_VECTORS] + head, v % CODE_VECTORS);
            MF_UNROLL
            for (int r = 0; r < rows; r++) {
                char *total = totals.data + r * totals.row + v * VECTOR_BYTES;
                vector_store(total, vector_multiply_add(sums[r][v], scales, vector_load(total)));
            }
        }
        head += at.head_bytes + bytes;
    }
}

typedef void stream_function(const char *a, const mf_panels *b, int64_t first, mf_matrix totals);

#define STREAM(kind, rows)                                                               \
    static void stream_##kind##_##rows(const char *a, const mf_panels *b, int64_t first, \
                                       mf_matrix totals) {                               \
        if ((rows) <= STREAMED_ROWS) stream_panels(kind, rows, a, b, first, totals);     \
    }
#define STREAM_ENTRY(kind, rows) stream_##kind##_##rows,
#define EACH_STREAM(X, kind) X(kind, 1) X(kind, 2) X(kind, 3) X(kind, 4)
EACH_STREAM(STREAM, MF_E4M3_BITS)
EACH_STREAM(STREAM, MF_E5M2_BITS)

static void stream(const char *a, const mf_panels *b, const mf_matrix *totals, int64_t rows) {
    static stream_function *const functions[2][MF_MAX_SCALED_STREAM] = {
        {EACH_STREAM(STREAM_ENTRY, MF_E4M3_BITS)}, {EACH_STREAM(STREAM_ENTRY, MF_E5M2_BITS)}};
    stream_function *run = functions[b->coding->kind == MF_E5M2_BITS][rows - 1];
    for (int64_t panel = 0; panel < b->count; panel += STREAMED_PANELS)
        run(a, b, panel, mf_matrix_at(*totals, 0, panel * CODE_PANEL));
}
