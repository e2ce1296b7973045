/* One stage on one element, in any type of arithmetic. */
#pragma once

#include "cuda/kernel/convert.h"

#include <float.h>

#define real float
#define REAL(name) name##f
#define LARGEST FLT_MAX
#include "cuda/kernel/real.h"

#define real double
#define REAL(name) name
#define LARGEST DBL_MAX
#include "cuda/kernel/real.h" // NOLINT(readability-duplicate-include)

/* The low bits of a sum or product need only those of its terms, so i32 is worked in 64 bits too.
 * Every activation but abs comes as the two bounds of a clip. */
DEVICE uint64_t integer_stage(mf_dtype math, const mf_launch_stage *stage, uint64_t t, uint64_t x,
                              uint64_t y) {
    uint64_t factor = stage->constant.first;
    switch (stage->kind) {
    case MF_STAGE_SCALE: return t * factor;
    case MF_STAGE_ADD: return t + factor * x;
    case MF_STAGE_MULTIPLY: return t * x;
    case MF_STAGE_ADD_PRODUCT: return t + factor * x * y;
    default: break;
    }
    int64_t value = math == MF_I32 ? (int32_t)t : (int64_t)t;
    if (stage->activation == MF_ABS) return value < 0 ? 0 - t : t;
    int64_t low = (int64_t)stage->constant.first;
    int64_t high = (int64_t)stage->constant.second;
    if (value < low) value = low;
    return (uint64_t)(value > high ? high : value);
}

/* Any stage but MF_STAGE_AMAX. */
DEVICE mf_element apply_stage(mf_dtype math, const mf_launch_stage *stage, mf_element t,
                              mf_element x, mf_element y) {
    if (math == MF_C64) return complex_stagef(stage, t, x, y);
    if (math == MF_C128) return complex_stage(stage, t, x, y);
    t.first = math == MF_F32   ? real_stagef(stage, t.first, x.first, y.first)
              : math == MF_F64 ? real_stage(stage, t.first, x.first, y.first)
                               : integer_stage(math, stage, t.first, x.first, y.first);
    return t;
}

DEVICE uint64_t add_parts(mf_dtype math, uint64_t a, uint64_t b) {
    mf_dtype part = mf_part_type(math);
    return part == MF_F32 ? add_bitsf(a, b) : part == MF_F64 ? add_bits(a, b) : a + b;
}

/* The bits of f32 magnitudes are in the order of their values, with NaN on top. */
DEVICE uint32_t raise_amax(uint32_t amax, uint32_t bits) {
    uint32_t size = bits & 0x7fffffff;
    return size > amax ? size : amax;
}
