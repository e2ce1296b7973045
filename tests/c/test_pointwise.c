/* Random calls of the pointwise operators, against scalar arithmetic, on every instruction set. */
#include "support/cases.h"
#include "support/contexts.h"
#include "support/pointwise_cases.h"
#include "support/random.h"
#include "support/testing.h"

#include <math.h>

enum { NARROW_INTEGERS = TYPE(MF_I8) | TYPE(MF_U8) | TYPE(MF_I16) | TYPE(MF_U16) };

static void test_operators_agree_with_the_reference(void **state) {
    (void)state;
    check_cases(6000, pointwise_agrees, &(pointwise_plan){small_shape, false});
    check_cases(300, pointwise_agrees, &(pointwise_plan){large_shape, false});
    check_cases(300, pointwise_agrees, &(pointwise_plan){boxed_shape, false});
}

static void test_out_may_overlap_any_input(void **state) {
    (void)state;
    check_cases(3000, pointwise_agrees, &(pointwise_plan){small_shape, true});
    check_cases(150, pointwise_agrees, &(pointwise_plan){large_shape, true});
    check_cases(100, pointwise_agrees, &(pointwise_plan){boxed_shape, true});
}

static void keeps_its_bits(const void *argument) {
    pointwise_case c = random_pointwise_case(argument);
    if (c.result != MF_DTYPE_INVALID) check_same_bits_elsewhere(&c.call);
}

static void test_bits_depend_on_neither_threads_nor_alignment(void **state) {
    (void)state;
    check_cases(150, keeps_its_bits, &(pointwise_plan){large_shape, false});
}

static void survives_failed_allocations(const void *argument) {
    pointwise_case c = random_pointwise_case(argument);
    if (c.result == MF_DTYPE_INVALID) return;
    int64_t requests = check_failed_allocations(&c.call, function_of(&c));
    assert_in_range(requests, c.call.allocates && element_count(&c.call.out), c.call.allocates + 1);
}

static void test_a_failed_allocation_changes_nothing(void **state) {
    (void)state;
    check_cases(300, survives_failed_allocations, &(pointwise_plan){small_shape, false});
    check_cases(300, survives_failed_allocations, &(pointwise_plan){small_shape, true});
}

static void matches_the_epilogue(const void *argument) {
    mf_step step = random_activation();
    mf_dtype dtype = random_type(F32_AND_F64 | HALF_TYPES);
    int64_t count = random_between(1, 200);
    mf_tensor x = random_dense(dtype, MF_SHAPE(1, count));
    for (int64_t i = 0; i < count; i++) {
        double value = random_divisor();
        store(dtype, element_at(&x, i),
              ldexp(step.activation == MF_SQRT ? fabs(value) : value, (int)random_between(-8, 8)));
    }
    mf_tensor one = full(dtype, MF_SHAPE(1, 1), 1);
    mf_tensor fused = full(dtype, MF_SHAPE(1, count), NAN);
    mf_tensor alone = full(dtype, MF_SHAPE(1, count), NAN);
    note_step(&step, NULL);
    note_tensor("x", &x);
    assert_ok(mf_product(argument, &fused, &one, &x,
                         &(mf_product_options){.steps = &step, .step_count = 1}));
    assert_ok(mf_activate(argument, &alone, &x, step.activation, step.activation_parameters));
    assert_same_bits(&alone, &fused);
}

static void test_activations_have_the_bits_of_the_epilogue(void **state) {
    (void)state;
    set_list sets = sets_under_test();
    for (int i = 0; i < sets.count; i++)
        check_cases(800, matches_the_epilogue, &(mf_context){.isa = sets.isas[i]});
}

/* Each value of an 8- or 16-bit type, and then a few again, so that the row ends inside a vector.
 */
static mf_tensor every_code(mf_dtype dtype, uint64_t multiplier) {
    mf_tensor x = full(dtype, MF_SHAPE((INT64_C(1) << 8 * type_of(dtype)->size) + 5), 0);
    for (int64_t i = 0; i < x.sizes[0]; i++)
        store_bits(dtype, element_at(&x, i), (uint64_t)i * multiplier);
    return x;
}

static void assert_wrapped(const mf_tensor *out, int64_t index, int64_t expected) {
    uint64_t mask = (UINT64_C(1) << 8 * type_of(out->dtype)->size) - 1;
    assert_int_equal(load_integer(out->dtype, element_at(out, index)) & mask,
                     (uint64_t)expected & mask);
}

static void test_narrow_integers_wrap(mf_dtype dtype, mf_context *context) {
    mf_tensor x = every_code(dtype, 1), y = every_code(dtype, 12345), z = every_code(dtype, 777);
    const double *xs = values_of(&x), *ys = values_of(&y), *zs = values_of(&z);
    mf_tensor sum = every_code(dtype, 0), product = every_code(dtype, 0),
              size = every_code(dtype, 0);
    assert_ok(
        mf_addcmul(context, &sum, &x, &y, &z, &(mf_addcmul_options){.value = mf_integer(101)}));
    assert_ok(mf_mul(context, &product, &x, &y));
    assert_ok(mf_activate(context, &size, &x, MF_ABS, NULL));
    for (int64_t i = 0; i < x.sizes[0]; i++) {
        assert_wrapped(&sum, i, (int64_t)(xs[i] + 101 * ys[i] * zs[i]));
        assert_wrapped(&product, i, (int64_t)(xs[i] * ys[i]));
        assert_wrapped(&size, i, (int64_t)fabs(xs[i]));
    }
}

