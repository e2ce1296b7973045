/* Turns codes into f32 weights, for inputs that stay as they are: into panels for many rows, and in
 * registers for a few. Both then have the sums of the f32 microkernels. */
#include "kernels/codes.h"

/* One row needs four vectors for its chains. More rows take two, and as many as fit. */
enum { MOST_VECTORS = 4, MOST_ROWS = TILE_REGISTERS == 32 ? 8 : TILE_REGISTERS / 3 };
enum { HALF_BLOCK = MF_CODE_BLOCK / 2 };

/* One block of some vectors of outputs. Every kind of code looks alike here, so the loops that
 * follow are not compiled for each. Without offsets, a level has its zero taken off already. */
typedef struct decoded {
    _Alignas(VECTOR_BYTES) char levels[MOST_VECTORS / CODE_VECTORS][MF_CODE_BLOCK * CODE_PANEL];
    vector scales[2][MOST_VECTORS], zeros[MOST_VECTORS], offsets[MOST_VECTORS];
} decoded;

/* Some neighbouring panels. Past the last of them, that one is repeated. */
typedef struct reader {
    mf_coding coding;
    code_cursor at;
    int64_t shifts[MOST_VECTORS];
    /* A few rows fetch the panels that follow, as one run of memory, so much with each block. */
    const char *ahead;
    int64_t pace;
} reader;

MF_INLINE reader begin_reading(const mf_panels *b, int64_t panel) {
    reader from = {*b->coding, .at = begin_codes(b, panel)};
    for (int v = 0; v < MOST_VECTORS; v++)
        from.shifts[v] = mf_min(v / CODE_VECTORS, b->count - panel - 1) * b->next;
    return from;
}

MF_INLINE void decode_as(mf_code_kind kind, bool has_offsets, const reader *from, int64_t index,
                         decoded *to) {
    const mf_coding *coding = &from->coding;
    int64_t shift = from->shifts[index];
    int64_t v = index % CODE_VECTORS;
    vector_bits quads[MF_BLOCK_QUADS];
    load_quads(kind, coding, &from->at, shift, v, quads);
    vector first = load_scales(kind, coding, &from->at, shift, v, 0);
    vector second = kind == MF_6_BITS ? load_scales(kind, coding, &from->at, shift, v, 1) : first;
    if (has_offsets) {
        vector given = load_offsets(coding, &from->at, shift, v);
        bool are_zeros = coding->offsets == MF_ZERO_POINTS;
        to->zeros[index] = are_zeros ? given : vector_splat(0);
        to->offsets[index] = are_zeros ? vector_splat(-0.0F) : given; /* -0 changes no sum */
    }
    to->scales[0][index] = first;
    to->scales[1][index] = second;
    MF_UNROLL
    for (int64_t q = 0; q < MF_BLOCK_QUADS; q++)
        vector_store(to->levels[index / CODE_VECTORS] + q * WORD_ROW + v * VECTOR_BYTES,
                     (vector)(has_offsets ? quads[q] : centred(quads[q], coding)));
}

MF_INLINE void decode(bool has_offsets, reader *restrict from, int64_t vectors,
                      decoded *restrict to) {
#define DECODE(kind)                                                                     \
    case kind:                                                                           \
        if (has_offsets && !may_have_offsets(kind)) __builtin_unreachable();             \
        MF_NO_UNROLL                                                                     \
        for (int64_t v = 0; v < vectors; v++) decode_as(kind, has_offsets, from, v, to); \
        break;
    switch (from->coding.kind) {
        EACH_CODE_KIND(DECODE)
    case MF_NO_CODES:
    case MF_E4M3_BITS:
    case MF_E5M2_BITS:
    case MF_CODE_KIND_COUNT: __builtin_unreachable();
    }
    next_block(&from->at);
}

/* Wherever an offset is added the product is exact, so a multiply-add that is not fused gives the
 * same. */
MF_INLINE vector weights_at(bool has_offsets, const decoded *block, int64_t half, int64_t step,
                            int64_t v) {
    const char *from =
        block->levels[v / CODE_VECTORS] + step * CODE_PANEL + v % CODE_VECTORS * LANES;
    vector levels = as_floats(vector_widen_8(from, !has_offsets));
    if (!has_offsets) return levels * block->scales[half][v];
    return vector_multiply_add(levels - block->zeros[v], block->scales[half][v], block->offsets[v]);
}

MF_INLINE void expand(bool has_offsets, char *to, const mf_panels *b) {
    for (int64_t panel = 0; panel < b->count; panel += TILE_VECTORS / CODE_VECTORS) {
        reader from = begin_reading(b, panel);
        for (int64_t left = b->depth; left > 0; left -= MF_CODE_BLOCK) {
            decoded block;
            decode(has_offsets, &from, TILE_VECTORS, &block);
            MF_NO_UNROLL
            for (int64_t step = 0; step < mf_min(left, MF_CODE_BLOCK); step++) {
                MF_UNROLL
                for (int v = 0; v < TILE_VECTORS; v++, to += VECTOR_BYTES)
                    vector_store(to, weights_at(has_offsets, &block, step / HALF_BLOCK, step, v));
            }
        }
    }
}

void IN_SET(expand_codes)(char *to, const mf_panels *b) {
    if (b->coding->offsets)
        expand(true, to, b);
    else
        expand(false, to, b);
}

