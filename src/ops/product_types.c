/* Which types a product takes, gives, and works in. */
#include "ops/describe.h"

static bool is_byte(mf_dtype dtype) { return dtype == MF_I8 || dtype == MF_U8; }

/* Types that are too coarse to be of use without scales. */
static bool takes_scales(mf_dtype dtype) { return is_byte(dtype) || mf_is_fp8(dtype); }

static bool is_f32_or_narrower(mf_dtype dtype) {
    return dtype == MF_F32 || mf_is_narrow_float(dtype);
}

static mf_status check_factors(const mf_operator *op, mf_dtype a, mf_dtype b) {
    bool bytes = is_byte(a) && b == MF_I8;
    bool fp8 = mf_is_fp8(a) && mf_is_fp8(b);
    const char *rule = NULL;
    if (op->types == MF_BYTE_TYPES && !bytes)
        rule = "they must be i8 or u8, and i8: cast them, or use mm";
    else if (op->types == MF_SCALED_TYPES && !bytes && !fp8)
        rule = "they must both be FP8, or be i8 or u8, and i8: cast them, or use addmm";
    else if (a == b || (op->types != MF_SAME_TYPES && (bytes || fp8)))
        return MF_OK;
    else if (bytes)
        rule = "they must have the same type: cast one of them, or use int_mm";
    else if (fp8)
        rule = "they must have the same type: cast one of them, or use scaled_mm";
    else if (is_byte(b) && mf_is_plain_float(a))
        rule = "they must have the same type: cast one of them, or give quantised weights to "
               "pack_codes with their scales";
    else
        rule = "they must have the same type: cast one of them";
    return MF_FAIL(MF_ERROR_TYPE, op->name, "%s is %s and %s is %s, but %s", op->a,
                   mf_dtype_name(a), op->b, mf_dtype_name(b), rule);
}

/* A quantised weight's own type says only whether it takes f64, which is then rounded to f32. */
static mf_status check_quantized(const mf_operator *op, mf_dtype a, mf_dtype b) {
    if (op->types == MF_SCALED_TYPES && mf_is_fp8(a))
        return MF_FAIL(MF_ERROR_TYPE, op->name,
                       "%s is quantised, so it takes no FP8 input: use mm or linear, with an input "
                       "of f32, bf16 or f16",
                       op->b);
    if (op->types > MF_ANY_TYPES) return check_factors(op, a, b);
    if (mf_is_plain_float(a) && (a != MF_F64 || b == MF_F64)) return MF_OK;
    return MF_FAIL(
        MF_ERROR_TYPE, op->name,
        "%s is %s and %s is quantised from %s, so %s must be %sf32, bf16 or f16: cast it", op->a,
        mf_dtype_name(a), op->b, mf_dtype_name(b), op->a, b == MF_F64 ? "f64, " : "");
}

static mf_status check_result(const mf_operator *op, mf_dtype a, mf_dtype b, mf_dtype out,
                              bool scaled) {
    mf_dtype accumulator = mf_types[a].accumulator;
    const char *function = op->name;
    bool floats = takes_scales(a) && op->types != MF_BYTE_TYPES;
    if (floats && is_f32_or_narrower(out)) return MF_OK;
    if (mf_is_fp8(a) || (is_byte(a) && scaled))
        return MF_FAIL(
            MF_ERROR_TYPE, function,
            "out is %s, but a %sproduct of %s gives f32, bf16, f16 or FP8: make out one of those",
            mf_dtype_name(out), scaled ? "scaled " : "", mf_dtype_name(a));
    mf_dtype own = op->types == MF_BYTE_TYPES || a != b ? accumulator : a;
    if (mf_types[a].size >= 4)
        accumulator = a; /* not the signed type that unsigned sums are held in */
    if (out == own || out == accumulator) return MF_OK;
    return MF_FAIL(
        MF_ERROR_TYPE, function,
        "out is %s, but a product of %s gives %s%s%s: make out that, and cast it afterwards",
        mf_dtype_name(out), mf_dtype_name(a), mf_dtype_name(own), own == accumulator ? "" : " or ",
        own == accumulator ? "" : mf_dtype_name(accumulator));
}

mf_status mf_find_types(const mf_operator *op, const mf_tensor *a, const mf_tensor *b, mf_dtype out,
                        bool scaled, mf_product_types *types) {
    bool quantized = mf_is_quantized_weight(b);
    MF_TRY((quantized ? check_quantized : check_factors)(op, a->dtype, b->dtype));
    scaled |= op->types == MF_SCALED_TYPES;
    if (out == MF_DTYPE_NONE) {
        out = a->dtype;
        if (is_byte(out) && (scaled || op->types == MF_BYTE_TYPES || a->dtype != b->dtype))
            out = scaled ? MF_F32 : MF_I32;
    }
    MF_TRY(check_result(op, a->dtype, quantized ? a->dtype : b->dtype, out, scaled));
    *types = (mf_product_types){out, quantized ? MF_F32 : mf_types[out].accumulator};
    return MF_OK;
}

mf_status mf_check_device_types(const mf_operator *op, const mf_tensor *a, const mf_tensor *b) {
    if (!mf_is_integer(a->dtype) || (a->dtype == MF_I8 && b->dtype == MF_I8)) return MF_OK;
    return MF_FAIL(MF_ERROR_TYPE, op->name,
                   "%s is %s and %s is %s, but the only integer product on CUDA is i8 by i8: cast "
                   "them, or move them to the CPU",
                   op->a, mf_dtype_name(a->dtype), op->b, mf_dtype_name(b->dtype));
}

mf_status mf_check_operand_type(const mf_operator *op, const char *name, mf_dtype given,
                                const mf_problem *problem) {
    mf_dtype a = problem->operands[MF_A].dtype;
    mf_dtype out = problem->operands[MF_OUT].dtype;
    if (takes_scales(a) && problem->math == MF_F32) {
        if (is_f32_or_narrower(given)) return MF_OK;
        return MF_FAIL(MF_ERROR_TYPE, op->name,
                       "%s is %s, but for %s factors and a floating-point result it must be f32, "
                       "bf16, f16 or FP8: cast it",
                       name, mf_dtype_name(given), mf_dtype_name(a));
    }
    if (mf_is_quantized(problem) && given == problem->packed.dtype) return MF_OK;
    if (given == a || given == out || (given == problem->math && mf_types[a].size < 4))
        return MF_OK;
    return MF_FAIL(MF_ERROR_TYPE, op->name,
                   "%s is %s and %s is %s, but they must have the same type: cast one of them",
                   op->a, mf_dtype_name(a), name, mf_dtype_name(given));
}
