/* Each operator's shapes and values, and the forms of `out`. */
#include "support/contexts.h"
#include "support/operators.h"
#include "support/testing.h"

#include <math.h>

/* Checks an allocated result, and releases it. */
static void expect(mf_tensor *out, int rank, const int64_t *sizes, int count,
                   const double *values) {
    assert_shape(out, rank, sizes);
    assert_values(out, count, values);
    mf_free(out);
}

static mf_tensor counting(mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor tensor = full(dtype, rank, sizes, 0);
    for (int64_t i = 0; i < element_count(&tensor); i++)
        store(dtype, element_at(&tensor, i), (double)i + 1);
    return tensor;
}

static void test_plain_products(mf_dtype dtype, mf_context *context) {
    mf_tensor a = counting(dtype, MF_SHAPE(2, 3));
    mf_tensor b = counting(dtype, MF_SHAPE(3, 2));
    mf_tensor x = counting(dtype, MF_SHAPE(3));
    mf_tensor y = literal(dtype, MF_SHAPE(3), VALUES(4, -5, 6));
    mf_tensor rows = counting(dtype, MF_SHAPE(2, 1, 3));
    mf_tensor columns = counting(dtype, MF_SHAPE(2, 3, 1));
    mf_tensor out = {0};
    assert_ok(mf_mm(context, &out, &a, &b));
    expect(&out, MF_SHAPE(2, 2), VALUES(22, 28, 49, 64));
    assert_ok(mf_bmm(context, &out, &rows, &columns));
    expect(&out, MF_SHAPE(2, 1, 1), VALUES(14, 77));
    assert_ok(mf_mv(context, &out, &a, &x));
    expect(&out, MF_SHAPE(2), VALUES(14, 32));
    assert_ok(mf_dot(context, &out, &x, &y));
    expect(&out, 0, NULL, VALUES(12));
    assert_ok(mf_vdot(context, &out, &x, &y));
    expect(&out, 0, NULL, VALUES(12));
    assert_ok(mf_matmul(context, &out, &x, &b));
    expect(&out, MF_SHAPE(2), VALUES(22, 28));
}

static void test_the_shapes_of_matmul(mf_dtype dtype, mf_context *context) {
    static const struct {
        shape a, b, out;
    } rules[] = {
        {{1, {4}}, {1, {4}}, {0, {0}}},
        {{1, {4}}, {2, {4, 5}}, {1, {5}}},
        {{2, {3, 4}}, {1, {4}}, {1, {3}}},
        {{1, {4}}, {4, {2, 6, 4, 5}}, {3, {2, 6, 5}}},
        {{4, {2, 6, 3, 4}}, {1, {4}}, {3, {2, 6, 3}}},
        {{2, {1, 4}}, {2, {4, 1}}, {2, {1, 1}}},
        {{4, {2, 1, 3, 4}}, {3, {6, 4, 5}}, {4, {2, 6, 3, 5}}},
        {{3, {1, 3, 4}}, {3, {0, 4, 5}}, {3, {0, 3, 5}}},
        {{2, {3, 0}}, {2, {0, 5}}, {2, {3, 5}}},
        {{1, {0}}, {1, {0}}, {0, {0}}},
        {{12, {2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3, 4}},
         {3, {6, 4, 5}},
         {12, {2, 1, 1, 1, 1, 1, 1, 1, 1, 6, 3, 5}}},
    };
    for (int i = 0; i < MF_COUNT(rules); i++) {
        mf_tensor a = full(dtype, rules[i].a.rank, rules[i].a.sizes, 2);
        mf_tensor b = full(dtype, rules[i].b.rank, rules[i].b.sizes, 3);
        mf_tensor out = {0};
        assert_ok(mf_matmul(context, &out, &a, &b));
        assert_shape(&out, rules[i].out.rank, rules[i].out.sizes);
        assert_all(&out, 6 * (double)a.sizes[a.rank - 1]);
        mf_free(&out);
    }
}

