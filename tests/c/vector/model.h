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
