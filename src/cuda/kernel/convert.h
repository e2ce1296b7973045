/* Casts between any two types, by the rules of docs/types.md. */
#pragma once

#include "cuda/kernel/narrow.h"

/* For any type but a complex one. */
DEVICE bool is_integer(mf_dtype dtype) {
    return dtype != MF_F32 && dtype != MF_F64 && !mf_is_narrow_float(dtype);
}

DEVICE int64_t extended(mf_dtype dtype, uint64_t bits) {
    switch (dtype) {
    case MF_I8: return (int8_t)bits;
    case MF_U8: return (uint8_t)bits;
    case MF_I16: return (int16_t)bits;
    case MF_U16: return (uint16_t)bits;
    case MF_I32: return (int32_t)bits;
    case MF_U32: return (uint32_t)bits;
    default: return (int64_t)bits;
    }
}

DEVICE float to_f32(mf_dtype dtype, uint64_t bits) {
    if (dtype == MF_F32) return from_bitsf(bits);
    if (mf_is_narrow_float(dtype)) return widen(dtype, (uint32_t)bits);
    if (dtype == MF_F64) return (float)from_bits(bits);
    return dtype == MF_U64 ? (float)bits : (float)extended(dtype, bits);
}

DEVICE double to_f64(mf_dtype dtype, uint64_t bits) {
    if (dtype == MF_F64) return from_bits(bits);
    if (!is_integer(dtype)) return to_f32(dtype, bits);
    return dtype == MF_U64 ? (double)bits : (double)extended(dtype, bits);
}

/* An f32 that rounds to any narrower type as the value itself would: of the two on either side of
 * an inexact value, the one whose last bit is set. */
DEVICE float to_odd_f32(mf_dtype dtype, uint64_t bits) {
    if (dtype == MF_F32 || mf_is_narrow_float(dtype)) return to_f32(dtype, bits);
    double value = to_f64(dtype, bits);
    if (dtype != MF_F64 && fabs(value) >= 0x1p53)
        value = to_f64(dtype, bits & 0x7ff ? (bits & ~UINT64_C(0x7ff)) | 0x800 : bits);
    float nearest = (float)value;
    double excess = fabs((double)nearest) - fabs(value);
    if (excess > 0) return from_bitsf((to_bitsf(nearest) - 1) | 1);
    return excess < 0 ? from_bitsf(to_bitsf(nearest) | 1) : nearest;
}

DEVICE uint64_t convert_part(mf_dtype to, mf_dtype from, uint64_t bits, bool saturate) {
    if (to == from) return bits;
    if (to == MF_F32) return to_bitsf(to_f32(from, bits));
    if (to == MF_F64) return to_bits(to_f64(from, bits));
    if (mf_is_narrow_float(to)) return narrow(to, to_odd_f32(from, bits), saturate);
    if (is_integer(from)) return (uint64_t)extended(from, bits);
    return mf_truncated(to_f64(from, bits), to == MF_U64);
}

DEVICE uint64_t negated(mf_dtype dtype, uint64_t bits) {
    if (is_integer(dtype)) return 0 - bits;
    return bits ^ UINT64_C(1) << (dtype == MF_F64    ? 63
                                  : dtype == MF_F32  ? 31
                                  : mf_is_fp8(dtype) ? 7
                                                     : 15);
}

/* The flags are those of an operand. A negated integer wraps in its own type. */
DEVICE mf_element convert(mf_dtype to, uint32_t to_flags, mf_dtype from, uint32_t from_flags,
                          mf_element value) {
    mf_dtype to_part = mf_part_type(to);
    mf_dtype from_part = mf_part_type(from);
    uint32_t flips = to_flags ^ from_flags;
    if (from_flags & MF_NEGATE && is_integer(from_part)) {
        value.first = 0 - value.first;
        flips ^= MF_NEGATE;
    }
    mf_element result = {convert_part(to_part, from_part, value.first, to_flags & MF_SATURATE), 0};
    if (flips & MF_NEGATE) result.first = negated(to_part, result.first);
    if (mf_is_complex(to) && mf_is_complex(from)) {
        result.second = to == from     ? value.second
                        : to == MF_C64 ? to_bitsf((float)from_bits(value.second))
                                       : to_bits(from_bitsf(value.second));
        if (!(flips & MF_NEGATE) != !(flips & MF_CONJUGATE))
            result.second = negated(to_part, result.second);
    }
    return result;
}