static void test_products_with_an_addend(mf_dtype dtype, mf_context *context) {
    mf_tensor a = counting(dtype, MF_SHAPE(2, 3));
    mf_tensor b = counting(dtype, MF_SHAPE(3, 2));
    mf_tensor x = counting(dtype, MF_SHAPE(3));
    mf_tensor rows = counting(dtype, MF_SHAPE(2, 1, 3));
    mf_tensor columns = counting(dtype, MF_SHAPE(2, 3, 1));
    mf_tensor row = literal(dtype, MF_SHAPE(2), VALUES(10, 20));
    mf_tensor column = literal(dtype, MF_SHAPE(2, 1), VALUES(10, 20));
    mf_tensor number = full(dtype, 0, NULL, 10);
    const mf_addmm_options scaled = {.alpha = mf_integer(2), .beta = mf_real(-0.5)};
    mf_tensor out = {0};
    assert_ok(mf_addmm(context, &out, &row, &a, &b, NULL));
    expect(&out, MF_SHAPE(2, 2), VALUES(32, 48, 59, 84));
    assert_ok(mf_addmm(context, &out, &column, &a, &b, &scaled));
    expect(&out, MF_SHAPE(2, 2), VALUES(39, 51, 88, 118));
    assert_ok(mf_baddbmm(context, &out, &number, &rows, &columns, &scaled));
    expect(&out, MF_SHAPE(2, 1, 1), VALUES(23, 149));
    assert_ok(mf_addbmm(context, &out, &number, &rows, &columns, &scaled));
    expect(&out, MF_SHAPE(1, 1), VALUES(177));
    assert_ok(mf_addmv(context, &out, &row, &a, &x, &scaled));
    expect(&out, MF_SHAPE(2), VALUES(23, 54));

    const mf_addmm_options clipped = {.beta = mf_integer(-2),
                                      .activation = MF_CLIP,
                                      .activation_parameters = {mf_real(-3), mf_real(25)}};
    assert_ok(mf_addmm(context, &out, &row, &a, &b, &clipped));
    expect(&out, MF_SHAPE(2, 2), VALUES(2, -3, 25, 24));
}

static void test_linear(mf_dtype dtype, mf_context *context) {
    mf_tensor x = counting(dtype, MF_SHAPE(2, 1, 3));
    mf_tensor weight = counting(dtype, MF_SHAPE(2, 3));
    mf_tensor vector = counting(dtype, MF_SHAPE(3));
    mf_tensor bias = literal(dtype, MF_SHAPE(2), VALUES(-24, 3));
    mf_tensor gate = literal(dtype, MF_SHAPE(2, 1, 1), VALUES(2, -1));
    mf_tensor residual = counting(dtype, MF_SHAPE(2, 1, 2));
    mf_tensor out = {0};
    assert_ok(mf_linear(context, &out, &x, &weight, NULL));
    expect(&out, MF_SHAPE(2, 1, 2), VALUES(14, 32, 32, 77));
    assert_ok(mf_linear(context, &out, &vector, &weight, &(mf_linear_options){.bias = &bias}));
    expect(&out, MF_SHAPE(2), VALUES(-10, 35));
    assert_ok(mf_linear(context, &out, &x, &vector, NULL));
    expect(&out, MF_SHAPE(2, 1), VALUES(14, 32));
    assert_ok(mf_linear(context, &out, &x, &weight, &(mf_linear_options){.residual = &residual}));
    expect(&out, MF_SHAPE(2, 1, 2), VALUES(15, 34, 35, 81));

    const mf_linear_options all = {.bias = &bias,
                                   .activation = MF_LEAKY_RELU,
                                   .activation_parameters = {mf_real(0.5)},
                                   .gate = &gate,
                                   .residual = &residual};
    assert_ok(mf_linear(context, &out, &x, &weight, &all));
    expect(&out, MF_SHAPE(2, 1, 2), VALUES(-9, 72, -5, -76));

    mf_tensor packed = {0};
    assert_ok(mf_pack(context, &packed, &weight, NULL));
    assert_shape(&packed, MF_SHAPE(2, 3));
    fill(&weight, NAN); /* the packed weight is a copy */
    assert_ok(mf_linear(context, &residual, &x, &packed, &all));
    assert_values(&residual, VALUES(-9, 72, -5, -76));
    mf_free(&packed);
}

