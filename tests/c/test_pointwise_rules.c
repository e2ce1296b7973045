/* The pointwise operators by example: types, memory order, edge values and refusals. */
#include "support/contexts.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <math.h>

/* As torch.result_type gives them. The first has an axis, and the second a rank of 1, 0, or -1 for
 * a number. */
static void test_result_types(void **state) {
    (void)state;
    static const struct {
        mf_dtype first, second;
        int rank;
        mf_dtype result;
    } rules[] = {
        {MF_I8, MF_U8, 1, MF_I16},     {MF_F16, MF_BF16, 1, MF_F32},
        {MF_I64, MF_F16, 1, MF_F16},   {MF_F64, MF_C64, 1, MF_C128},
        {MF_U32, MF_BF16, 1, MF_BF16}, {MF_F16, MF_F64, 0, MF_F16},
        {MF_I32, MF_F64, 0, MF_F64},   {MF_U8, MF_I64, 0, MF_U8},
        {MF_F32, MF_C128, 0, MF_C64},  {MF_I32, MF_F64, -1, MF_F32},
        {MF_I8, MF_I64, -1, MF_I8},    {MF_BF16, MF_F64, -1, MF_BF16},
        {MF_I8, MF_C128, -1, MF_C64},  {MF_F64, MF_C128, -1, MF_C128},
    };
    for (int i = 0; i < MF_COUNT(rules); i++) {
        mf_tensor first = full(rules[i].first, MF_SHAPE(2), 2);
        mf_tensor second = full(rules[i].second, rules[i].rank > 0, first.sizes, 3);
        if (rules[i].rank < 0) second.flags |= MF_NUMBER;
        for (int swapped = 0; swapped < 2; swapped++) {
            mf_tensor out = {0};
            assert_ok(mf_mul(NULL, &out, swapped ? &second : &first, swapped ? &first : &second));
            assert_int_equal(out.dtype, rules[i].result);
            assert_all(&out, 6);
            mf_free(&out);
        }
    }
}

static void assert_sum_has_strides(const mf_tensor *a, const mf_tensor *b, int rank,
                                   const int64_t *strides) {
    mf_tensor out = {0};
    assert_ok(mf_add(NULL, &out, a, b, NULL));
    assert_int_equal(out.rank, rank);
    for (int axis = 0; axis < rank; axis++) assert_int_equal(out.strides[axis], strides[axis]);
    mf_free(&out);
}

static void test_a_new_result_has_the_memory_order_of_its_inputs(void **state) {
    (void)state;
    mf_tensor plain = full(MF_F32, MF_SHAPE(2, 3, 4), 1);
    mf_tensor channels_last =
        mf_wrap_strided(plain.data, MF_F32, MF_SHAPE(2, 3, 4), (int64_t[]){12, 1, 3});
    mf_tensor channel = full(MF_F32, MF_SHAPE(3, 1), 1);
    mf_tensor row = full(MF_F32, MF_SHAPE(5), 1);
    mf_tensor reversed = mf_slice(&channels_last, 2, 3, -1, -2);
    assert_sum_has_strides(&plain, &channels_last, MF_SHAPE(12, 4, 1));
    assert_sum_has_strides(&channels_last, &plain, MF_SHAPE(12, 1, 3));
    assert_sum_has_strides(&channel, &channels_last, MF_SHAPE(12, 1, 3));
    assert_sum_has_strides(&reversed, &channel, MF_SHAPE(6, 1, 3));
    assert_sum_has_strides(&channel, &row, MF_SHAPE(5, 1));
}

static void test_addcdiv_does_not_overflow_midway(mf_dtype dtype, mf_context *context) {
    mf_tensor input = full(dtype, MF_SHAPE(37), 1e-10);
    mf_tensor large = full(dtype, MF_SHAPE(37), -2.847e38);
    assert_ok(mf_addcdiv(context, &input, &input, &large, &large,
                         &(mf_addcmul_options){.value = mf_real(2.75)}));
    assert_all(&input, 2.75);
}

static void test_narrow_floats_are_rounded_once(mf_dtype dtype, mf_context *context) {
    double half_step = roundoff_of(dtype);
    mf_tensor x = full(dtype, MF_SHAPE(37), 1), small = full(dtype, MF_SHAPE(37), half_step);
    mf_step add = {.kind = MF_STEP_ADD, .tensor = &small};
    assert_ok(mf_chain(context, &x, &x, 2, (mf_step[]){add, add}));
    assert_all(&x, 1 + 2 * half_step);
}