/* The sums of a few rows. They wait in memory while the next block is decoded. */
typedef vector tile_sums[MOST_ROWS][MOST_VECTORS];

MF_INLINE int stream_vectors(int64_t rows) { return rows == 1 ? MOST_VECTORS : 2; }

MF_INLINE void add_steps(bool has_offsets, int rows, tile_sums kept, const decoded *block,
                         const char *a, int64_t a_row, int64_t steps) {
    const int vectors = stream_vectors(rows);
    tile_sums sums;
    MF_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i / vectors][i % vectors] = kept[i / vectors][i % vectors];
    MF_NO_UNROLL
    for (int64_t half = 0, step = 0; step < steps; half++) {
        int64_t end = mf_min(steps, step + HALF_BLOCK);
        MF_NO_UNROLL
        do {
            vector weights[MOST_VECTORS];
            MF_UNROLL
            for (int v = 0; v < vectors; v++)
                weights[v] = weights_at(has_offsets, block, half, step, v);
            MF_UNROLL
            for (int r = 0; r < rows; r++) {
                vector input = splat_word(a + r * a_row);
                MF_UNROLL
                for (int v = 0; v < vectors; v++)
                    sums[r][v] = vector_accumulate(input, weights[v], sums[r][v]);
            }
            a = opaque(a + sizeof(real));
        } while (++step < end);
    }
    MF_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        kept[i / vectors][i % vectors] = sums[i / vectors][i % vectors];
}

typedef void tile_function(tile_sums sums, const decoded *block, const char *a, int64_t a_row,
                           int64_t steps);

#define TILE(offsets, rows)                                                                  \
    static void tile_##offsets##_##rows(tile_sums sums, const decoded *block, const char *a, \
                                        int64_t a_row, int64_t steps) {                      \
        if ((rows) <= MOST_ROWS) add_steps(offsets, rows, sums, block, a, a_row, steps);     \
    }
#define ENTRY(offsets, rows) tile_##offsets##_##rows,
/* clang-format off */
#define EACH_HEIGHT(X, offsets) \
    X(offsets, 1) X(offsets, 2) X(offsets, 3) X(offsets, 4) \
    X(offsets, 5) X(offsets, 6) X(offsets, 7) X(offsets, 8)
/* clang-format on */
EACH_HEIGHT(TILE, 0)
EACH_HEIGHT(TILE, 1)
static tile_function *const tile_functions[2][8] = {{EACH_HEIGHT(ENTRY, 0)},
                                                    {EACH_HEIGHT(ENTRY, 1)}};

/* Adds one chain's length of some panels to c, or stores it there. `vectors` are those that it has.
 */
MF_INLINE void stream_chain(bool has_offsets, reader *from, const mf_matrix *a, const mf_matrix *c,
                            int64_t rows, int64_t vectors, int64_t steps, bool adding) {
    int64_t tiles = mf_max(mf_divide_up(rows, MOST_ROWS), 1);
    int64_t height = rows / tiles;
    int64_t taller = rows % tiles;
    vector sums[MF_MAX_STREAMED_ROWS][MOST_VECTORS];
    memset(sums, 0, (size_t)rows * sizeof sums[0]);
    for (int64_t k = 0; k < steps; k += MF_CODE_BLOCK) {
        decoded block;
        for (int64_t line = 0; line < from->pace; line += MF_CACHE_LINE)
            prefetch_line(from->ahead + line, true);
        from->ahead += from->pace;
        decode(has_offsets, from, stream_vectors(rows), &block);
        for (int64_t tile = 0, row = 0; tile < tiles; row += height + (tile++ < taller))
            tile_functions[has_offsets][height + (tile < taller) - 1](
                sums + row, &block, mf_matrix_at(*a, row, k).data, a->row,
                mf_min(steps - k, MF_CODE_BLOCK));
    }
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t v = 0; v < vectors; v++) {
            char *to = c->data + r * c->row + v * VECTOR_BYTES;
            vector_store(to, adding ? vector_load(to) + sums[r][v] : sums[r][v]);
        }
    }
}

void IN_SET(stream_codes)(const mf_matrix *a, const mf_panels *b, const mf_matrix *c, int64_t rows,
                          bool adding) {
    int64_t at_once = stream_vectors(rows) / CODE_VECTORS;
    for (int64_t panel = 0; panel < b->count; panel += at_once) {
        reader from = begin_reading(b, panel);
        from.ahead = from.at.words + at_once * b->next;
        from.pace = at_once * (from.at.block_bytes + from.at.head_bytes / from.at.group_blocks);
        mf_matrix sums = mf_matrix_at(*c, 0, panel * CODE_PANEL);
        int64_t vectors = mf_min((b->count - panel) * CODE_VECTORS, stream_vectors(rows));
        for (int64_t k = 0; k < b->depth; k += MF_CHAIN_BLOCK) {
            mf_matrix inputs = mf_matrix_at(*a, 0, k);
            int64_t steps = mf_min(b->depth - k, MF_CHAIN_BLOCK);
            if (b->coding->offsets)
                stream_chain(true, &from, &inputs, &sums, rows, vectors, steps, adding || k);
            else
                stream_chain(false, &from, &inputs, &sums, rows, vectors, steps, adding || k);
        }
    }
}
