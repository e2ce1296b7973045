/* The operations of vector.h on AVX-512 (F, VL, DQ and BW). */
#pragma once

#include "avx512_shape.h"
#include "types.h"

#include <immintrin.h>

#define VECTOR_NAME "avx512"
#define VECTOR_FEATURES (MF_FEATURE_AVX2 | MF_FEATURE_AVX512)
#define VECTOR_FUSED 1

#if MF_REAL_BITS == 32
#define X86(operation) _mm512_##operation##_ps
#define X86_COMPARE _mm512_cmp_ps_mask
typedef __mmask16 vector_mask;
#else
#define X86(operation) _mm512_##operation##_pd
#define X86_COMPARE _mm512_cmp_pd_mask
typedef __mmask8 vector_mask;
#endif

#include "x86.h"

MF_INLINE vector vector_select_less(vector a, vector b, vector less, vector otherwise) {
    return X86(mask_blend)(X86_COMPARE(a, b, _CMP_LT_OQ), otherwise, less);
}

MF_INLINE vector_mask vector_first(int count) { return (vector_mask)((1U << count) - 1); }

MF_INLINE vector vector_load_first(const void *from, vector_mask mask) {
    return X86(maskz_loadu)(mask, from);
}

MF_INLINE void vector_store_first(void *to, vector value, vector_mask mask) {
    X86(mask_storeu)(to, mask, value);
}

MF_INLINE vector even_quarters(vector a, vector b) {
    return (vector)_mm512_shuffle_f64x2((__m512d)a, (__m512d)b, 0x88);
}
MF_INLINE vector odd_quarters(vector a, vector b) {
    return (vector)_mm512_shuffle_f64x2((__m512d)a, (__m512d)b, 0xdd);
}

MF_INLINE void vector_transpose(vector rows[LANES]) {
    MF_UNROLL
    for (int i = 0; i < LANES; i += PART_LANES) transpose_parts(rows + i);
    MF_UNROLL
    for (int i = 0; i < PART_LANES; i++) {
        vector even01 = even_quarters(rows[i], rows[i + PART_LANES]);
        vector odd01 = odd_quarters(rows[i], rows[i + PART_LANES]);
        vector even23 = even_quarters(rows[i + 2 * PART_LANES], rows[i + 3 * PART_LANES]);
        vector odd23 = odd_quarters(rows[i + 2 * PART_LANES], rows[i + 3 * PART_LANES]);
        rows[i] = even_quarters(even01, even23);
        rows[i + PART_LANES] = even_quarters(odd01, odd23);
        rows[i + 2 * PART_LANES] = odd_quarters(even01, even23);
        rows[i + 3 * PART_LANES] = odd_quarters(odd01, odd23);
    }
}

MF_INLINE void vector_sum_four(real sums[4], const vector values[4]) {
    MF_UNROLL
    for (int i = 0; i < 4; i += PART_LANES) {
        __m512 whole = (__m512)sum_parts(values + i);
#if MF_REAL_BITS == 32
        __m256 half = _mm512_castps512_ps256(whole) + _mm512_extractf32x8_ps(whole, 1);
        _mm_storeu_ps(sums, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
#else
        __m256d half =
            (__m256d)_mm512_castps512_ps256(whole) + (__m256d)_mm512_extractf32x8_ps(whole, 1);
        _mm_storeu_pd(sums + i, _mm256_castpd256_pd128(half) + _mm256_extractf128_pd(half, 1));
#endif
    }
}