/* The bounds may cross, and lie beyond the type's range on either side. */
static void test_narrow_integers_are_clipped_as_wide_ones(mf_dtype dtype, mf_context *context) {
    static const int64_t bounds[] = {-70001, -200, -3, 100, 200, 40000, 70001};
    mf_tensor x = every_code(dtype, 12345), out = every_code(dtype, 0);
    x.sizes[0] = out.sizes[0] = 261;
    const double *xs = values_of(&x);
    for (int i = 0; i < MF_COUNT(bounds) * MF_COUNT(bounds); i++) {
        int64_t low = bounds[i / MF_COUNT(bounds)], high = bounds[i % MF_COUNT(bounds)];
        assert_ok(mf_activate(context, &out, &x, MF_CLIP,
                              (mf_scalar[]){mf_integer(low), mf_integer(high)}));
        for (int64_t j = 0; j < x.sizes[0]; j++)
            assert_wrapped(&out, j, (int64_t)fmin(fmax(xs[j], (double)low), (double)high));
    }
}

static void assert_same_number(double actual, double expected) {
    assert_true(isnan(expected) ? isnan(actual)
                                : actual == expected && !signbit(actual) == !signbit(expected));
}

/* Neither type holds the number, which must not be rounded to it first. */
static void test_every_16_bit_float_by_a_number(mf_dtype dtype, mf_context *context) {
    const mf_scalar third = mf_real(1.0 / 3);
    mf_tensor factor = mf_wrap_scalar(&third), x = every_code(dtype, 1);
    mf_tensor product = every_code(dtype, 0), size = every_code(dtype, 0);
    assert_ok(mf_mul(context, &product, &factor, &x));
    assert_ok(mf_activate(context, &size, &x, MF_ABS, NULL));
    const double *xs = values_of(&x), *products = values_of(&product), *sizes = values_of(&size);
    for (int64_t i = 0; i < x.sizes[0]; i++) {
        assert_same_number(products[i],
                           rounded_to(dtype, rounded_to(MF_F32, xs[i] * (float)third.real)));
        assert_same_number(sizes[i], fabs(xs[i]));
    }
}

/* These stay in 16 bits in memory. */
static void test_every_16_bit_float_in_a_cheap_activation(mf_dtype dtype, mf_context *context) {
    static const mf_activation cheap[] = {MF_RELU, MF_RELU6, MF_CLIP, MF_LEAKY_RELU};
    const mf_scalar parameters[] = {mf_real(0.3), mf_real(77.7)};
    mf_tensor x = every_code(dtype, 1), out = every_code(dtype, 0),
              wide = full(MF_F32, 1, x.sizes, 0);
    for (int i = 0; i < MF_COUNT(cheap); i++) {
        const mf_scalar given[] = {i >= 2 ? parameters[0] : (mf_scalar){0},
                                   i == 2 ? parameters[1] : (mf_scalar){0}};
        assert_ok(mf_activate(context, &out, &x, cheap[i], given));
        assert_ok(mf_activate(context, &wide, &x, cheap[i], given));
        const double *actual = values_of(&out), *exact = values_of(&wide);
        for (int64_t j = 0; j < x.sizes[0]; j++)
            assert_same_number(actual[j], rounded_to(dtype, exact[j]));
    }
}

/* An out of over 12 MiB is written past the caches. Values that count up modulo a prime show any
 * element that is misplaced. */
static void check_large_out(mf_context *context, int64_t columns, bool copies) {
    enum { PERIOD = 251 };
    int64_t rows = (13 << 20) / 4 / columns + 1;
    int64_t count = rows * columns;
    mf_tensor x = dense_layout(MF_F32, MF_SHAPE(rows, columns));
    mf_tensor out = x;
    place(&x, AT_END, 0);
    place(&out, NEAR_START, NUMBER_BYTE);
    float *xs = x.data;
    const float *ys = out.data;
    for (int64_t i = 0; i < count; i++) xs[i] = (float)(i % PERIOD);
    mf_tensor row = random_dense(MF_F32, MF_SHAPE(columns));
    const float *added = row.data;
    float margin = ys[-1];
    randomize_threads(context);
    note("%d columns, %d threads of %s\n", (int)columns, context->threads, executor_name(context));
    assert_ok(copies ? mf_copy(context, &out, &x) : mf_add(context, &out, &x, &row, NULL));
    for (int64_t i = 0; i < count; i += columns)
        for (int64_t j = 0; j < columns; j++)
            if (ys[i + j] != xs[i + j] + (copies ? 0 : added[j]))
                fail_msg("element %d is %g", (int)(i + j), ys[i + j]);
    assert_true(ys[-1] == margin && ys[count] == margin);
    guarded_release_all();
}

static void test_a_large_out_is_written_whole(mf_dtype dtype, mf_context *context) {
    (void)dtype;
    random_seed(first_seed());
    check_large_out(context, 1001, true);
    check_large_out(context, 3, false);
    if (INSTRUMENTED) return;
    check_large_out(context, 37, false);
    check_large_out(context, 70001, false);
    check_large_out(context, 1, false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_operators_agree_with_the_reference),
        TEST(test_out_may_overlap_any_input),
        TEST(test_bits_depend_on_neither_threads_nor_alignment),
        TEST(test_a_failed_allocation_changes_nothing),
        TEST(test_activations_have_the_bits_of_the_epilogue),
        TYPED_TEST(test_narrow_integers_wrap, NARROW_INTEGERS),
        TYPED_TEST(test_narrow_integers_are_clipped_as_wide_ones, NARROW_INTEGERS),
        TYPED_TEST(test_every_16_bit_float_by_a_number, HALF_TYPES),
        TYPED_TEST(test_every_16_bit_float_in_a_cheap_activation, HALF_TYPES),
        TYPED_TEST(test_a_large_out_is_written_whole, TYPE(MF_F32)),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
