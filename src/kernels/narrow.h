/* Loads and stores of the narrow floating-point types, as vectors of f32. */
#pragma once

#include "kernels/vector.h"
#include "kernels/vector/rounding.h"
#include "matfuse.h"

#include <string.h>

/* The size of a type that is known when the kernel is compiled. */
MF_INLINE int64_t bytes_of(mf_dtype dtype) {
    switch (dtype) {
    case MF_I8:
    case MF_U8:
    case MF_F8_E4M3FN:
    case MF_F8_E5M2: return 1;
    case MF_I16:
    case MF_U16:
    case MF_F16:
    case MF_BF16: return 2;
    case MF_I32:
    case MF_U32:
    case MF_F32: return 4;
    default: return 8;
    }
}

/* An e4m3fn code, moved into an f16, is worth 1/256 of its value. Only for NaN does adding 1 to the
 * code carry into the exponent's top bit, which makes that f16 a NaN too. */
MF_INLINE vector load_e4m3fn(const void *from) {
    vector_halves moved = (vector_widen_8_to_halves(from) << 7) & 0xbf80;
    return vector_from_f16(moved | ((moved + 0x80) & 0x4000)) * 256;
}

/* LANES elements of a narrow float, f32, or i8. */
MF_INLINE vector load_as_f32(mf_dtype dtype, const void *from) {
    vector_halves halves;
    switch (dtype) {
    case MF_BF16: return (vector)(vector_widen_16(from, false) << 16);
    case MF_F16: memcpy(&halves, from, sizeof halves); return vector_from_f16(halves);
    case MF_F8_E5M2: return vector_from_f16(vector_widen_8_to_halves(from) << 8);
    case MF_F8_E4M3FN: return load_e4m3fn(from);
    case MF_I8: return __builtin_convertvector((vector_integers)vector_widen_8(from, true), vector);
    default: return vector_load(from);
    }
}

/* LANES elements of a narrow float or f32. */
MF_INLINE void store_from_f32(mf_dtype dtype, void *to, vector value, bool saturate) {
    if (dtype == MF_F32) {
        vector_store(to, value);
    } else if (bytes_of(dtype) == 2) {
        vector_halves halves = dtype == MF_F16
                                   ? vector_to_f16(value)
                                   : __builtin_convertvector(round_to_bf16(value), vector_halves);
        memcpy(to, &halves, sizeof halves);
    } else {
        float_format format = dtype == MF_F8_E5M2 ? (float_format){8, 2, 0x7b, 0x7e}
                                                  : (float_format){8, 3, 0x7e, 0x7f};
        vector_halves halves =
            __builtin_convertvector(round_to_format(value, format, saturate), vector_halves);
        vector_bytes bytes = __builtin_convertvector(halves, vector_bytes);
        memcpy(to, &bytes, sizeof bytes);
    }
}

/* Twice as many, which for bf16 takes hardly longer. */
MF_INLINE void store_two_from_f32(mf_dtype dtype, char *to, vector first, vector second,
                                  bool saturate) {
    if (dtype == MF_BF16 && !MF_UNLIKELY(vector_has_nan(first, second))) {
        vector_store(to, (vector)vector_to_bf16(first, second));
        return;
    }
    store_from_f32(dtype, to, first, saturate);
    store_from_f32(dtype, to + LANES * bytes_of(dtype), second, saturate);
}

/* Half of a vector of 16-bit floats, as f32. Which elements that is, only store_halves need know.
 */
MF_INLINE vector split_half(mf_dtype dtype, vector both, int half) {
    if (dtype == MF_BF16)
        return (vector)(half ? (vector_bits)both & 0xffff0000 : (vector_bits)both << 16);
    union {
        vector both;
        vector_halves halves[2];
    } parts = {both};
    return vector_from_f16(parts.halves[half]);
}

MF_INLINE void store_halves(mf_dtype dtype, char *to, vector first, vector second) {
    if (dtype == MF_F16)
        store_two_from_f32(dtype, to, first, second, false);
    else if (MF_UNLIKELY(vector_has_nan(first, second)))
        vector_store(to, (vector)(round_to_bf16(first) | round_to_bf16(second) << 16));
    else
        vector_store(to,
                     (vector)(round_number_to_bf16(first) | round_number_to_bf16(second) << 16));
}
