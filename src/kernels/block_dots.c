/* Multiplies codes by inputs that are rounded to int8 in blocks. The build compiles this with
 * ARITHMETIC as BYTE_MATRICES or BYTE_QUADS, for a CPU with such a product of bytes, and as
 * I16_PAIRS for any other.
 *
 * A block of one panel is decoded into registers, and every row passes it there. So one kernel
 * serves one row, a few and many, and the weight is never expanded in memory. A block's sum is an
 * exact integer however it is found, so all sets with an FMA give the same bits. */
#include "kernels/input_blocks.h"

#if ARITHMETIC == BYTE_MATRICES
#include "kernels/matrices.h"
#endif

/* A dot product takes four cycles on two ports, so eight chains keep it busy. Sixteen registers
 * have room for four, which overlap with the next rows'. Sums of pairs wait only on their
 * additions. */
enum { ROWS_AT_ONCE = BYTE_WORDS ? MF_BLOCK_ROW_STEP : 1 };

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

#if ARITHMETIC == BYTE_MATRICES

_Static_assert((int)ROWS_AT_ONCE == FEWEST_MATRIX_ROWS, "those rows repay the zips");

MF_INLINE void zip_weights(weight_block *weights) {
    MF_UNROLL
    for (int i = 0; i < CODE_VECTORS * MF_BLOCK_QUADS; i += 2)
        zip_steps(&weights->quads[i / MF_BLOCK_QUADS][i % MF_BLOCK_QUADS]);
}

/* add_quads for two rows, against weights that are zipped. */
MF_INLINE void add_row_pair(const weight_block *weights, const int8_t *upper, const int8_t *lower,
                            int first, int count, vector_bits sums[2][CODE_VECTORS]) {
    MF_UNROLL
    for (int v = 0; v < CODE_VECTORS; v++) zip_sums(&sums[0][v], &sums[1][v]);
    MF_UNROLL
    for (int64_t q = first; q < first + count; q += 2) {
        vector_bits pair = load_row_pair(upper + 4 * q, lower + 4 * q);
        MF_UNROLL
        for (int i = 0; i < 2 * CODE_VECTORS; i++)
            sums[i % 2][i / 2] =
                vector_dot_matrices(pair, weights->quads[i / 2][q + i % 2], sums[i % 2][i / 2]);
    }
    MF_UNROLL
    for (int v = 0; v < CODE_VECTORS; v++) zip_sums(&sums[0][v], &sums[1][v]);
}

#endif

#if BYTE_WORDS

/* Adds the products of `count` quads, from `first` on. */
MF_INLINE void add_quads(mf_code_kind kind, const weight_block *weights, const char *inputs,
                         int rows, int first, int count, block_sums sums) {
#if ARITHMETIC == BYTE_MATRICES
    if (rows == ROWS_AT_ONCE) {
        MF_UNROLL
        for (int r = 0; r < rows; r += 2)
            add_row_pair(weights, row_of(kind, inputs, r)->codes,
                         row_of(kind, inputs, r + 1)->codes, first, count, sums + r);
        return;
    }
#endif
    /* One vector of one row would wait on a single chain, so its odd quads have their own. */
    const bool splits = rows * CODE_VECTORS == 1;
    vector_bits odd = {0};
    MF_UNROLL
    for (int q = first; q < first + count; q++) {
        MF_UNROLL
        for (int r = 0; r < rows; r++) {
            vector_bits input = splat_quad(row_of(kind, inputs, r)->codes, q);
            MF_UNROLL
            for (int v = 0; v < CODE_VECTORS; v++) {
                vector_bits *chain = splits && q % 2 ? &odd : &sums[r][v];
                *chain = vector_dot_quads(weights->quads[v][q], input, *chain);
            }
        }
    }
    sums[0][0] += odd;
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

/* One block of some rows, a constant number at once. Returns the inputs that follow. */
MF_INLINE const char *add_rows(variant of, const weight_block *weights, const char *inputs,
                               int at_once, int64_t rows, vector totals[][CODE_VECTORS]) {
    MF_NO_UNROLL
    for (int64_t r = 0; r < rows; r += at_once, inputs += at_once * input_bytes(of.kind))
        add_block(of, weights, inputs, at_once, totals + r);
    return inputs;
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
#if ARITHMETIC == BYTE_MATRICES
        /* The spare rows take the dot product, so they go before the weights are zipped. */
        int64_t spare = rows & (ROWS_AT_ONCE - 1);
        inputs = add_rows(of, &weights, inputs, 1, spare, totals);
        if (spare == rows) continue;
        zip_weights(&weights);
        inputs = add_rows(of, &weights, inputs, ROWS_AT_ONCE, rows - spare, totals + spare);
#else
        int64_t whole = ROWS_AT_ONCE > 1 ? rows & -ROWS_AT_ONCE : 0;
        inputs = add_rows(of, &weights, inputs, ROWS_AT_ONCE, whole, totals);
        inputs = add_rows(of, &weights, inputs, 1, rows - whole, totals + whole);
#endif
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

#if ARITHMETIC == BYTE_MATRICES
const mf_block_family IN_SET(block_matrices) = {
    .name = "block-matrices",
    .features = VECTOR_HAS_QUADS | VECTOR_HAS_MATRICES,
#elif ARITHMETIC == BYTE_QUADS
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
