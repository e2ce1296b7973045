/* Reads FP8 codes two vectors at a time, and the scales that are packed with them. */
#pragma once

#include "kernels/codes.h"

typedef uint16_t vector_pairs __attribute__((vector_size(VECTOR_BYTES)));

/* What load_two_vectors divides the codes by. */
MF_INLINE float code_divisor(mf_dtype fp8) { return fp8 == MF_F8_E4M3FN ? 256 : 1; }

/* Each code goes through an f16, as in narrow.h. e4m3's NaN takes three more operations. */
MF_INLINE void load_two_vectors(mf_dtype fp8, bool has_nan, const char *from, vector two[2]) {
    vector_pairs halves = (vector_pairs)vector_widen_8_to_pairs(from, true);
    halves = fp8 == MF_F8_E4M3FN ? (halves << 7) & 0xbf80 : halves << 8;
    if (fp8 == MF_F8_E4M3FN && has_nan) halves |= (halves + 0x80) & 0x4000;
    two[0] = split_half(MF_F16, (vector)halves, 0);
    two[1] = split_half(MF_F16, (vector)halves, 1);
}

/* The same for one vector of codes, each of which has a byte of zeros below it. */
MF_INLINE vector from_upper_bytes(mf_dtype fp8, vector_halves halves) {
    typedef int16_t with_signs __attribute__((vector_size(VECTOR_BYTES / 2)));
    if (fp8 != MF_F8_E4M3FN) return vector_from_f16(halves);
    halves = (vector_halves)((with_signs)halves >> 1) & 0xbf80;
    return vector_from_f16(halves | ((halves + 0x80) & 0x4000));
}

/* The vectors of one step of a panel of codes, and then those of the next. */
MF_INLINE void load_two_steps(mf_dtype fp8, bool has_nan, const char *from,
                              vector steps[2 * CODE_VECTORS]) {
    MF_UNROLL
    for (int64_t v = 0; v < 2L * CODE_VECTORS; v += 2)
        load_two_vectors(fp8, has_nan, from + v * LANES, steps + v);
}

/* Vector `v` of a group's scales, as mf_e8m0_bits would give those of that type. */
MF_INLINE vector load_fp8_scales(mf_dtype dtype, const char *head, int64_t v) {
    if (dtype == MF_F32) return vector_load(head + v * VECTOR_BYTES);
    vector_bits codes = vector_widen_8(head + v * LANES, false);
    return (vector)(codes << 23 | ((vector_bits)(((codes + 1) & 0xfe) == 0) & 1 << 22));
}
