/* The operations of vector.h on 64-bit Arm's NEON. */
#pragma once

#define VECTOR_NAME "neon"
#define VECTOR_ISA MF_ISA_NEON
#define VECTOR_FEATURES MF_FEATURE_NEON
#define VECTOR_FMA 1
#define VECTOR_BYTES 16
#define VECTOR_SIGNED_QUADS 1

/* AVX-512's tile, for as many registers. It has not been timed on Arm. */
#define TILE_VECTORS 4
#define TILE_REGISTERS 32

#include "types.h"

#include <arm_neon.h>
#include <string.h>

#if MF_REAL_BITS == 32
#define NEON(operation) operation##_f32
#else
#define NEON(operation) operation##_f64
#endif

typedef int vector_mask;

MF_INLINE vector vector_splat(real value) { return NEON(vdupq_n)(value); }
MF_INLINE vector vector_multiply_add(vector a, vector b, vector c) { return NEON(vfmaq)(c, a, b); }
MF_INLINE vector vector_accumulate(vector a, vector b, vector c) { return NEON(vfmaq)(c, a, b); }
MF_INLINE vector vector_sqrt(vector a) { return NEON(vsqrtq)(a); }
MF_INLINE void vector_store_around(void *to, vector value) { vector_store(to, value); }

MF_INLINE vector vector_select_less(vector a, vector b, vector less, vector otherwise) {
    return NEON(vbslq)(NEON(vcltq)(a, b), less, otherwise);
}

/* fmax and fmin treat NaN and the two zeros in another way. */
MF_INLINE vector vector_max(vector a, vector b) { return vector_select_less(b, a, a, b); }
MF_INLINE vector vector_min(vector a, vector b) { return vector_select_less(a, b, a, b); }

MF_INLINE vector_mask vector_first(int count) { return count * (int)sizeof(real); }

MF_INLINE vector_bits vector_lanes(vector_mask bytes) {
    return (vector_bits)((int32x4_t){0, 4, 8, 12} < bytes);
}

/* The lowest bytes of a vector, with zeros above them. */
MF_INLINE vector_bits load_low(const void *from, size_t bytes) {
    uint64_t low = 0;
    memcpy(&low, from, bytes);
    return (vector_bits)vcombine_u64(vcreate_u64(low), vcreate_u64(0));
}

MF_INLINE vector vector_load_first(const void *from, vector_mask bytes) {
    if (bytes == VECTOR_BYTES) return vector_load(from);
    if (MF_REAL_BITS == 64 || bytes == 8) return (vector)load_low(from, 8);
    if (bytes == 4) return (vector)load_low(from, 4);
    return (vector)vzip1q_u64((uint64x2_t)load_low(from, 8),
                              (uint64x2_t)load_low((const char *)from + 8, 4));
}

MF_INLINE void vector_store_first(void *to, vector value, vector_mask bytes) {
    if (bytes == VECTOR_BYTES) {
        vector_store(to, value);
        return;
    }
    uint64_t half = ((uint64x2_t)value)[0];
    if (bytes & 8) {
        memcpy(to, &half, 8);
        half = ((uint64x2_t)value)[1];
    }
    if (MF_REAL_BITS == 32 && bytes & 4) memcpy((char *)to + (bytes & 8), &half, 4);
}

MF_INLINE vector vector_swap(vector value, int bytes) {
    uint32x4_t words = (uint32x4_t)value;
    return (vector)(bytes == 8 ? vextq_u32(words, words, 2) : vrev64q_u32(words));
}

MF_INLINE void vector_transpose(vector rows[LANES]) {
    /* Each round interleaves the first half of the rows with the second. */
    MF_UNROLL
    for (int round = 1; round < LANES; round *= 2) {
        vector mixed[LANES];
        MF_UNROLL
        for (int i = 0; i < LANES; i += 2) {
            mixed[i] = NEON(vzip1q)(rows[i / 2], rows[(i + LANES) / 2]);
            mixed[i + 1] = NEON(vzip2q)(rows[i / 2], rows[(i + LANES) / 2]);
        }
        MF_UNROLL
        for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
    }
}