static void test_the_order_of_the_epilogue(mf_dtype dtype, mf_context *context) {
    mf_tensor three = full(dtype, MF_SHAPE(1, 1), 3);
    mf_tensor five = full(dtype, 0, NULL, 5);
    mf_tensor seven = full(dtype, MF_SHAPE(1), 7);
    mf_tensor half = full(dtype, MF_SHAPE(1, 1, 1), 0.5);
    const mf_step steps[] = {
        {.kind = MF_STEP_ACTIVATION, .activation = MF_ABS},
        {.kind = MF_STEP_ADD, .tensor = &three},
        {.kind = MF_STEP_ACTIVATION, .activation = MF_SQRT},
        {.kind = MF_STEP_MUL, .tensor = &seven},
        {.kind = MF_STEP_ADD, .tensor = &five},
        {.kind = MF_STEP_SCALE, .scale = mf_integer(-3)},
    };
    const mf_product_options options = {.alpha = mf_real(-10),
                                        .beta = mf_real(10),
                                        .addend = &five,
                                        .bias = &seven,
                                        .steps = steps,
                                        .step_count = MF_COUNT(steps),
                                        .scale_result = &half};
    mf_tensor out = {0};
    assert_ok(mf_product(context, &out, &three, &three, &options));
    /* (sqrt(|-10 * 9 + 10 * 5 + 7| + 3) * 7 + 5) * -3 * 0.5 */
    expect(&out, MF_SHAPE(1, 1), VALUES(-70.5));
}

static void assert_dense(const mf_tensor *tensor, mf_dtype dtype, const shape *expected) {
    mf_tensor dense = dense_layout(dtype, expected->rank, expected->sizes);
    assert_int_equal(tensor->dtype, dtype);
    assert_int_equal(tensor->flags, 0);
    assert_shape(tensor, dense.rank, dense.sizes);
    for (int axis = 0; axis < dense.rank; axis++)
        assert_int_equal(tensor->strides[axis], dense.strides[axis]);
}

static void check_forms_of_out(const operator_entry *entry, mf_dtype dtype,
                               const mf_context *context) {
    mf_tensor arguments[ARGUMENT_COUNT];
    mf_tensor *out = &arguments[ARGUMENT_OUT];
    draw_arguments(entry, dtype, arguments);
    fill(out, NAN);
    const mf_tensor filled = *out;
    assert_ok(call_operator(entry, context, arguments));
    assert_ptr_equal(out->data, filled.data);
    assert_null(out->owner);

    const mf_dtype named[] = {MF_DTYPE_NONE, dtype};
    for (int i = 0; i < MF_COUNT(named); i++) {
        *out = (mf_tensor){.dtype = named[i]};
        assert_ok(call_operator(entry, context, arguments));
        assert_dense(out, dtype, &entry->out);
        assert_same_bits(out, &filled);

        /* A result can be filled again, and stays the caller's to release. */
        const void *owner = out->owner;
        assert_non_null(owner);
        fill(out, NAN);
        assert_ok(call_operator(entry, context, arguments));
        assert_ptr_equal(out->owner, owner);
        assert_same_bits(out, &filled);
        mf_free(out);
    }
    if (!entry->adding) return;
    *out = arguments[ARGUMENT_ADDEND];
    assert_ok(
        entry->adding(context, out, out, &arguments[ARGUMENT_A], &arguments[ARGUMENT_B], NULL));
    assert_same_bits(&arguments[ARGUMENT_ADDEND], &filled);
}

static void test_out_is_allocated_filled_or_the_addend(mf_dtype dtype, mf_context *context) {
    ledger record = {0};
    context->allocator = ledger_allocator(&record);
    context->reproducible = true;
    for (int i = 0; i < OPERATOR_COUNT; i++) {
        note("%s\n", operators[i].name);
        check_forms_of_out(&operators[i], dtype, context);
        assert_int_equal(record.live_bytes, 0);
    }
    assert_true(record.requests >= (int64_t)2 * OPERATOR_COUNT);
}

static bool make_guarded(void *user, mf_tensor *result) {
    mf_tensor *made = user;
    assert_null(made->data);
    place(result, AT_END, NAN_BYTE);
    *made = *result;
    return true;
}

