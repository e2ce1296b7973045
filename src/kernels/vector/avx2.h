/* The operations of vector.h on AVX2 with FMA. */
#pragma once

#define VECTOR_NAME "avx2"
#define VECTOR_ISA MF_ISA_AVX2
#define VECTOR_FEATURES MF_FEATURE_AVX2
#define VECTOR_FMA 1
#define VECTOR_BYTES 32
#define VECTOR_SIGNED_QUADS 0

/* 6 rows of 2 vectors take 12 of the 16 registers. */
#define TILE_VECTORS 2
#define TILE_REGISTERS 16

#include "types.h"

#include <immintrin.h>

#if MF_REAL_BITS == 32
#define X86(operation) _mm256_##operation##_ps
#else
#define X86(operation) _mm256_##operation##_pd
#endif

#include "x86.h"

/* Loads use the lanes. Stores use the count, since a masked store is microcoded before Zen 5. */
typedef struct vector_mask {
    __m256i lanes;
    int bytes;
} vector_mask;

MF_INLINE vector vector_select_less(vector a, vector b, vector less, vector otherwise) {
    return X86(blendv)(otherwise, less, X86(cmp)(a, b, _CMP_LT_OQ));
}

MF_INLINE vector_mask vector_first(int count) {
    int bytes = count * (int)sizeof(real);
    __m256i offsets = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    return (vector_mask){_mm256_cmpgt_epi32(_mm256_set1_epi32(bytes), offsets), bytes};
}

MF_INLINE vector_bits vector_lanes(vector_mask mask) { return (vector_bits)mask.lanes; }

MF_INLINE vector vector_load_first(const void *from, vector_mask mask) {
    return X86(maskload)(from, mask.lanes);
}

#define VECTOR_HAS_LOAD_BYTES

/* Masks know only whole words, so the last few bytes come through a scalar. A copy to the stack
 * would have to reach the cache before it could be loaded. */
MF_INLINE vector vector_load_bytes(const void *from, int count, int most) {
    (void)most;
    const uint8_t *end = (const uint8_t *)from + (count & -4);
    uint32_t last = count & 1 ? end[count & 2] : 0;
    if (count & 2) last = last << 16 | (uint32_t)end[1] << 8 | end[0];
    __m256i words = _mm256_set1_epi32(count >> 2);
    __m256i places = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return (vector)(_mm256_maskload_epi32(from, _mm256_cmpgt_epi32(words, places)) |
                    (_mm256_set1_epi32((int)last) & _mm256_cmpeq_epi32(words, places)));
}

#define VECTOR_HAS_STORE_FIRSTS

MF_INLINE void vector_store_firsts(char *to, int64_t stride, vector values[], int count,
                                   vector_mask mask) {
    if (mask.bytes == VECTOR_BYTES) {
        MF_UNROLL
        for (int i = 0; i < count; i++) vector_store(to + i * stride, values[i]);
        return;
    }
    MF_UNROLL
    for (int piece = 16; piece >= (int)sizeof(real); piece /= 2) {
        if (!(mask.bytes & piece)) continue;
        MF_UNROLL
        for (int i = 0; i < count; i++) {
            __m128 low = _mm256_castps256_ps128((__m256)values[i]);
            if (piece == 16) _mm_storeu_ps((float *)(to + i * stride), low);
            if (piece == 8) _mm_storeu_si64(to + i * stride, (__m128i)low);
            if (piece == 4) _mm_storeu_si32(to + i * stride, (__m128i)low);
        }
        if (!(mask.bytes & (piece - 1))) return;
        to += piece;
        MF_UNROLL
        for (int i = 0; i < count; i++) {
            __m256 all = (__m256)values[i];
            values[i] = (vector)(piece == 16 ? _mm256_castps128_ps256(_mm256_extractf128_ps(all, 1))
                                             : _mm256_permute_ps(all, 0xee));
        }
    }
}

MF_INLINE void vector_store_first(void *to, vector value, vector_mask mask) {
    vector_store_firsts(to, 0, &value, 1, mask);
}

