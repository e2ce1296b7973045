/* Multiplies codes by inputs that are rounded to int8 in blocks. The build compiles this with
 * ARITHMETIC as BYTE_QUADS, for a CPU with a dot product of bytes, and as I16_PAIRS for any other.
 *
 * A block of one panel is decoded into registers, and every row passes it there. So one kernel
 * serves one row, a few and many, and the weight is never expanded in memory. A block's sum is an
 * exact integer however it is found, so all sets with an FMA give the same bits. */
#include "kernels/input_blocks.h"

/* A dot product takes four cycles on two ports, so eight chains keep it busy. Sums of pairs wait
 * only on their additions. */
enum { ROWS_AT_ONCE = HAS_QUADS ? 8 / CODE_VECTORS : 1 };

typedef uint16_t half_lanes __attribute__((vector_size(VECTOR_BYTES)));

typedef struct weight_block {
    vector_bits quads[CODE_VECTORS][MF_BLOCK_QUADS];
    vector scales[2][CODE_VECTORS], offsets[CODE_VECTORS]; /* the last are for a whole block */
} weight_block;

/* These are constants once the functions below are inlined. */
typedef struct variant {
    mf_code_kind kind;
    bool has_offsets;
} variant;

typedef vector_bits block_sums[ROWS_AT_ONCE][CODE_VECTORS];

MF_INLINE void load_block(variant of, const mf_coding *coding, const code_cursor *at,
                          weight_block *to) {
    MF_UNROLL
    for (int v = 0; v < CODE_VECTORS; v++) {
        to->scales[0][v] = load_scales(of.kind, coding, at, 0, v, 0);
        if (of.kind == MF_6_BITS) to->scales[1][v] = load_scales(of.kind, coding, at, 0, v, 1);
        if (!of.has_offsets) continue;
        to->offsets[v] = load_offsets(coding, at, 0, v);
        if (coding->offsets == MF_ZERO_POINTS)
            to->offsets[v] = ((real)coding->zero - to->offsets[v]) * to->scales[0][v];
        to->offsets[v] *= MF_CODE_BLOCK;
    }
    MF_UNROLL
    for (int v = 0; v < CODE_VECTORS; v++) {
        load_quads(of.kind, coding, at, 0, v, to->quads[v]);
        if (!centres_levels(of.kind)) continue;
        MF_UNROLL
        for (int q = 0; q < MF_BLOCK_QUADS; q++) to->quads[v][q] = centred(to->quads[v][q], coding);
    }
}

MF_INLINE const input_block *row_of(mf_code_kind kind, const char *inputs, int row) {
    return (const input_block *)(inputs + row * input_bytes(kind));
}

MF_INLINE vector_bits splat_quad(const int8_t *codes, int64_t q) {
    return (vector_bits)splat_word((const char *)codes + 4 * q);
}

#if HAS_QUADS

/* Adds the products of `count` quads, from `first` on. */
MF_INLINE void add_quads(mf_code_kind kind, const weight_block *weights, const char *inputs,
                         int rows, int first, int count, block_sums sums) {
    MF_UNROLL
    for (int q = first; q < first + count; q++) {
        MF_UNROLL
        for (int r = 0; r < rows; r++) {
            vector_bits input = splat_quad(row_of(kind, inputs, r)->codes, q);
            MF_UNROLL
            for (int v = 0; v < CODE_VECTORS; v++)
                sums[r][v] = vector_dot_quads(weights->quads[v][q], input, sums[r][v]);
        }
    }
}

#else

/* Sums some quads in 16 bits, and adds that times `weight`. */
MF_INLINE void add_run(const weight_block *weights, const int8_t *codes, int first, int count,
                       uint32_t weight, vector_bits sums[CODE_VECTORS]) {
    half_lanes run[CODE_VECTORS] = {0};
    MF_UNROLL
    for (int q = first; q < first + count; q++) {
        vector_bits input = splat_quad(codes, q);
        MF_UNROLL
        for (int v = 0; v < CODE_VECTORS; v++)
            run[v] += (half_lanes)vector_dot_byte_pairs(weights->quads[v][q], input);
    }
    MF_UNROLL
    for (int v = 0; v < CODE_VECTORS; v++)
        sums[v] =
            vector_dot_pairs((vector_bits)run[v], (vector_bits){0} + weight * 0x10001, sums[v]);
}

/* A run is as long as cannot overflow: 16 * 15 * 127 and 16 * 255 * 8 are both under 2^15. */
MF_INLINE void add_quads(mf_code_kind kind, const weight_block *weights, const char *inputs,
                         int rows, int first, int count, block_sums sums) {
    const int length = takes_digits(kind) ? MF_BLOCK_QUADS : 128 >> level_bits(kind);
    MF_UNROLL
    for (int r = 0; r < rows; r++) {
        const int8_t *codes = row_of(kind, inputs, r)->codes;
        MF_UNROLL
        for (int q = first; q < first + count; q += length) {
            add_run(weights, codes, q, length, 1, sums[r]);
            if (takes_digits(kind)) add_run(weights, codes + MF_CODE_BLOCK, q, length, 16, sums[r]);
        }
    }
}

#endif