MF_INLINE void vector_sum_four(real sums[4], const vector values[4]) {
    vector first = NEON(vpaddq)(values[0], values[1]);
    vector second = NEON(vpaddq)(values[2], values[3]);
#if MF_REAL_BITS == 32
    vector_store(sums, vpaddq_f32(first, second));
#else
    vector_store(sums, first);
    vector_store(sums + LANES, second);
#endif
}

#if MF_REAL_BITS == 32
#include "rounding.h"

MF_INLINE uint16x8_t widen_low_bytes(vector_bits bytes, bool is_signed) {
    return is_signed ? (uint16x8_t)vmovl_s8(vget_low_s8((int8x16_t)bytes))
                     : vmovl_u8(vget_low_u8((uint8x16_t)bytes));
}

MF_INLINE vector_bits widen_low_halves(uint16x8_t halves, bool is_signed) {
    return is_signed ? (vector_bits)vmovl_s16(vget_low_s16((int16x8_t)halves))
                     : (vector_bits)vmovl_u16(vget_low_u16(halves));
}

MF_INLINE vector_bits vector_widen_8(const void *from, bool is_signed) {
    return widen_low_halves(widen_low_bytes(load_low(from, 4), is_signed), is_signed);
}

MF_INLINE vector_bits vector_widen_16(const void *from, bool is_signed) {
    return widen_low_halves((uint16x8_t)load_low(from, 8), is_signed);
}

MF_INLINE vector_bits vector_widen_8_to_pairs(const void *from, bool is_signed) {
    return (vector_bits)widen_low_bytes(load_low(from, 8), is_signed);
}

MF_INLINE vector_halves vector_widen_8_to_halves(const void *from) {
    return (vector_halves)vget_low_u16(widen_low_bytes(load_low(from, 4), true));
}

MF_INLINE vector_bits vector_to_bf16(vector first, vector second) {
    return (vector_bits)vuzp1q_u16((uint16x8_t)round_number_to_bf16(first),
                                   (uint16x8_t)round_number_to_bf16(second));
}

MF_INLINE bool vector_has_nan(vector first, vector second) {
    return !vminvq_u32(vceqq_f32(first, first) & vceqq_f32(second, second));
}

MF_INLINE vector vector_from_f16(vector_halves halves) { return vcvt_f32_f16((float16x4_t)halves); }

/* Unlike x86's, this follows a rounding mode that the caller has changed. */
MF_INLINE vector_halves vector_to_f16(vector value) { return (vector_halves)vcvt_f16_f32(value); }

MF_INLINE vector_bits vector_dot_pairs(vector_bits a, vector_bits b, vector_bits sums) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return sums + (vector_bits)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
}

MF_INLINE vector_bits vector_look_up(const uint8_t table[16], vector_bits bytes) {
    return (vector_bits)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)bytes);
}

MF_INLINE void vector_narrow_8(void *to, vector_bits lanes) {
    uint16x4_t halves = vmovn_u32((uint32x4_t)lanes);
    uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
    memcpy(to, &bytes, LANES);
}

#ifdef __ARM_FEATURE_DOTPROD
#define VECTOR_HAS_QUADS MF_FEATURE_DOT_PRODUCT
MF_INLINE vector_bits vector_dot_quads(vector_bits a, vector_bits b, vector_bits sums) {
    /* Kernels keep their sums as floats. With an intrinsic here, GCC copies each to and fro. */
    vector kept = (vector)sums;
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(kept) : "w"(a), "w"(b));
    return (vector_bits)kept;
}
#endif

#ifdef __ARM_FEATURE_MATMUL_INT8
#define VECTOR_HAS_MATRICES MF_FEATURE_I8MM
MF_INLINE vector_bits vector_dot_matrices(vector_bits a, vector_bits b, vector_bits sums) {
    vector kept = (vector)sums;
    __asm__("smmla %0.4s, %1.16b, %2.16b" : "+w"(kept) : "w"(a), "w"(b));
    return (vector_bits)kept;
}

MF_INLINE vector_bits vector_zip(vector_bits a, vector_bits b, int bytes, int half) {
    if (bytes == 4) return half ? vzip2q_u32(a, b) : vzip1q_u32(a, b);
    return (vector_bits)(half ? vzip2q_u64((uint64x2_t)a, (uint64x2_t)b)
                              : vzip1q_u64((uint64x2_t)a, (uint64x2_t)b));
}
#endif

#endif
