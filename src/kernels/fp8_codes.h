/* Reads FP8 codes, and the scales that are packed with them. */
#pragma once

#include "kernels/codes.h"

typedef uint16_t vector_pairs __attribute__((vector_size(VECTOR_BYTES)));

/* What these functions divide the codes by. */
MF_INLINE float code_divisor(mf_dtype fp8) { return fp8 == MF_F8_E4M3FN ? 256 : 1; }

/* Codes that are moved into f16s, as in narrow.h. e4m3's NaN takes three more operations. */
MF_INLINE void widen_moved(mf_dtype fp8, bool has_nan, vector_pairs moved, vector two[2]) {
    if (fp8 == MF_F8_E4M3FN) moved &= 0xbf80;
    if (fp8 == MF_F8_E4M3FN && has_nan) moved |= (moved + 0x80) & 0x4000;
    two[0] = split_half(MF_F16, (vector)moved, 0);
    /* Shuffles and widening share pipes, so on Zen 5 a store and a load are a tenth faster. */
    if (VECTOR_BYTES > 16) {
        vector_pairs stored = moved;
        __asm__("" : "+m"(stored));
        two[1] = load_as_f32(MF_F16, (const char *)&stored + VECTOR_BYTES / 2);
    } else {
        two[1] = split_half(MF_F16, (vector)moved, 1);
    }
}

/* Two vectors of neighbouring codes. */
MF_INLINE void load_two_vectors(mf_dtype fp8, const char *from, vector two[2]) {
    vector_pairs codes = (vector_pairs)vector_widen_8_to_pairs(from, true);
    widen_moved(fp8, true, codes << (fp8 == MF_F8_E4M3FN ? 7 : 8), two);
}

/* One vector of codes, each of which has a byte of zeros below it. */
MF_INLINE vector from_upper_bytes(mf_dtype fp8, vector_halves halves) {
    typedef int16_t with_signs __attribute__((vector_size(VECTOR_BYTES / 2)));
    if (fp8 != MF_F8_E4M3FN) return vector_from_f16(halves);
    halves = (vector_halves)((with_signs)halves >> 1) & 0xbf80;
    return vector_from_f16(halves | ((halves + 0x80) & 0x4000));
}

/* The steps that a vector's bytes of a panel hold. */
enum { LOADED_STEPS = 4 / CODE_VECTORS };

/* Each two bytes are an output's codes for two steps, which part with no shuffle. */
MF_INLINE void load_steps(mf_dtype fp8, bool has_nan, const char *from,
                          vector steps[LOADED_STEPS][CODE_VECTORS]) {
    typedef int16_t with_signs __attribute__((vector_size(VECTOR_BYTES)));
    vector_pairs pairs = (vector_pairs)vector_load_once(from);
    vector_pairs moved[2] = {pairs << 8, pairs & 0xff00};
    if (fp8 == MF_F8_E4M3FN) {
        vector_bits times_128 = (vector_bits){0} + 0x00800080;
        moved[0] = (vector_pairs)vector_dot_byte_pairs(times_128, (vector_bits)pairs);
        moved[1] = (vector_pairs)((with_signs)pairs >> 1);
    }
    MF_UNROLL
    for (int byte = 0; byte < 2; byte++) {
        vector two[2];
        widen_moved(fp8, has_nan, moved[byte], two);
        MF_UNROLL
        for (int i = 0; i < 2; i++) steps[i / CODE_VECTORS * 2 + byte][i % CODE_VECTORS] = two[i];
    }
}

/* Vector `v` of a group's scales, as mf_e8m0_bits would give those of that type. */
MF_INLINE vector load_fp8_scales(mf_dtype dtype, const char *head, int64_t v) {
    if (dtype == MF_F32) return vector_load(head + v * VECTOR_BYTES);
    vector_bits codes = vector_widen_8(head + v * LANES, false);
    return (vector)(codes << 23 | ((vector_bits)(((codes + 1) & 0xfe) == 0) & 1 << 22));
}
