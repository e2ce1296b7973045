/* Reads panels of FP8 codes, two steps at a time, and their scales. */
#pragma once

#include "kernels/codes.h"

typedef uint16_t vector_pairs __attribute__((vector_size(VECTOR_BYTES)));

/* What load_two_steps divides the codes by. */
MF_INLINE float code_divisor(mf_code_kind kind) { return kind == MF_E4M3_BITS ? 256 : 1; }

/* Each code goes through an f16, as in narrow.h. e4m3's NaN takes three more operations. */
MF_INLINE void load_two_steps(mf_code_kind kind, bool has_nan, const char *from,
                              vector steps[2][CODE_VECTORS]) {
    MF_UNROLL
    for (int64_t i = 0; i < 2 * CODE_VECTORS; i += 2) {
        vector_pairs halves = (vector_pairs)vector_widen_8_to_pairs(from + i * LANES, true);
        halves = kind == MF_E4M3_BITS ? (halves << 7) & 0xbf80 : halves << 8;
        if (kind == MF_E4M3_BITS && has_nan) halves |= (halves + 0x80) & 0x4000;
        MF_UNROLL
        for (int half = 0; half < 2; half++)
            steps[(i + half) / CODE_VECTORS][(i + half) % CODE_VECTORS] =
                split_half(MF_F16, (vector)halves, half);
    }
}

/* Vector `v` of a group's scales, as mf_e8m0_bits would give those of that type. */
MF_INLINE vector load_fp8_scales(mf_dtype dtype, const char *head, int64_t v) {
    if (dtype == MF_F32) return vector_load(head + v * VECTOR_BYTES);
    vector_bits codes = vector_widen_8(head + v * LANES, false);
    return (vector)(codes << 23 | ((vector_bits)(((codes + 1) & 0xfe) == 0) & 1 << 22));
}
