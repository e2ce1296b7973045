/* Which types go together. Every refusal names both types, and the cure. */
#include "support/contexts.h"
#include "support/operators.h"
#include "support/testing.h"

#include <math.h>

static mf_tensor ones(mf_dtype dtype) { return full(dtype, MF_SHAPE(2, 2), 1); }

static bool are_bytes(mf_dtype a, mf_dtype b) { return is_in(a, BYTE_TYPES) && b == MF_I8; }

static bool are_fp8(mf_dtype a, mf_dtype b) { return is_in(a, FP8_TYPES) && is_in(b, FP8_TYPES); }

static mf_status scaled_mm(const mf_context *context, mf_tensor *out, const mf_tensor *a,
                           const mf_tensor *b) {
    return mf_scaled_mm(context, out, a, b, NULL);
}

/* The types that a result may have, and the one that it has by default. */
typedef struct rule {
    unsigned results;
    mf_dtype usual;
    const char *other_operator; /* one that takes these factors, if this one does not */
} rule;

static rule rule_of_product(mf_dtype a, mf_dtype b) {
    if (are_fp8(a, b)) return (rule){F32_OR_NARROWER, a, NULL};
    if (a != b && !are_bytes(a, b)) return (rule){0};
    mf_dtype accumulator = type_of(a)->accumulator;
    mf_dtype usual = a == b ? a : accumulator;
    return (rule){TYPE(usual) | TYPE(accumulator) | (is_in(a, BYTE_TYPES) ? F32_OR_NARROWER : 0),
                  usual, NULL};
}

static rule rule_of_mm(mf_dtype a, mf_dtype b) {
    if (a == b) return rule_of_product(a, b);
    return (rule){.other_operator = are_bytes(a, b) ? "int_mm"
                                    : are_fp8(a, b) ? "scaled_mm"
                                                    : NULL};
}

static rule rule_of_int_mm(mf_dtype a, mf_dtype b) {
    return (rule){are_bytes(a, b) ? TYPE(MF_I32) : 0, MF_I32, NULL};
}

static rule rule_of_scaled_mm(mf_dtype a, mf_dtype b) {
    if (are_bytes(a, b)) return (rule){F32_OR_NARROWER, MF_F32, NULL};
    return (rule){are_fp8(a, b) ? F32_OR_NARROWER : 0, a, NULL};
}

static void check_factors(const char *name, plain_operator *call, mf_dtype a, mf_dtype b,
                          rule expected) {
    note("%s of %s and %s\n", name, mf_dtype_name(a), mf_dtype_name(b));
    mf_tensor left = ones(a), right = ones(b);
    for (mf_dtype wanted = MF_DTYPE_NONE; (int)wanted <= TYPE_COUNT; wanted++) {
        mf_dtype result = wanted ? wanted : expected.usual;
        /* A given out takes another path through the checks than one to be allocated. */
        for (int given = 0; given <= (wanted != MF_DTYPE_NONE); given++) {
            mf_tensor out = given ? ones(wanted) : (mf_tensor){.dtype = wanted};
            mf_status status = call(NULL, &out, &left, &right);
            if (!expected.results) {
                assert_refused(status, MF_ERROR_TYPE, name, mf_dtype_name(a), mf_dtype_name(b),
                               "cast", expected.other_operator);
            } else if (!is_in(result, expected.results)) {
                assert_refused(status, MF_ERROR_TYPE, name, mf_dtype_name(a), mf_dtype_name(result),
                               "make out");
            } else {
                assert_ok(status);
                assert_int_equal(out.dtype, result);
                assert_all(&out, 2);
            }
            mf_free(&out);
        }
    }
    finish_case();
}

static void test_every_pair_of_factors_and_every_result(void **state) {
    (void)state;
    for (mf_dtype a = MF_F32; (int)a <= TYPE_COUNT; a++)
        for (mf_dtype b = MF_F32; (int)b <= TYPE_COUNT; b++) {
            check_factors("product", operator_named("product")->plain, a, b, rule_of_product(a, b));
            check_factors("mm", mf_mm, a, b, rule_of_mm(a, b));
            check_factors("int_mm", mf_int_mm, a, b, rule_of_int_mm(a, b));
            check_factors("scaled_mm", scaled_mm, a, b, rule_of_scaled_mm(a, b));
        }
}

