/* Compiled once for each vector header and type, into the table named by OPERATIONS. */
#include "operations.h"

#include "kernels/vector.h"

#include <stdlib.h>
#include <string.h>

static void load_vectors(vector *vectors, const real *from, int count) {
    for (int i = 0; i < count; i++, from += LANES) vectors[i] = vector_load(from);
}

static void by_lane(lane_operation operation, void *result, const void *four_vectors) {
    vector v[4];
    load_vectors(v, four_vectors, 4);
    switch (operation) {
    case OPERATION_SPLAT: v[0] = vector_splat(v[0][0]); break;
    case OPERATION_MULTIPLY_ADD: v[0] = vector_multiply_add(v[0], v[1], v[2]); break;
    case OPERATION_ACCUMULATE: v[0] = vector_accumulate(v[0], v[1], v[2]); break;
    case OPERATION_MAX: v[0] = vector_max(v[0], v[1]); break;
    case OPERATION_MIN: v[0] = vector_min(v[0], v[1]); break;
    case OPERATION_SELECT_LESS: v[0] = vector_select_less(v[0], v[1], v[2], v[3]); break;
    case OPERATION_SQRT: v[0] = vector_sqrt(v[0]); break;
    case OPERATION_STORE_AROUND: vector_store_around(&v[0], v[1]); break;
    }
    vector_store(result, v[0]);
}

static void load_first(void *result, const void *from, int count) {
    vector_store(result, vector_load_first(from, vector_first(count)));
}

static void pad_quietly(void *result, const void *value, int count) {
    vector_store(result, vector_pad_quietly(vector_load(value), vector_first(count)));
}

static void load_bytes(void *result, const void *from, int count) {
    vector_store(result,
                 count <= VECTOR_BYTES / 4   ? vector_load_bytes(from, count, VECTOR_BYTES / 4)
                 : count <= VECTOR_BYTES / 2 ? vector_load_bytes(from, count, VECTOR_BYTES / 2)
                                             : vector_load_bytes(from, count, VECTOR_BYTES));
}

static void store_first(void *to, const void *value, int count) {
    vector_store_first(to, vector_load(value), vector_first(count));
}

static void swaps(void *results, const void *value) {
    real *to = results;
    MF_UNROLL
    for (int bytes = sizeof(real); bytes < VECTOR_BYTES; bytes *= 2, to += LANES)
        vector_store(to, vector_swap(vector_load(value), bytes));
}

static void transpose(void *result, const void *rows) {
    vector square[LANES];
    load_vectors(square, rows, LANES);
    vector_transpose(square);
    real *to = result;
    for (int i = 0; i < LANES; i++, to += LANES) vector_store(to, square[i]);
}

static void sum_four(void *sums, const void *four_vectors) {
    vector values[4];
    load_vectors(values, four_vectors, 4);
    vector_sum_four(sums, values);
}

#if MF_REAL_BITS == 32

static vector_bits word(const void *operands, int64_t index) {
    return (vector_bits)vector_load((const char *)operands + index * VECTOR_BYTES);
}