static void test_lerp_is_exact_at_both_ends(mf_dtype dtype, mf_context *context) {
    mf_tensor start = literal(dtype, MF_SHAPE(2), VALUES(0x1p-12, 0x1p15));
    mf_tensor end = literal(dtype, MF_SHAPE(2), VALUES(0x1p15, 0x1p-12));
    mf_tensor weight = literal(dtype, MF_SHAPE(2), VALUES(0, 1));
    assert_ok(mf_lerp(context, &start, &start, &end, &weight));
    assert_all(&start, 0x1p-12);
}

static void test_division_by_zero(mf_dtype dtype, mf_context *context) {
    mf_tensor x = literal(dtype, MF_SHAPE(3), VALUES(1, -1, 0)), zero = full(dtype, MF_SHAPE(3), 0);
    mf_tensor out = full(MF_F32, MF_SHAPE(3), 7);
    assert_ok(mf_div(context, &out, &x, &zero));
    assert_values(&out, VALUES(INFINITY, -INFINITY, NAN));
}

static void test_work_in_place_allocates_nothing(mf_dtype dtype, mf_context *context) {
    ledger record = {0};
    context->allocator = ledger_allocator(&record);
    mf_tensor x = full(dtype, MF_SHAPE(70, 50), 2), row = full(dtype, MF_SHAPE(70), 3);
    x = mf_transpose(&x, 0, 1);
    assert_ok(mf_addcmul(context, &x, &x, &x, &row, NULL));
    assert_all(&x, 8);
    assert_int_equal(record.requests, 0);
}

static void test_large_work_is_split(void **state) {
    (void)state;
    mf_context context = {.threads = 5, .executor = threaded_executor};
    mf_tensor x = full(MF_F32, MF_SHAPE(512, 1024), 2);
    int64_t uses = executor_uses();
    assert_ok(mf_mul(&context, &x, &x, &x));
    assert_all(&x, 4);
    assert_ok(mf_softmax(&context, &x, &x, 1));
    assert_all(&x, 1.0 / 1024);
    assert_int_equal(executor_uses(), uses + 2);
}

static void test_bad_tensors_are_refused(void **state) {
    (void)state;
    mf_tensor x = full(MF_F32, MF_SHAPE(2, 3), 1), out = full(MF_F32, MF_SHAPE(2, 3), 7);
    mf_tensor pair = full(MF_F32, MF_SHAPE(2), 1), row = full(MF_F32, MF_SHAPE(3), 7);
    mf_tensor repeated = mf_expand(&row, MF_SHAPE(2, 3));
    mf_tensor constant = mf_wrap_const(out.data, MF_F32, MF_SHAPE(2, 3));
    mf_scalar two = mf_real(2);
    mf_tensor number = mf_wrap_scalar(&two);
    assert_refused(mf_add(NULL, &out, &x, &pair, NULL), MF_ERROR_SHAPE, "add", "input", "(2, 3)",
                   "other", "(2)");
    assert_refused(mf_addcmul(NULL, &out, &number, &row, &pair, NULL), MF_ERROR_SHAPE, "addcmul",
                   "tensor1", "tensor2");
    assert_refused(mf_sub(NULL, &row, &row, &x, NULL), MF_ERROR_SHAPE, "sub", "out", "(3)",
                   "(2, 3)");
    assert_refused(mf_mul(NULL, &out, &row, &row), MF_ERROR_SHAPE, "mul", "out", "(2, 3)", "(3)");
    assert_refused(mf_div(NULL, &repeated, &x, &x), MF_ERROR_OVERLAP, "div", "out");
    assert_refused(mf_lerp(NULL, &out, &x, &x, NULL), MF_ERROR_VALUE, "lerp", "weight", "NULL");
    assert_refused(mf_mul(NULL, NULL, &x, &x), MF_ERROR_VALUE, "mul", "out", "NULL");
    assert_refused(mf_mul(NULL, &constant, &x, &x), MF_ERROR_VALUE, "mul", "out", "read-only");
    assert_refused(mf_mul(NULL, &number, &number, &number), MF_ERROR_VALUE, "mul", "out");
    assert_invalid(mf_wrap_scalar(NULL), "wrap_scalar", "NULL");
    assert_invalid(mf_wrap_scalar(&(mf_scalar){0}), "wrap_scalar", "no number");
    assert_all(&out, 7);
    assert_all(&row, 7);
}

