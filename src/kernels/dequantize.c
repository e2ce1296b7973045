/* Turns codes into f32 weights, for inputs that stay as they are: into panels for many rows, and in
 * registers for a few. Both then have the sums of the f32 microkernels. */
#include "kernels/codes.h"

/* With four vectors, even one row has chains enough. */
enum { MOST_VECTORS = 4, MOST_ROWS = TILE_REGISTERS == 32 ? 5 : 4, HALF_BLOCK = MF_CODE_BLOCK / 2 };

/* One block of a vector of outputs. */
typedef struct decoded {
    vector_bits quads[MF_BLOCK_QUADS];
    vector scales[2], negative_zeros, offsets;
} decoded;

MF_INLINE void decode_as(mf_code_kind kind, const mf_coding *coding, const code_cursor *at,
                         int64_t shift, int64_t v, decoded *to) {
    vector_bits quads[MF_BLOCK_QUADS];
    load_quads(kind, coding, at, shift, v, quads);
    vector first = load_scales(kind, coding, at, shift, v, 0);
    vector second = load_scales(kind, coding, at, shift, v, 1);
    vector given = coding->offsets ? load_offsets(coding, at, shift, v) : vector_splat(0);
    to->negative_zeros =
        -(coding->offsets == MF_ZERO_POINTS ? given : vector_splat((real)coding->zero));
    /* -0 is the number that changes no sum. */
    to->offsets = coding->offsets >= MF_OFFSETS ? given : vector_splat(-0.0F);
    to->scales[0] = first;
    to->scales[1] = second;
    MF_UNROLL
    for (int q = 0; q < MF_BLOCK_QUADS; q++) to->quads[q] = quads[q];
}

/* Decodes a block of some vectors. Past the last of `panels`, that one is repeated. */
static MF_NOINLINE void decode(const mf_panels *b, const code_cursor *cursor, int64_t panels,
                               int64_t vectors, decoded to[]) {
    const mf_coding coding = *b->coding;
    const code_cursor at = *cursor;
#define DECODE(kind)                                                                      \
    case kind:                                                                            \
        for (int64_t v = 0; v < vectors; v++)                                             \
            decode_as(kind, &coding, &at, mf_min(v / CODE_VECTORS, panels - 1) * b->next, \
                      v % CODE_VECTORS, &to[v]);                                          \
        return;
    switch (coding.kind) {
        EACH_CODE_KIND(DECODE)
    case MF_NO_CODES:
    case MF_CODE_KIND_COUNT: __builtin_unreachable();
    }
}

/* The weights for byte `j` of quad `q`. Wherever there is an offset the product is exact, so a
 * multiply-add that is not fused gives the same. */
MF_INLINE vector weights_at(const decoded *block, int64_t q, int j) {
    vector_bits quad = block->quads[q];
    vector levels = as_floats(j == 3 ? quad >> 24 : quad & 0xffU << 8 * j);
    /* A byte in the middle stays where it is, since an FMA can bring it down for nothing. */
    vector centred = j == 0 || j == 3
                         ? levels + block->negative_zeros
                         : vector_multiply_add(levels, vector_splat(1.0F / (real)(1 << 8 * j)),
                                               block->negative_zeros);
    return vector_multiply_add(centred, block->scales[q / 4], block->offsets);
}

void IN_SET(expand_codes)(char *to, const mf_panels *b) {
    enum { ROW = TILE_VECTORS * VECTOR_BYTES, IN_F32_PANEL = TILE_VECTORS / CODE_VECTORS };
    for (int64_t panel = 0; panel < b->count; panel += IN_F32_PANEL, to += b->depth * ROW) {
        code_cursor at = begin_codes(b, panel);
        for (int64_t k = 0; k < b->depth; k += MF_CODE_BLOCK, next_block(&at)) {
            decoded blocks[TILE_VECTORS];
            decode(b, &at, b->count - panel, TILE_VECTORS, blocks);
            int64_t steps = mf_min(b->depth - k, MF_CODE_BLOCK);
            MF_NO_UNROLL
            for (int64_t q = 0; 4 * q < steps; q++) {
                MF_UNROLL
                for (int j = 0; j < 4; j++) {
                    if (4 * q + j == steps) break;
                    MF_UNROLL
                    for (int64_t v = 0; v < TILE_VECTORS; v++)
                        vector_store(to + (k + 4 * q + j) * ROW + v * VECTOR_BYTES,
                                     weights_at(&blocks[v], q, j));
                }
            }
        }
    }
}

