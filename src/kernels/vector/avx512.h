/* The operations of vector.h on AVX-512 (F, VL, DQ and BW). */
#pragma once

#include "avx512_shape.h"
#include "types.h"

#include <immintrin.h>

#define VECTOR_NAME "avx512"
#define VECTOR_FEATURES (MF_FEATURE_AVX2 | MF_FEATURE_AVX512)
#define VECTOR_FMA 1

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

MF_INLINE vector_bits vector_lanes(vector_mask mask) {
    return (vector_bits)(MF_REAL_BITS == 32 ? _mm512_movm_epi32(mask)
                                            : _mm512_movm_epi64((__mmask8)mask));
}

MF_INLINE vector vector_load_first(const void *from, vector_mask mask) {
    return X86(maskz_loadu)(mask, from);
}

MF_INLINE void vector_store_first(void *to, vector value, vector_mask mask) {
    X86(mask_storeu)(to, mask, value);
}

#define VECTOR_HAS_LOAD_BYTES

/* A load that crosses a cache line is slow even where it is masked, so each is kept narrow. */
MF_INLINE vector vector_load_bytes(const void *from, int count, int most) {
    if (__builtin_constant_p(count) && count == 16)
        return (vector)_mm512_zextsi128_si512(_mm_loadu_si128(from));
    if (__builtin_constant_p(count) && count == 32)
        return (vector)_mm512_zextsi256_si512(_mm256_loadu_si256(from));
    uint64_t mask = UINT64_MAX >> (64 - count);
    if (most <= 16)
        return (vector)_mm512_zextsi128_si512(_mm_maskz_loadu_epi8((__mmask16)mask, from));
    if (most <= 32)
        return (vector)_mm512_zextsi256_si512(_mm256_maskz_loadu_epi8((__mmask32)mask, from));
    return (vector)_mm512_maskz_loadu_epi8(mask, from);
}

#define VECTOR_HAS_STORE_BYTES

MF_INLINE void vector_store_bytes(void *to, vector value, int count, int most) {
    uint64_t mask = UINT64_MAX >> (64 - count);
    if (most <= 16)
        _mm_mask_storeu_epi8(to, (__mmask16)mask, _mm512_castsi512_si128((__m512i)value));
    else if (most <= 32)
        _mm256_mask_storeu_epi8(to, (__mmask32)mask, _mm512_castsi512_si256((__m512i)value));
    else
        _mm512_mask_storeu_epi8(to, mask, (__m512i)value);
}

