/* Rounds inputs to int8 in blocks, in the form that block_dots.c reads. */
#pragma once

#include "kernels/codes.h"

#include <math.h>

/* One block of a row. Those of a strip's rows lie side by side. */
typedef struct input_block {
    float scale, mean; /* of the rounded values, whose sum might overflow */
    int32_t starts[2]; /* -zero times the sum of the codes: of all, or of each half */
    int8_t codes[];    /* 32, or their low digits and then their high ones */
} input_block;

MF_INLINE int level_bits(mf_code_kind kind) {
    return kind == MF_4_BITS_TO_8 ? 8 : kind == MF_4_BITS_TO_5 ? 5 : mf_stored_bits(kind);
}

/* Two products of whole bytes can pass 16 bits, so the input is split as 16 * high + low, with
 * digits from -8 to 8. */
MF_INLINE bool takes_digits(mf_code_kind kind) { return !BYTE_WORDS && level_bits(kind) == 8; }

/* Arm's instruction takes signed levels, so those of 8 bits have the zero taken off first. */
MF_INLINE bool centres_levels(mf_code_kind kind) {
#if BYTE_WORDS
    return VECTOR_SIGNED_QUADS && level_bits(kind) == 8;
#else
    (void)kind;
    return false;
#endif
}

MF_INLINE int64_t input_bytes(mf_code_kind kind) {
    return (int64_t)sizeof(input_block) + (int64_t)MF_CODE_BLOCK * (1 + takes_digits(kind));
}

static int64_t bytes_of_input(const mf_coding *coding) { return input_bytes(coding->kind); }

enum { BLOCK_VECTORS = MF_CODE_BLOCK / LANES };

MF_INLINE vector_bits combine(bool largest, vector_bits a, vector_bits b) {
    return largest ? (vector_bits)vector_max((vector)a, (vector)b) : a + b;
}

/* Lane i of the result is the integer sum, or the largest float, of the lanes of each[i]. Folding
 * them all together takes half the work of one at a time, and none waits for its own chain. */
MF_INLINE vector_bits fold_lanes(bool largest, vector_bits each[LANES]) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    MF_UNROLL
    for (int width = LANES / 2; width > 0; width /= 2) {
        vector_integers lower = ((vector_integers)vector_load(numbers) & width) == 0;
        MF_UNROLL
        for (int i = 0; i < width; i++) {
            vector others = (vector)select_bits(lower, each[i + width], each[i]);
            each[i] = combine(largest, select_bits(lower, each[i], each[i + width]),
                              (vector_bits)vector_swap(others, width * (int)sizeof(real)));
        }
    }
    return each[0];
}

/* A NaN counts as an infinity. */
MF_INLINE vector load_magnitudes(const float *from) {
    return vector_min((vector)((vector_bits)vector_load(from) & INT32_MAX), vector_splat(INFINITY));
}

/* The scales of up to LANES blocks. */
MF_INLINE vector find_scales(const float *from, int64_t blocks) {
    vector_bits each[LANES];
    MF_UNROLL
    for (int64_t b = 0; b < LANES; b++) {
        vector largest = {0};
        MF_UNROLL
        for (int64_t v = 0; v < BLOCK_VECTORS; v++)
            if (b < blocks)
                largest =
                    vector_max(largest, load_magnitudes(from + b * MF_CODE_BLOCK + v * LANES));
        each[b] = (vector_bits)largest;
    }
    vector scales = (vector)fold_lanes(true, each) / 127;
    return vector_select_less(scales, vector_splat(INFINITY), scales, vector_splat(NAN));
}

/* Stores a block's codes, and adds those of each half to its sums. */
MF_INLINE void round_block(const float *from, float divisor, bool digits, int8_t *to,
                           vector_bits sums[2]) {
    MF_UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v++) {
        /* A scale that is subnormal, or NaN, may leave a quotient out of range. */
        vector steps = vector_load(from + v * LANES) / divisor;
        steps = vector_min(vector_max(steps, vector_splat(-127)), vector_splat(127));
        /* This sum has no room for a fraction, so it is rounded, with ties to even. */
        vector_bits codes = (vector_bits)(steps + 0x1.8p23F) - 0x4b400000;
        sums[2 * v >= BLOCK_VECTORS] += codes;
        vector_bits high = (vector_bits)((vector_integers)(codes + 8) >> 4);
        vector_narrow_8(to + v * LANES, digits ? codes - 16 * high : codes);
        if (digits) vector_narrow_8(to + MF_CODE_BLOCK + v * LANES, high);
    }
}

static void round_inputs(const mf_coding *coding, char *to, int64_t stride, const float *from,
                         int64_t blocks) {
    mf_code_kind kind = coding->kind;
    uint32_t zero = centres_levels(kind) ? 0 : (uint32_t)coding->zero;
    for (; blocks > 0;
         blocks -= LANES, from += LANES * (int64_t)MF_CODE_BLOCK, to += LANES * stride) {
        int64_t count = mf_min(blocks, LANES);
        vector scales = find_scales(from, count);
        vector divisors = vector_select_less(vector_splat(0), scales, scales, vector_splat(1));
        vector_bits wholes[LANES];
        vector_bits halves[LANES];
        MF_NO_UNROLL
        for (int64_t b = 0; b < LANES; b++) {
            vector_bits sums[2] = {0};
            if (b < count)
                round_block(from + b * MF_CODE_BLOCK, divisors[b], takes_digits(kind),
                            ((input_block *)(to + b * stride))->codes, sums);
            wholes[b] = sums[0] + sums[1];
            halves[b] = sums[1];
        }
        vector_bits whole = fold_lanes(false, wholes);
        vector_bits half = kind == MF_6_BITS ? fold_lanes(false, halves) : (vector_bits){0};
        vector means = scales * (as_floats(whole) / MF_CODE_BLOCK);
        vector_integers starts[2] = {(vector_integers)((half - whole) * zero),
                                     (vector_integers)(-half * zero)};
        for (int64_t b = 0; b < count; b++)
            *(input_block *)(to + b * stride) =
                (input_block){scales[b], means[b], {starts[0][b], starts[1][b]}};
    }
}
