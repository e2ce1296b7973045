#include "ops/promotion.h"

static mf_dtype complex_of(mf_dtype dtype) {
    return dtype == MF_F64 || dtype == MF_C128 ? MF_C128 : MF_C64;
}

static bool is_wide_unsigned(mf_dtype dtype) {
    return mf_types[dtype].kind == MF_UNSIGNED && dtype != MF_U8;
}

/* The smallest type that holds both, or MF_DTYPE_INVALID where PyTorch has none. */
static mf_dtype promote(mf_dtype one, mf_dtype other) {
    if (one == other || other == MF_DTYPE_NONE) return one;
    if (one == MF_DTYPE_NONE) return other;
    if (mf_is_fp8(one) || mf_is_fp8(other)) return MF_DTYPE_INVALID;
    bool has_float = mf_types[one].kind == MF_FLOAT || mf_types[other].kind == MF_FLOAT;
    if (!has_float && (is_wide_unsigned(one) || is_wide_unsigned(other))) return MF_DTYPE_INVALID;
    if (mf_is_complex(one) || mf_is_complex(other))
        return complex_of(one) == MF_C128 ? MF_C128 : complex_of(other);
    if (mf_is_integer(one) != mf_is_integer(other)) return mf_is_integer(one) ? other : one;
    if (mf_types[one].size != mf_types[other].size)
        return mf_types[one].size > mf_types[other].size ? one : other;
    return mf_is_integer(one) ? MF_I16 : MF_F32; /* i8 with u8, or f16 with bf16 */
}

/* A type of a lesser rank counts only if its category is higher. */
static mf_dtype overrule(mf_dtype ruling, mf_dtype lesser) {
    if (ruling == MF_DTYPE_NONE) return lesser;
    if (lesser == MF_DTYPE_NONE || mf_type_category(lesser) <= mf_type_category(ruling))
        return ruling;
    return mf_is_integer(ruling) ? lesser : complex_of(ruling);
}

static const mf_dtype number_types[] = {MF_I64, MF_F32, MF_C64};

mf_dtype mf_promote_with_number(mf_dtype dtype, int category) {
    return overrule(dtype, number_types[category]);
}

bool mf_tally_type(mf_type_tally *tally, mf_dtype dtype, int rank, bool number) {
    mf_dtype *class = number ? &tally->numbers : rank ? &tally->with_axes : &tally->without_axes;
    mf_dtype promoted = promote(*class, number ? number_types[mf_type_category(dtype)] : dtype);
    if (promoted != MF_DTYPE_INVALID) *class = promoted;
    return promoted != MF_DTYPE_INVALID;
}

mf_dtype mf_promoted_type(const mf_type_tally *tally) {
    return overrule(tally->with_axes, overrule(tally->without_axes, tally->numbers));
}