/* Halves fill the first half of the result, and leave zeros in the rest. */
static void narrow(narrow_operation operation, void *result, const void *from) {
    vector_bits bits = {0};
    vector_halves halves[2] = {{0}, {0}};
    switch (operation) {
    case OPERATION_WIDEN_I8: bits = vector_widen_8(from, true); break;
    case OPERATION_WIDEN_U8: bits = vector_widen_8(from, false); break;
    case OPERATION_WIDEN_I16: bits = vector_widen_16(from, true); break;
    case OPERATION_WIDEN_U16: bits = vector_widen_16(from, false); break;
    case OPERATION_I8_TO_PAIRS: bits = vector_widen_8_to_pairs(from, true); break;
    case OPERATION_U8_TO_PAIRS: bits = vector_widen_8_to_pairs(from, false); break;
    case OPERATION_I8_TO_HALVES:
    case OPERATION_TO_F16:
        halves[0] = operation == OPERATION_TO_F16 ? vector_to_f16(vector_load(from))
                                                  : vector_widen_8_to_halves(from);
        bits = word(halves, 0);
        break;
    case OPERATION_FROM_F16:
        memcpy(halves, from, sizeof halves[0]);
        bits = (vector_bits)vector_from_f16(halves[0]);
        break;
    case OPERATION_TO_BF16:
        bits = vector_to_bf16((vector)word(from, 0), (vector)word(from, 1));
        break;
    case OPERATION_HAS_NAN:
        bits[0] = vector_has_nan((vector)word(from, 0), (vector)word(from, 1));
        break;
    case OPERATION_LOOK_UP: bits = vector_look_up(from, word(from, 1) & 0x0f0f0f0f); break;
    case OPERATION_NARROW_8: vector_narrow_8(&bits, vector_widen_8(from, true)); break;
    case OPERATION_DOT_BYTE_PAIRS: /* each pair has one byte of 8 bits, and one that is at most 1 */
        bits = vector_dot_byte_pairs(word(from, 0) & 0x01ffff01, word(from, 1));
        break;
    case OPERATION_DOT_PAIRS:
        bits = vector_dot_pairs(word(from, 0), word(from, 1), word(from, 2));
        break;
#ifdef VECTOR_HAS_QUADS
    case OPERATION_DOT_QUADS:
        bits = vector_dot_quads(word(from, 0), word(from, 1), word(from, 2));
        break;
#endif
#ifdef VECTOR_HAS_MATRICES
    case OPERATION_DOT_MATRICES:
        bits = vector_dot_matrices(word(from, 0), word(from, 1), word(from, 2));
        break;
    case OPERATION_ZIP: /* each form has a weight of its own */
        for (int i = 0; i < 4; i++)
            bits = 3 * bits + vector_zip(word(from, 0), word(from, 1), 4 << i / 2, i % 2);
        break;
#endif
#ifdef VECTOR_HAS_BF16_PAIRS
    case OPERATION_DOT_BF16:
        bits = (vector_bits)vector_dot_bf16(word(from, 0), word(from, 1), (vector)word(from, 2));
        break;
    case OPERATION_MIN_HALVES: bits = vector_min_halves(word(from, 0), word(from, 1)); break;
#endif
#ifdef TILE_NARROWS
    case OPERATION_SUMS_TO_BF16: /* a sum's NaN is quiet */
        bits = vector_sums_to_bf16((vector)word(from, 0) + 0, (vector)word(from, 1) + 0);
        break;
    case OPERATION_STORE_HALVES:
        vector_store_halves(&bits, vector_half(word(from, 0), (int)(word(from, 1)[0] % 2)),
                            (int)(word(from, 1)[1] % LANES) + 1);
        break;
    case OPERATION_STORE_BYTES:
        MF_UNROLL
        for (int most = VECTOR_BYTES; most >= VECTOR_BYTES / 4; most /= 2)
            vector_store_bytes(&bits, (vector)(word(from, 0) + (uint32_t)most),
                               (int)(word(from, 1)[most / 8] % (uint32_t)most) + 1, most);
        break;
#endif
#ifdef VECTOR_HAS_INTERLEAVE
    case OPERATION_INTERLEAVE_16:
    case OPERATION_INTERLEAVE_8: {
        vector rows[4];
        for (int i = 0; i < 4; i++) rows[i] = (vector)word(from, i);
        bits = operation == OPERATION_INTERLEAVE_8 ? vector_interleave_8(rows)
                                                   : vector_interleave_16(rows);
        break;
    }
#endif
    default: abort();
    }
    vector_store(result, (vector)bits);
}

#endif

const vector_operations OPERATIONS = {
    .lanes = LANES,
    .element_bytes = sizeof(real),
    .by_lane = by_lane,
    .load_first = load_first,
    .pad_quietly = pad_quietly,
    .load_bytes = load_bytes,
    .store_first = store_first,
    .swaps = swaps,
    .transpose = transpose,
    .sum_four = sum_four,
#if MF_REAL_BITS == 32
    .narrow = narrow,
#endif
};
