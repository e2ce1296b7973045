/* Between f32 and the narrower floating-point types. */
#pragma once

#include "cuda/kernel/device.h"

DEVICE float widen_f16(uint32_t code) {
#ifdef __CUDACC__
    return __half2float(__ushort_as_half((unsigned short)code));
#else
    uint32_t moved = (code & 0x7fff) << 13;
    float size =
        moved >= 0x0f800000 ? from_bitsf(moved | 0x7f800000) : from_bitsf(moved) * 0x1p112F;
    return code & 0x8000 ? -size : size;
#endif
}

/* An e4m3fn code, moved into an f16, is worth 1/256 of its value. */
DEVICE float widen_e4m3fn(uint32_t code) {
    uint32_t size = code & 0x7f;
    return widen_f16((code & 0x80) << 8 | (size == 0x7f ? 0x7e00 : size << 7)) * 256;
}

DEVICE float widen(mf_dtype dtype, uint32_t code) {
    return dtype == MF_BF16      ? from_bitsf(code << 16)
           : dtype == MF_F16     ? widen_f16(code)
           : dtype == MF_F8_E5M2 ? widen_f16(code << 8)
                                 : widen_e4m3fn(code);
}

/* The nearest code, with ties to even, in a format of `bits` bits. Its largest finite code is
 * `largest`, and the next stands for overflow. */
DEVICE uint32_t nearest_code(float value, int bits, int fraction_bits, uint32_t largest,
                             bool saturate) {
    const int dropped = 23 - fraction_bits;
    const uint32_t rebias = (128 - (1U << (bits - fraction_bits - 2))) << 23;
    uint32_t size = to_bitsf(value) & 0x7fffffff;
    uint32_t code = (size - rebias + (1U << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    if (rebias && size < rebias + (1U << 23)) {
        /* Beside this number, the last place of an f32 is worth that of a subnormal code. */
        uint32_t anchor = rebias + ((uint32_t)(dropped + 1) << 23);
        code = to_bitsf(from_bitsf(size) + from_bitsf(anchor)) - anchor;
    }
    if (code > largest) code = saturate ? largest : largest + 1;
    if (size > 0x7f800000) code = (largest + 1) | 1U << (fraction_bits - 1);
    return code | to_bitsf(value) >> 31 << (bits - 1);
}

/* Two values as f16 or bf16, with the first in the low half. */
DEVICE uint32_t narrow_pair(mf_dtype dtype, float first, float second) {
#ifdef __CUDACC__
    if (dtype == MF_F16) {
        __half2_raw pair = __floats2half2_rn(first, second);
        return pair.x | (uint32_t)pair.y << 16;
    }
    __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
    return pair.x | (uint32_t)pair.y << 16;
#else
    int fraction_bits = dtype == MF_F16 ? 10 : 7;
    uint32_t largest = dtype == MF_F16 ? 0x7bff : 0x7f7f;
    return nearest_code(first, 16, fraction_bits, largest, false) |
           nearest_code(second, 16, fraction_bits, largest, false) << 16;
#endif
}

DEVICE uint32_t narrow(mf_dtype dtype, float value, bool saturate) {
    if (!mf_is_fp8(dtype)) return narrow_pair(dtype, value, 0);
    bool e5m2 = dtype == MF_F8_E5M2;
    return nearest_code(value, 8, e5m2 ? 2 : 3, e5m2 ? 0x7b : 0x7e, saturate);
}
