/* AVX2's header, with its other instructions in the place of AVX-VNNI's one. */
#pragma once

#include "kernels/vector/avx2.h"

#ifndef VECTOR_HAS_QUADS
#define VECTOR_HAS_QUADS 0
MF_INLINE vector_bits vector_dot_quads(vector_bits a, vector_bits b, vector_bits sums) {
    typedef int16_t halves __attribute__((vector_size(VECTOR_BYTES)));
    sums = vector_dot_pairs(a & 0x00ff00ff, (vector_bits)((halves)(b << 8) >> 8), sums);
    return vector_dot_pairs(a >> 8 & 0x00ff00ff, (vector_bits)((halves)b >> 8), sums);
}
#endif
