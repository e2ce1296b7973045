/* Elements a few lanes apart, where one masked move reaches several. Only AVX-512's masks are quick
 * enough, so the plain loops here serve the tests' model of it, and define what it must do. */
#pragma once

#include "kernels/vector.h"

/* `count` elements, each a step of some lanes after the last, within one vector's length. */
typedef struct stepped_lanes {
    int count;
    uint32_t mask;              /* of the lanes that hold them */
    vector_bits gather, spread; /* which lane each lane takes its element from, in each direction */
} stepped_lanes;

MF_INLINE stepped_lanes find_stepped_lanes(int step) {
    static const real_bits numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const vector_bits lanes = (vector_bits)vector_load(numbers);
    stepped_lanes found = {.gather = lanes * (real_bits)step};
    for (int lane = 0; lane < LANES; lane += step, found.count++) found.mask |= 1U << lane;
    found.spread = lanes * (real_bits)(256 / step + 1) >> 8; /* lanes / step */
    return found;
}

/* From such elements to contiguous ones, and back. Neither touches what lies between them, but on
 * the contiguous side each may write or read as much as half a vector. */
#if VECTOR_BYTES == 64 && defined(X86)

MF_INLINE void gather_stepped(char *to, const char *from, const stepped_lanes *lanes) {
    vector apart = X86(maskz_loadu)((vector_mask)lanes->mask, from);
    vector together = X86(permutexvar)((__m512i)lanes->gather, apart);
    _mm256_storeu_si256((void *)to, _mm512_castsi512_si256((__m512i)together));
}

MF_INLINE void spread_stepped(char *to, const char *from, const stepped_lanes *lanes) {
    vector together = (vector)_mm512_zextsi256_si512(_mm256_loadu_si256((const void *)from));
    X86(mask_storeu)
    (to, (vector_mask)lanes->mask, X86(permutexvar)((__m512i)lanes->spread, together));
}

#else

MF_INLINE void gather_stepped(char *to, const char *from, const stepped_lanes *lanes) {
    __builtin_memset(to, 0, VECTOR_BYTES / 2);
    for (int i = 0; i < lanes->count; i++)
        __builtin_memcpy(to + i * sizeof(real), from + lanes->gather[i] * sizeof(real),
                         sizeof(real));
}

MF_INLINE void spread_stepped(char *to, const char *from, const stepped_lanes *lanes) {
    for (int i = 0; i < LANES; i++)
        if (lanes->mask >> i & 1)
            __builtin_memcpy(to + i * sizeof(real), from + lanes->spread[i] * sizeof(real),
                             sizeof(real));
}

#endif