static void check_epilogue_types(mf_dtype a, mf_dtype result) {
    note("%s into %s\n", mf_dtype_name(a), mf_dtype_name(result));
    mf_dtype math = type_of(result)->accumulator;
    bool bytes = is_in(a, BYTE_TYPES);
    unsigned operands =
        is_in(a, BYTE_TYPES | FP8_TYPES) && math == MF_F32 ? F32_OR_NARROWER : TYPE(a) | TYPE(math);
    mf_tensor x = ones(a);
    for (mf_dtype dtype = MF_F32; (int)dtype <= TYPE_COUNT; dtype++) {
        const char *name = mf_dtype_name(dtype);
        mf_tensor out = ones(result);
        mf_tensor two = full(dtype, 0, NULL, 2);
        mf_status status = mf_product(NULL, &out, &x, &x, &(mf_product_options){.bias = &two});
        if (!is_in(dtype, operands))
            assert_refused(status, MF_ERROR_TYPE, "product", "bias", name, mf_dtype_name(a),
                           "cast");
        assert_all(&out, is_in(dtype, operands) ? 4 : 1);

        out = ones(result);
        mf_dtype scale = math == MF_F32 ? MF_F32 : result;
        status = mf_product(NULL, &out, &x, &x, &(mf_product_options){.scale_b = &two});
        if (bytes && math != MF_F32)
            assert_refused(status, MF_ERROR_TYPE, "product", mf_dtype_name(result), "scaled",
                           "make out");
        else if (dtype == MF_U8 && is_in(a, FP8_TYPES)) /* E8M0 */
            assert_all(&out, rounded_to(result, 0x1p-124));
        else if (dtype != scale)
            assert_refused(status, MF_ERROR_TYPE, "product", "scale_b", name, mf_dtype_name(scale),
                           "cast");
        else
            assert_all(&out, 4);
    }
    finish_case();
}

static void test_every_type_of_bias_and_of_scale(void **state) {
    (void)state;
    for (mf_dtype a = MF_F32; (int)a <= TYPE_COUNT; a++)
        for (mf_dtype result = MF_F32; (int)result <= TYPE_COUNT; result++)
            if (is_in(result, rule_of_product(a, a).results)) check_epilogue_types(a, result);
}

static void test_which_activations_a_type_takes(mf_dtype dtype, mf_context *context) {
    mf_tensor x = ones(dtype);
    for (mf_activation activation = MF_RELU; mf_activation_name(activation); activation++) {
        bool exact = activation == MF_RELU || activation == MF_RELU6 || activation == MF_CLIP ||
                     activation == MF_ABS;
        mf_tensor out = ones(dtype);
        mf_status status =
            mf_linear(context, &out, &x, &x, &(mf_linear_options){.activation = activation});
        if (exact && !is_in(dtype, COMPLEX_TYPES | TYPE(MF_U32) | TYPE(MF_U64)))
            assert_all(&out, 2);
        else
            assert_refused(status, MF_ERROR_TYPE, "linear", mf_activation_name(activation),
                           mf_dtype_name(dtype));
    }
}

static void test_an_integer_product_refuses_a_scalar_out_of_range(mf_dtype dtype,
                                                                  mf_context *context) {
    mf_tensor x = ones(dtype);
    assert_refused(mf_addmm(context, &x, &x, &x, &x, &(mf_addmm_options){.alpha = mf_real(1e19)}),
                   MF_ERROR_VALUE, "addmm", "alpha", "1e+19");
    assert_refused(mf_addmm(context, &x, &x, &x, &x, &(mf_addmm_options){.beta = mf_real(NAN)}),
                   MF_ERROR_VALUE, "addmm", "beta", "nan");
    assert_refused(mf_addmm(context, &x, &x, &x, &x, &(mf_addmm_options){.beta = mf_complex(1, 2)}),
                   MF_ERROR_TYPE, "addmm", "beta", "1+2i");
    assert_all(&x, 1);
}