MF_INLINE vector vector_swap(vector value, int bytes) {
    __m512 all = (__m512)value;
    if (bytes == 32) return (vector)_mm512_shuffle_f32x4(all, all, 0x4e);
    if (bytes == 16) return (vector)_mm512_shuffle_f32x4(all, all, 0xb1);
    return (vector)(bytes == 8 ? _mm512_shuffle_ps(all, all, 0x4e)
                               : _mm512_shuffle_ps(all, all, 0xb1));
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

#if MF_REAL_BITS == 32

MF_INLINE vector_bits vector_widen_8(const void *from, bool is_signed) {
    __m128i bytes = _mm_loadu_si128(from);
    return (vector_bits)(is_signed ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
}

MF_INLINE vector_bits vector_widen_16(const void *from, bool is_signed) {
    __m256i halves = _mm256_loadu_si256(from);
    return (vector_bits)(is_signed ? _mm512_cvtepi16_epi32(halves) : _mm512_cvtepu16_epi32(halves));
}

MF_INLINE vector_bits vector_widen_8_to_pairs(const void *from, bool is_signed) {
    __m256i bytes = _mm256_loadu_si256(from);
    return (vector_bits)(is_signed ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes));
}

MF_INLINE vector_bits vector_interleave_16(const vector rows[2]) {
    vector_bits places =
        (vector_bits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + 0x200000;
    return (vector_bits)_mm512_permutex2var_epi16((__m512i)rows[0], (__m512i)places,
                                                  (__m512i)rows[1]);
}

/* The rows as quarters, transposed first as words and then as the bytes of each quarter. */
MF_INLINE vector_bits vector_interleave_8(const vector rows[4]) {
    __m512i first = _mm512_castsi256_si512(_mm256_set_m128i(
        _mm512_castsi512_si128((__m512i)rows[1]), _mm512_castsi512_si128((__m512i)rows[0])));
    __m512i second = _mm512_castsi256_si512(_mm256_set_m128i(
        _mm512_castsi512_si128((__m512i)rows[3]), _mm512_castsi512_si128((__m512i)rows[2])));
    __m512i words = _mm512_setr_epi32(0, 4, 16, 20, 1, 5, 17, 21, 2, 6, 18, 22, 3, 7, 19, 23);
    __m512i bytes = _mm512_set4_epi32(0x0f0b0703, 0x0e0a0602, 0x0d090501, 0x0c080400);
    return (vector_bits)_mm512_shuffle_epi8(_mm512_permutex2var_epi32(first, words, second), bytes);
}

MF_INLINE vector_halves vector_widen_8_to_halves(const void *from) {
    return (vector_halves)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

/* Rounds in lanes of 16 bits, which halves the work. An odd upper half tips a tie over. */
MF_INLINE vector_bits round_halves(vector first, vector second, bool has_nans) {
    const vector_bits ones = (vector_bits){0} + 0x10001;
    vector_bits even =
        (vector_bits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x40004 + 0x20000;
    __m512i lower = _mm512_permutex2var_epi16((__m512i)first, (__m512i)even, (__m512i)second);
    __m512i upper =
        _mm512_permutex2var_epi16((__m512i)first, (__m512i)(even + ones), (__m512i)second);
    if (has_nans) /* a full payload would carry into the sign */
        upper = _mm512_min_epu16(_mm512_min_epi16(upper, _mm512_set1_epi16(0x7fc0)),
                                 _mm512_set1_epi16((int16_t)0xffc0));
    __mmask32 rises =
        _mm512_cmpgt_epu16_mask(lower | (upper & (__m512i)ones), _mm512_set1_epi16(INT16_MIN));
    return (vector_bits)_mm512_mask_add_epi16(upper, rises, upper, (__m512i)ones);
}

MF_INLINE vector_bits vector_to_bf16(vector first, vector second) {
    return round_halves(first, second, false);
}

MF_INLINE vector_bits vector_sums_to_bf16(vector first, vector second) {
    return round_halves(first, second, true);
}

MF_INLINE void vector_store_halves(void *to, vector_halves halves, int count) {
    if (__builtin_constant_p(count) && count == LANES)
        _mm256_storeu_si256(to, (__m256i)halves);
    else
        _mm256_mask_storeu_epi16(to, vector_first(count), (__m256i)halves);
}

MF_INLINE vector_halves vector_half(vector_bits both, int half) {
    return (vector_halves)(half ? _mm512_extracti64x4_epi64((__m512i)both, 1)
                                : _mm512_castsi512_si256((__m512i)both));
}

MF_INLINE bool vector_has_nan(vector first, vector second) {
    return _mm512_cmp_ps_mask(first, second, _CMP_UNORD_Q);
}

MF_INLINE vector vector_from_f16(vector_halves halves) { return _mm512_cvtph_ps((__m256i)halves); }

MF_INLINE vector_halves vector_to_f16(vector value) {
    return (vector_halves)_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
}

MF_INLINE vector_bits vector_dot_pairs(vector_bits a, vector_bits b, vector_bits sums) {
    vector kept = (vector)sums; /* as in avx2.h */
    __asm__("vpaddd %1, %0, %0" : "+v"(kept) : "v"(_mm512_madd_epi16((__m512i)a, (__m512i)b)));
    return (vector_bits)kept;
}

#define VECTOR_HAS_BYTE_PAIRS
MF_INLINE vector_bits vector_dot_byte_pairs(vector_bits a, vector_bits b) {
    return (vector_bits)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
}

MF_INLINE vector_bits vector_look_up(const uint8_t table[16], vector_bits bytes) {
    __m512i tables = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (vector_bits)_mm512_shuffle_epi8(tables, (__m512i)bytes);
}

MF_INLINE void vector_narrow_8(void *to, vector_bits lanes) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)lanes));
}

#ifdef __AVX512VNNI__
#define VECTOR_HAS_QUADS MF_FEATURE_VNNI
MF_INLINE vector_bits vector_dot_quads(vector_bits a, vector_bits b, vector_bits sums) {
    vector kept = (vector)sums;
    __asm__("vpdpbusd %2, %1, %0" : "+v"(kept) : "v"(a), "v"(b));
    return (vector_bits)kept;
}
#endif

#ifdef __AVX512BF16__
#define VECTOR_HAS_BF16_PAIRS MF_FEATURE_FAST_BF16
MF_INLINE vector vector_dot_bf16(vector_bits a, vector_bits b, vector sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

MF_INLINE vector_bits vector_min_halves(vector_bits a, vector_bits b) {
    return (vector_bits)_mm512_min_epu16((__m512i)a, (__m512i)b);
}
#endif

#endif