static void test_bad_types_and_options_are_refused(void **state) {
    (void)state;
    mf_tensor x = full(MF_F32, MF_SHAPE(2, 2), 7), whole = full(MF_I32, MF_SHAPE(2, 2), 7);
    mf_tensor fp8 = full(MF_F8_E5M2, MF_SHAPE(2), 1), z = full(MF_C64, MF_SHAPE(2, 2), 7);
    assert_refused(mf_mul(NULL, &x, &x, &fp8), MF_ERROR_TYPE, "mul", "other",
                   mf_dtype_name(fp8.dtype), "f32");
    assert_refused(mf_div(NULL, &whole, &whole, &whole), MF_ERROR_TYPE, "div", "out", "f32", "i32");
    assert_refused(mf_mul(NULL, &x, &x, &z), MF_ERROR_TYPE, "mul", "out", "c64", "f32");
    assert_refused(mf_addcdiv(NULL, &x, &x, &whole, &whole, NULL), MF_ERROR_TYPE, "addcdiv",
                   "tensor1", "tensor2", "i32");
    assert_refused(mf_add(NULL, &whole, &whole, &whole, &(mf_add_options){.alpha = mf_real(0.5)}),
                   MF_ERROR_TYPE, "add", "alpha", "0.5");
    assert_refused(
        mf_addcmul(NULL, &x, &x, &x, &x, &(mf_addcmul_options){.value = mf_complex(3, 4)}),
        MF_ERROR_TYPE, "addcmul", "value", "3+4i");
    assert_refused(mf_sub(NULL, &x, &x, &x, &(mf_add_options){.reserved[3] = 1}), MF_ERROR_VALUE,
                   "sub", "reserved");
    assert_refused(mf_activate(NULL, &z, &z, MF_RELU, NULL), MF_ERROR_TYPE, "relu", "c64");
    assert_refused(mf_activate(NULL, &x, &x, (mf_activation)99, NULL), MF_ERROR_VALUE, "activate",
                   "99");
    assert_refused(mf_activate(NULL, &x, &x, MF_GELU, (mf_scalar[2]){mf_real(1)}), MF_ERROR_VALUE,
                   "gelu", "0 parameters");

    mf_step steps[MF_MAX_STEPS + 1] = {{.kind = MF_STEP_DIV, .tensor = &whole},
                                       {.kind = MF_STEP_SUB}};
    assert_refused(mf_chain(NULL, &x, &x, 2, steps), MF_ERROR_VALUE, "chain", "steps[1].tensor",
                   "NULL");
    assert_refused(mf_chain(NULL, &x, &x, 1, steps + 2), MF_ERROR_VALUE, "chain", "steps[0]",
                   "kind 0");
    assert_refused(mf_chain(NULL, &x, &x, 9, steps), MF_ERROR_LIMIT, "chain", "step_count", "9");
    assert_refused(mf_chain(NULL, &x, &x, 1, NULL), MF_ERROR_VALUE, "chain", "steps", "NULL");
    assert_refused(mf_product(NULL, &whole, &whole, &whole,
                              &(mf_product_options){.steps = steps, .step_count = 1}),
                   MF_ERROR_TYPE, "product", "steps[0]", "divides", "i32");
    assert_all(&x, 7);
    assert_all(&whole, 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_result_types),
        TEST(test_a_new_result_has_the_memory_order_of_its_inputs),
        TYPED_TEST(test_addcdiv_does_not_overflow_midway,
                   TYPE(MF_F32) | TYPE(MF_BF16) | TYPE(MF_C64)),
        TYPED_TEST(test_narrow_floats_are_rounded_once, HALF_TYPES | FP8_TYPES),
        TYPED_TEST(test_lerp_is_exact_at_both_ends, F32_AND_F64 | HALF_TYPES | COMPLEX_TYPES),
        TYPED_TEST(test_division_by_zero, F32_AND_F64 | HALF_TYPES | TYPE(MF_I8) | TYPE(MF_I64)),
        TYPED_TEST(test_work_in_place_allocates_nothing, EVERY_TYPE),
        TEST(test_large_work_is_split),
        TEST(test_bad_tensors_are_refused),
        TEST(test_bad_types_and_options_are_refused),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