static void test_a_host_may_make_the_result(mf_dtype dtype, mf_context *context) {
    for (int i = 0; i < OPERATOR_COUNT; i++) {
        mf_tensor made = {0};
        context->result_maker = (mf_result_maker){make_guarded, &made};
        mf_tensor arguments[ARGUMENT_COUNT];
        draw_arguments(&operators[i], dtype, arguments);
        assert_ok(call_operator(&operators[i], context, arguments));
        assert_null(made.data);

        const mf_tensor expected = arguments[ARGUMENT_OUT];
        arguments[ARGUMENT_OUT] = (mf_tensor){0};
        assert_ok(call_operator(&operators[i], context, arguments));
        assert_dense(&made, dtype, &operators[i].out);
        assert_ptr_equal(arguments[ARGUMENT_OUT].data, made.data);
        assert_null(arguments[ARGUMENT_OUT].owner);
        assert_same_bits(&arguments[ARGUMENT_OUT], &expected);
    }
}

static void test_a_plan_takes_other_packed_weights(mf_dtype dtype, mf_context *context) {
    mf_tensor x = counting(dtype, MF_SHAPE(1, 3));
    mf_tensor out = full(dtype, MF_SHAPE(1, 2), NAN);
    mf_tensor packed[2] = {full(dtype, MF_SHAPE(2, 3), 1), counting(dtype, MF_SHAPE(2, 3))};
    for (int i = 0; i < 2; i++) assert_ok(mf_pack(context, &packed[i], &packed[i], NULL));
    mf_tensor b = mf_transpose(&packed[0], 0, 1);
    mf_plan *plan = NULL;
    assert_ok(mf_plan_create(context, &plan, &out, &x, &b, NULL));
    assert_all(&out, NAN);
    mf_free(&packed[0]);
    *context = (mf_context){.threads = -1}; /* the plan has a copy */
    assert_ok(mf_plan_run(plan, out.data, x.data, packed[1].data, NULL));
    assert_values(&out, VALUES(14, 32));
    mf_free(&packed[1]);
    mf_plan_free(plan);
    mf_plan_free(NULL);
}

static void test_packed_weights_keep_their_instruction_set(mf_dtype dtype, mf_context *context) {
    mf_tensor x = random_dense(dtype, MF_SHAPE(5, 40));
    mf_tensor weight = random_dense(dtype, MF_SHAPE(70, 40));
    mf_tensor expected = full(dtype, MF_SHAPE(5, 70), NAN);
    mf_tensor packed = {0};
    assert_ok(mf_pack(context, &packed, &weight, NULL));
    assert_ok(mf_linear(context, &expected, &x, &packed, NULL));
    for (mf_isa isa = MF_ISA_BEST; isa <= MF_ISA_NEON; isa++) {
        mf_tensor out = full(dtype, MF_SHAPE(5, 70), NAN);
        assert_ok(mf_linear(&(mf_context){.isa = isa}, &out, &x, &packed, NULL));
        assert_same_bits(&out, &expected);
    }
    mf_free(&packed);
}

static int threads_of(const mf_context *context) {
    mf_info info = {0};
    assert_ok(mf_get_info(context, &info));
    return info.threads;
}

static void test_the_default_thread_count(void **state) {
    (void)state;
    int first = mf_get_num_threads();
    assert_ok(mf_set_num_threads(first % MF_MAX_THREADS + 1));
    assert_int_equal(mf_get_num_threads(), first % MF_MAX_THREADS + 1);
    assert_int_equal(threads_of(NULL), mf_get_num_threads());
    assert_int_equal(threads_of(&(mf_context){.threads = first}), first);
    assert_ok(mf_set_num_threads(0));
    assert_int_equal(mf_get_num_threads(), first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TYPED_TEST(test_plain_products, F32_AND_F64 | HALF_TYPES | COMPLEX_TYPES | INTEGER_TYPES),
        TYPED_TEST(test_the_shapes_of_matmul, EVERY_TYPE),
        TYPED_TEST(test_products_with_an_addend, F32_AND_F64 | HALF_TYPES),
        TYPED_TEST(test_linear, F32_AND_F64 | HALF_TYPES),
        TYPED_TEST(test_the_order_of_the_epilogue, F32_AND_F64),
        TYPED_TEST(test_out_is_allocated_filled_or_the_addend, F32_AND_F64),
        TYPED_TEST(test_a_host_may_make_the_result, F32_AND_F64),
        TYPED_TEST(test_a_plan_takes_other_packed_weights, F32_AND_F64),
        TYPED_TEST(test_packed_weights_keep_their_instruction_set, F32_AND_F64),
        TEST(test_the_default_thread_count),
    };
    prepare_tests();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
