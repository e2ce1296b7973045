/* The portable header, with plain C for the dot-product instructions that it lacks. They need no
 * feature, and gain no speed. */
#pragma once

#include "kernels/vector/portable.h"

#if MF_REAL_BITS == 32 && defined(VECTOR_SIGNED_QUADS)

#define VECTOR_HAS_QUADS 0
LANE_BY_LANE vector_bits vector_dot_quads(vector_bits a, vector_bits b, vector_bits sums) {
    for (int first = 0; first < 32; first += 8)
        sums += (signed_field(a, first, 8) & (VECTOR_SIGNED_QUADS ? ~0U : 0xff)) *
                signed_field(b, first, 8);
    return sums;
}

#if VECTOR_BYTES == 16
#define VECTOR_HAS_MATRICES 0
LANE_BY_LANE vector_bits vector_dot_matrices(vector_bits a, vector_bits b, vector_bits sums) {
    const int8_t *left = (const int8_t *)&a, *right = (const int8_t *)&b;
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 8; i++)
            sums[lane] += (uint32_t)(left[lane / 2 * 8 + i] * right[lane % 2 * 8 + i]);
    return sums;
}

LANE_BY_LANE vector_bits vector_zip(vector_bits a, vector_bits b, int bytes, int half) {
    int first = 2 * half;
    return bytes == 4 ? (vector_bits){a[first], b[first], a[first + 1], b[first + 1]}
                      : (vector_bits){a[first], a[first + 1], b[first], b[first + 1]};
}
#endif

MF_INLINE vector flushed(vector_bits bits) {
    return (vector)select_bits((vector_integers)(bits & 0x7f800000) == 0, bits & 0x80000000, bits);
}

#define VECTOR_HAS_BF16_PAIRS 0
LANE_BY_LANE vector vector_dot_bf16(vector_bits a, vector_bits b, vector sums) {
    sums = fused_multiply_add(flushed(a & 0xffff0000), flushed(b & 0xffff0000),
                              flushed((vector_bits)sums));
    return flushed((vector_bits)fused_multiply_add(flushed(a << 16), flushed(b << 16),
                                                   flushed((vector_bits)sums)));
}

LANE_BY_LANE vector_bits vector_min_halves(vector_bits a, vector_bits b) {
    return (select_bits(a < b, a, b) & 0xffff0000) |
           (select_bits(a << 16 < b << 16, a, b) & 0xffff);
}

#endif