MF_INLINE vector vector_swap(vector value, int bytes) {
    __m256 all = (__m256)value;
    return (vector)(bytes == 16  ? _mm256_permute2f128_ps(all, all, 1)
                    : bytes == 8 ? _mm256_permute_ps(all, 0x4e)
                                 : _mm256_permute_ps(all, 0xb1));
}

MF_INLINE void vector_transpose(vector rows[LANES]) {
    transpose_parts(rows);
    transpose_parts(rows + PART_LANES);
    MF_UNROLL
    for (int i = 0; i < PART_LANES; i++) {
        vector upper = rows[i];
        vector lower = rows[i + PART_LANES];
        rows[i] = X86(permute2f128)(upper, lower, 0x20);
        rows[i + PART_LANES] = X86(permute2f128)(upper, lower, 0x31);
    }
}

MF_INLINE void vector_sum_four(real sums[4], const vector values[4]) {
    MF_UNROLL
    for (int i = 0; i < 4; i += PART_LANES) {
        vector parts = sum_parts(values + i);
        vector whole = parts + X86(permute2f128)(parts, parts, 1);
        _mm_storeu_ps((float *)(sums + i), _mm256_castps256_ps128((__m256)whole));
    }
}

#if MF_REAL_BITS == 32
#include "rounding.h"

MF_INLINE vector_bits vector_widen_8(const void *from, bool is_signed) {
    __m128i bytes = _mm_loadu_si64(from);
    return (vector_bits)(is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
}

MF_INLINE vector_bits vector_widen_16(const void *from, bool is_signed) {
    __m128i halves = _mm_loadu_si128(from);
    return (vector_bits)(is_signed ? _mm256_cvtepi16_epi32(halves) : _mm256_cvtepu16_epi32(halves));
}

MF_INLINE vector_bits vector_widen_8_to_pairs(const void *from, bool is_signed) {
    __m128i bytes = _mm_loadu_si128(from);
    return (vector_bits)(is_signed ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
}

MF_INLINE vector_halves vector_widen_8_to_halves(const void *from) {
    return (vector_halves)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}

MF_INLINE vector_bits vector_to_bf16(vector first, vector second) {
    return (vector_bits)_mm256_permute4x64_epi64(
        _mm256_packus_epi32((__m256i)round_number_to_bf16(first),
                            (__m256i)round_number_to_bf16(second)),
        0xd8);
}

MF_INLINE bool vector_has_nan(vector first, vector second) {
    return _mm256_movemask_ps(_mm256_cmp_ps(first, second, _CMP_UNORD_Q));
}

MF_INLINE vector vector_from_f16(vector_halves halves) { return _mm256_cvtph_ps((__m128i)halves); }

MF_INLINE vector_halves vector_to_f16(vector value) {
    return (vector_halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}

MF_INLINE vector_bits vector_dot_pairs(vector_bits a, vector_bits b, vector_bits sums) {
    /* Kernels keep their sums as floats. With an intrinsic here, GCC copies each to and fro. */
    vector kept = (vector)sums;
    __asm__("vpaddd %1, %0, %0" : "+x"(kept) : "x"(_mm256_madd_epi16((__m256i)a, (__m256i)b)));
    return (vector_bits)kept;
}

#define VECTOR_HAS_BYTE_PAIRS
MF_INLINE vector_bits vector_dot_byte_pairs(vector_bits a, vector_bits b) {
    return (vector_bits)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
}

MF_INLINE vector_bits vector_look_up(const uint8_t table[16], vector_bits bytes) {
    __m256i tables = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vector_bits)_mm256_shuffle_epi8(tables, (__m256i)bytes);
}

MF_INLINE void vector_narrow_8(void *to, vector_bits lanes) {
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)lanes),
                                     _mm256_extracti128_si256((__m256i)lanes, 1));
    _mm_storeu_si64(to, _mm_packs_epi16(halves, halves));
}

#ifdef __AVXVNNI__
#define VECTOR_HAS_QUADS MF_FEATURE_AVX_VNNI
/* Without the prefix, the assembler takes AVX-512's instruction of the same name. */
MF_INLINE vector_bits vector_dot_quads(vector_bits a, vector_bits b, vector_bits sums) {
    vector kept = (vector)sums;
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(kept) : "x"(a), "x"(b));
    return (vector_bits)kept;
}
#endif

#endif