static void test_data_is_aligned_to_one_part(mf_dtype dtype, mf_context *context) {
    mf_tensor x = ones(dtype);
    mf_tensor moved = x;
    moved.data = (char *)x.data - alignment_of(dtype) / 2;
    assert_refused(mf_mm(context, &x, &x, &moved), MF_ERROR_VALUE, "mm", "mat2", "aligned",
                   mf_dtype_name(dtype));
}

static void test_bad_options_of_scaled_mm(void **state) {
    (void)state;
    mf_tensor a = full(MF_F8_E4M3FN, MF_SHAPE(3, 4), 1);
    mf_tensor b = full(MF_F8_E5M2, MF_SHAPE(4, 5), 1);
    mf_tensor out = full(MF_BF16, MF_SHAPE(3, 5), -1);
    mf_tensor rows = full(MF_F32, MF_SHAPE(3, 1), 1), columns = full(MF_F32, MF_SHAPE(1, 5), 1);
    mf_tensor flat = full(MF_F32, MF_SHAPE(5), 1), tall = full(MF_F32, MF_SHAPE(4, 1), 1);
    mf_tensor half = full(MF_F16, 0, NULL, 1);
    mf_tensor read_only = mf_wrap_const(rows.data, MF_F32, 0, NULL);
    const struct {
        mf_scaled_mm_options options;
        mf_status status;
        const char *phrases[3];
    } cases[] = {
        {{.scale_a = &columns}, MF_ERROR_SHAPE, {"scale_a", "(1, 5)", "(3, 1)"}},
        {{.scale_a = &tall}, MF_ERROR_SHAPE, {"scale_a", "(4, 1)", "(3, 4)"}},
        {{.scale_b = &rows}, MF_ERROR_SHAPE, {"scale_b", "(3, 1)", "(1, 5)"}},
        {{.scale_b = &flat}, MF_ERROR_SHAPE, {"scale_b", "(5)", "(1, 5)"}},
        {{.scale_result = &rows}, MF_ERROR_SHAPE, {"scale_result", "(3, 1)"}},
        {{.scale_result = &half}, MF_ERROR_TYPE, {"scale_result", "f16", "f32"}},
        {{.amax = &rows}, MF_ERROR_SHAPE, {"amax", "(3, 1)"}},
        {{.amax = &half}, MF_ERROR_TYPE, {"amax", "f16", "f32"}},
        {{.amax = &read_only}, MF_ERROR_VALUE, {"amax", "read-only"}},
        {{.reserved[3] = 1}, MF_ERROR_VALUE, {"options", "reserved"}},
    };
    for (int i = 0; i < MF_COUNT(cases); i++)
        assert_refused(mf_scaled_mm(NULL, &out, &a, &b, &cases[i].options), cases[i].status,
                       "scaled_mm", cases[i].phrases[0], cases[i].phrases[1], cases[i].phrases[2]);
    assert_all(&out, -1);

    mf_tensor wide = ones(MF_F64), amax = full(MF_F32, 0, NULL, -1);
    assert_refused(mf_product(NULL, &wide, &wide, &wide, &(mf_product_options){.amax = &amax}),
                   MF_ERROR_TYPE, "product", "amax", "f32", "f64");
    assert_all(&amax, -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_every_pair_of_factors_and_every_result),
        TEST(test_every_type_of_bias_and_of_scale),
        TYPED_TEST(test_which_activations_a_type_takes, INTEGER_TYPES | COMPLEX_TYPES),
        TYPED_TEST(test_an_integer_product_refuses_a_scalar_out_of_range, INTEGER_TYPES),
        TYPED_TEST(test_data_is_aligned_to_one_part, EVERY_TYPE & ~(BYTE_TYPES | FP8_TYPES)),
        TEST(test_bad_options_of_scaled_mm),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