/* The two scales are multiplied first, so that their term overflows no sooner than it must. */
MF_INLINE void add_block(variant of, const weight_block *weights, const char *inputs, int rows,
                         vector totals[][CODE_VECTORS]) {
    const int parts = of.kind == MF_6_BITS ? 2 : 1;
    MF_UNROLL
    for (int part = 0; part < parts; part++) {
        block_sums sums;
        MF_UNROLL
        for (int i = 0; i < rows * CODE_VECTORS; i++)
            sums[i / CODE_VECTORS][i % CODE_VECTORS] = (vector_bits)splat_word(
                (const char *)&row_of(of.kind, inputs, i / CODE_VECTORS)->starts[part]);
        add_quads(of.kind, weights, inputs, rows, 4 * part, MF_BLOCK_QUADS / parts, sums);
        MF_UNROLL
        for (int r = 0; r < rows; r++) {
            const input_block *input = row_of(of.kind, inputs, r);
            MF_UNROLL
            for (int v = 0; v < CODE_VECTORS; v++) {
                vector total = vector_multiply_add(
                    as_floats(sums[r][v]), input->scale * weights->scales[part][v], totals[r][v]);
                totals[r][v] = of.has_offsets ? vector_multiply_add(vector_splat(input->mean),
                                                                    weights->offsets[v], total)
                                              : total;
            }
        }
    }
}

/* On Zen 5, 2048 takes an eighth longer for one row from memory, and 4096 as much for four. */
enum { FETCH_AHEAD = 8192 };

/* Sums `blocks` of one panel into `totals`, and leaves the cursor after them. */
MF_INLINE void sum_blocks(variant of, const mf_coding *given, code_cursor *cursor,
                          const char *inputs, int64_t rows, int64_t blocks,
                          vector totals[restrict][CODE_VECTORS]) {
    const mf_coding coding = *given;
    code_cursor at = *cursor;
    for (; blocks > 0; blocks--, next_block(&at)) {
        MF_UNROLL
        for (int line = 0; line <= mf_stored_bits(of.kind) * WORD_ROW; line += MF_CACHE_LINE)
            prefetch_line(at.words + FETCH_AHEAD + line, false);
        weight_block weights;
        load_block(of, &coding, &at, &weights);
        int64_t r = 0;
        MF_NO_UNROLL
        for (; ROWS_AT_ONCE > 1 && r + ROWS_AT_ONCE <= rows; r += ROWS_AT_ONCE) {
            add_block(of, &weights, inputs, ROWS_AT_ONCE, totals + r);
            inputs += ROWS_AT_ONCE * input_bytes(of.kind);
        }
        MF_NO_UNROLL
        for (; r < rows; r++) {
            add_block(of, &weights, inputs, 1, totals + r);
            inputs += input_bytes(of.kind);
        }
    }
    *cursor = at;
}

typedef void sum_function(const mf_coding *coding, code_cursor *cursor, const char *inputs,
                          int64_t rows, int64_t blocks, vector totals[][CODE_VECTORS]);

/* clang-format off */
#define EACH_VARIANT(X) \
    X(MF_4_BITS, 0) X(MF_4_BITS, 1) X(MF_4_BITS_TO_5, 0) X(MF_4_BITS_TO_8, 0) X(MF_5_BITS, 0) \
    X(MF_5_BITS, 1) X(MF_6_BITS, 0) X(MF_8_BITS, 0) X(MF_8_BITS, 1)
/* clang-format on */
#define DEFINE(kind, offsets)                                                               \
    static void sum_##kind##_##offsets(const mf_coding *coding, code_cursor *cursor,        \
                                       const char *inputs, int64_t rows, int64_t blocks,    \
                                       vector totals[restrict][CODE_VECTORS]) {             \
        sum_blocks((variant){kind, offsets}, coding, cursor, inputs, rows, blocks, totals); \
    }
#define ENTRY(kind, offsets) [kind][offsets] = sum_##kind##_##offsets,
EACH_VARIANT(DEFINE)

static void multiply(const char *inputs, const mf_panels *b, const mf_matrix *c, int64_t rows,
                     bool adding) {
    static sum_function *const functions[MF_CODE_KIND_COUNT][2] = {EACH_VARIANT(ENTRY)};
    const mf_coding *coding = b->coding;
    sum_function *sum = functions[coding->kind][coding->offsets != MF_NO_OFFSETS];
    int64_t blocks = mf_blocks_in(b->depth);
    for (int64_t panel = 0; panel < b->count; panel++) {
        code_cursor at = begin_codes(b, panel);
        for (int64_t block = 0; block < blocks; block += MF_CHAIN_BLOCK) {
            vector totals[MF_MAX_BLOCK_ROWS][CODE_VECTORS];
            memset(totals, 0, (size_t)rows * sizeof totals[0]);
            sum(coding, &at, inputs + block * rows * input_bytes(coding->kind), rows,
                mf_min(blocks - block, MF_CHAIN_BLOCK), totals);
            for (int64_t i = 0; i < rows * CODE_VECTORS; i++) {
                char *to = c->data + i / CODE_VECTORS * c->row + panel * WORD_ROW +
                           i % CODE_VECTORS * VECTOR_BYTES;
                vector total = totals[i / CODE_VECTORS][i % CODE_VECTORS];
                vector_store(to, adding || block ? vector_load(to) + total : total);
            }
        }
    }
}

#if HAS_QUADS
const mf_block_family IN_SET(block_quads) = {
    .name = "block-quads",
    .features = VECTOR_HAS_QUADS,
#else
const mf_block_family IN_SET(block_pairs) = {
    .name = "block-pairs",
#endif
    .input_bytes = bytes_of_input,
    .round_inputs = round_inputs,
    .multiply = multiply,
};