/* One chain's length of some panels, against some rows. */
typedef struct stream_work {
    const mf_panels *b;
    code_cursor at;
    int64_t panels, steps;
    const char *a;
    char *c;
    int64_t a_row, c_row;
    bool adding;
} stream_work;

typedef vector stream_sums[MOST_ROWS][MOST_VECTORS];

MF_INLINE int stream_vectors(int64_t rows) {
    return TILE_REGISTERS == 32 || rows <= 2 ? MOST_VECTORS : MOST_VECTORS / 2;
}

MF_INLINE void stream_block(int rows, int vectors, stream_sums sums, const decoded blocks[],
                            const char *a, int64_t a_row, int64_t steps) {
    MF_NO_UNROLL
    for (int64_t q = 0; 4 * q < steps; q++) {
        MF_UNROLL
        for (int j = 0; j < 4; j++) {
            if (4 * q + j == steps) return;
            vector weights[MOST_VECTORS];
            MF_UNROLL
            for (int v = 0; v < vectors; v++) weights[v] = weights_at(&blocks[v], q, j);
            MF_UNROLL
            for (int r = 0; r < rows; r++) {
                vector input = splat_word(a + r * a_row + (4 * q + j) * (int64_t)sizeof(real));
                MF_UNROLL
                for (int v = 0; v < vectors; v++)
                    sums[r][v] = vector_accumulate(input, weights[v], sums[r][v]);
            }
        }
    }
}

/* Leaves `at` after the stretch. */
MF_INLINE void stream_rows(int rows, const stream_work *work, code_cursor *at) {
    const int vectors = stream_vectors(rows);
    stream_sums sums = {0};
    for (int64_t k = 0; k < work->steps; k += MF_CODE_BLOCK, next_block(at)) {
        decoded blocks[MOST_VECTORS];
        decode(work->b, at, work->panels, vectors, blocks);
        stream_block(rows, vectors, sums, blocks, work->a + k * (int64_t)sizeof(real), work->a_row,
                     mf_min(work->steps - k, MF_CODE_BLOCK));
    }
    MF_UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        if (v / CODE_VECTORS >= work->panels) break;
        MF_UNROLL
        for (int r = 0; r < rows; r++) {
            char *to = work->c + r * work->c_row + v * VECTOR_BYTES;
            vector_store(to, work->adding ? vector_load(to) + sums[r][v] : sums[r][v]);
        }
    }
}

static MF_NOINLINE void stream_tile(int64_t rows, const stream_work *work, code_cursor *at) {
    MF_UNROLL
    for (int r = 1; r <= MOST_ROWS; r++)
        if (r == rows) stream_rows(r, work, at);
}

void IN_SET(stream_codes)(const mf_matrix *a, const mf_panels *b, const mf_matrix *c, int64_t rows,
                          bool adding) {
    int64_t tiles = mf_divide_up(rows, MOST_ROWS);
    stream_work work = {.b = b, .a_row = a->row, .c_row = c->row};
    for (int64_t tile = 0, row = 0; tile < tiles; tile++) {
        int64_t height = mf_part_start(rows, tiles, tile + 1) - row;
        for (int64_t panel = 0; panel < b->count; panel += stream_vectors(height) / CODE_VECTORS) {
            code_cursor at = begin_codes(b, panel);
            work.panels = b->count - panel;
            work.c = c->data + row * c->row + panel * WORD_ROW;
            for (int64_t k = 0; k < b->depth; k += MF_CHAIN_BLOCK) {
                work.steps = mf_min(b->depth - k, MF_CHAIN_BLOCK);
                work.a = a->data + row * a->row + k * (int64_t)sizeof(real);
                work.adding = adding || k > 0;
                stream_tile(height, &work, &at);
            }
        }
        row += height;
    }
}
