/* The functions that only graphs have, against libm in f64, on every instruction set. */
#include "cpu/elementwise/elementwise.h"
#include "support/contexts.h"
#include "support/flags.h"
#include "support/random.h"
#include "support/tensors.h"
#include "support/testing.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { REAL_TYPES = EVERY_TYPE & ~COMPLEX_TYPES, BATCH = 4099 };

static double reciprocal_root(double x) { return 1 / sqrt(x); }

/* The bounds of docs/numerics.md, in units of 2^-23 times the exact value. */
static const struct {
    mf_function function;
    const char *name;
    double (*exact)(double);
    double bound;
} functions[] = {
    {MF_FUNCTION_EXP, "exp", exp, 1},     {MF_FUNCTION_LOG, "log", log, 1},
    {MF_FUNCTION_ERF, "erf", erf, 1},     {MF_FUNCTION_RSQRT, "rsqrt", reciprocal_root, 1},
    {MF_FUNCTION_SIN, "sin", sin, 1.25},  {MF_FUNCTION_COS, "cos", cos, 1.25},
    {MF_FUNCTION_POW, "pow", NULL, 0.55},
};
enum { POWER = MF_COUNT(functions) - 1 };

/* Special values, and those at which a formula changes. */
static const float edges[] = {
    0,        1,           2,       3,       4,       0.5F,    2.5F,
    10,       87.4F,       88.7F,   88.8F,   103.9F,  104,     150,
    0x1p20F,  0x1p23F + 1, 0x1p24F, 0x1p31F, FLT_MAX, FLT_MIN, FLT_TRUE_MIN,
    INFINITY, NAN};

static mf_tensor apply(const mf_context *context, mf_function function, mf_dtype common,
                       mf_dtype result, int count, const mf_tensor inputs[]) {
    mf_tensor out = full(result, inputs[0].rank, inputs[0].sizes, 77);
    mf_cpu_function(context, function, common, &out, count,
                    (const mf_tensor *[]){inputs, inputs + 1, inputs + 2});
    return out;
}

static mf_tensor apply_row(const mf_context *context, int row, const mf_tensor inputs[]) {
    mf_dtype dtype = inputs[0].dtype;
    return apply(context, functions[row].function, dtype, dtype, row == POWER ? 2 : 1, inputs);
}

static bool is_same(double actual, double expected) {
    return isnan(expected) ? isnan(actual)
                           : actual == expected && !signbit(actual) == !signbit(expected);
}

/* Underflow may add the least subnormal number, and a value near the largest may overflow. */
static double error_of(double actual, double exact) {
    if (!isfinite(exact) || exact == 0) return is_same(actual, exact) ? 0 : INFINITY;
    if (isnan(actual) || !signbit(actual) != !signbit(exact)) return INFINITY;
    double distance = isinf(actual) ? 0x1p128 - fabs(exact) : fabs(actual - exact);
    return fmax(distance - FLT_TRUE_MIN, 0) / (FLT_EPSILON * fabs(exact));
}

/* Returns the worst error. */
static double check_bound(const mf_context *context, int row, const mf_tensor inputs[2],
                          double bound) {
    mf_tensor out = apply_row(context, row, inputs);
    double worst = 0;
    for (int64_t i = 0; i < out.sizes[0]; i++) {
        double x = ((float *)inputs[0].data)[i];
        double y = ((float *)inputs[1].data)[inputs[1].rank ? i : 0];
        double actual = ((float *)out.data)[i];
        double exact = row == POWER ? pow(x, y) : functions[row].exact(x);
        worst = fmax(worst, error_of(actual, exact));
        if (worst > bound)
            fail_msg("%s(%a, %a) is %a, not %a", functions[row].name, x, y, actual, exact);
    }
    return worst;
}

/* One that takes x to anywhere in the range of f32, or a little past it. */
static float draw_exponent(float x) {
    double y = random_one_in(2) ? 4 * random_real() : 155 * random_real() / log2f(fabsf(x));
    return (float)(random_one_in(3) ? round(y) : y);
}

/* MATFUSE_TEST_SWEEP is the step between bit patterns, so 1 tries them all. */
static void test_a_sweep_of_f32_is_within_the_bounds(mf_dtype dtype, mf_context *context) {
    const char *given = getenv("MATFUSE_TEST_SWEEP");
    uint64_t step = given ? strtoull(given, NULL, 10) : INSTRUMENTED ? 1000003 : 40009;
    random_seed(first_seed());
    for (int row = 0; row < MF_COUNT(functions); row++) {
        double worst = 0;
        for (uint64_t bits = 0; bits >> 32 == 0; finish_case()) {
            mf_tensor inputs[3] = {full(dtype, MF_SHAPE(BATCH), 0),
                                   full(dtype, MF_SHAPE(BATCH), 0)};
            float *x = inputs[0].data;
            for (int i = 0; i < BATCH; i++, bits += step) {
                store_bits(dtype, x + i, bits);
                if (row == POWER) ((float *)inputs[1].data)[i] = draw_exponent(x[i]);
            }
            worst = fmax(worst, check_bound(context, row, inputs, functions[row].bound));
        }
        if (given) print_message("isa %d, %s: %.3f\n", context->isa, functions[row].name, worst);
    }
}

static float edge(int index) { return index % 2 ? -edges[index / 2] : edges[index / 2]; }

static void test_edges_give_what_libm_does(mf_dtype dtype, mf_context *context) {
    enum { COUNT = 2 * MF_COUNT(edges), NEAR = 3 * COUNT };
    mf_tensor bases = full(dtype, MF_SHAPE(NEAR), 0);
    mf_tensor inputs[3] = {bases, full(dtype, MF_SHAPE(NEAR), 0)};
    float *x = bases.data;
    for (int i = 0; i < NEAR; i++)
        x[i] = i < COUNT ? edge(i)
                         : nextafterf(edge(i % COUNT), i < 2 * COUNT ? 0 : 2 * edge(i % COUNT));
    for (int row = 0; row < POWER; row++) check_bound(context, row, inputs, functions[row].bound);
    for (int i = 0; i < COUNT; i++) {
        fill(&inputs[1], edge(i));
        check_bound(context, POWER, inputs, functions[POWER].bound);
        /* A lone exponent may become two products or quotients. */
        mf_tensor lone[3] = {inputs[0], full(dtype, 0, NULL, edge(i))};
        check_bound(context, POWER, lone, 1);
    }
}

static void test_angles_near_a_zero_keep_their_accuracy(mf_dtype dtype, mf_context *context) {
    mf_tensor angles = full(dtype, MF_SHAPE(BATCH), 0);
    mf_tensor inputs[3] = {angles, angles};
    random_seed(first_seed());
    for (int i = 0; i < BATCH; i++)
        ((float *)angles.data)[i] =
            (float)(M_PI_2 * (double)(i % 2 ? i / 2 : random_between(1, 1 << 20)));
    for (int row = 0; row < POWER; row++) check_bound(context, row, inputs, functions[row].bound);
}

static void test_powers_that_f32_holds_are_exact(mf_dtype dtype, mf_context *context) {
    mf_tensor inputs[3] = {literal(dtype, MF_SHAPE(7), VALUES(10, -3, 81, 2, 0.25, 4095, 7)),
                           literal(dtype, MF_SHAPE(7), VALUES(10, 15, 0.25, -149, -1.5, 2, 1))};
    mf_tensor out = apply_row(context, POWER, inputs);
    assert_values(&out, VALUES(1e10, -14348907, 3, 0x1p-149, 8, 16769025, 7));
}

/* Zeros in the lanes past the end would divide by zero. */
static void test_unused_lanes_raise_no_flags(mf_dtype dtype, mf_context *context) {
    for (int row = 0; row < MF_COUNT(functions); row++) {
        mf_tensor inputs[3] = {full(dtype, MF_SHAPE(19), 1.5), full(dtype, MF_SHAPE(19), -2.5)};
        set_flags(0);
        apply_row(context, row, inputs);
        assert_flags(fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT), 0);
    }
}

static double draw_value(void) {
    if (random_one_in(6)) return edge(random_index(2 * MF_COUNT(edges)));
    return random_one_in(2) ? (double)random_between(-2, 2) : 3 * random_real();
}

static int draw_shape(int64_t sizes[3]) {
    int rank = random_index(4);
    for (int axis = 0; axis < rank; axis++) sizes[axis] = random_between(1, 6);
    if (rank) sizes[random_index(rank)] = random_between(1, random_one_in(20) ? 1500 : 40);
    return rank;
}

static mf_tensor draw_input(mf_dtype dtype, int rank, const int64_t *sizes) {
    mf_tensor input = random_layout(dtype, rank, sizes, true);
    place(&input, (placement)random_index(PLACEMENT_COUNT), NAN_BYTE);
    if (is_in(dtype, INTEGER_TYPES) && random_one_in(2))
        fill_with_random_bits(&input);
    else if (is_in(dtype, INTEGER_TYPES))
        for (int64_t i = 0; i < element_count(&input); i++)
            store_bits(dtype, element_at(&input, i), (uint64_t)random_between(-2, 3));
    else
        fill_with(&input, draw_value);
    input.flags = random_one_in(8) ? MF_NEGATE : 0;
    note_tensor("input", &input);
    return input;
}

static mf_tensor cast(const mf_tensor *input, mf_dtype dtype) {
    mf_tensor out = full(dtype, input->rank, input->sizes, 0);
    assert_ok(mf_copy(NULL, &out, input));
    return out;
}

/* The result is that of dense f32 or f64 inputs on one thread and the portable set, rounded once.
 */
static void keeps_its_bits(const void *argument) {
    mf_context context = *(const mf_context *)argument;
    randomize_threads(&context);
    int row = random_index(MF_COUNT(functions));
    mf_dtype dtype = random_type(REAL_TYPES & ~INTEGER_TYPES);
    int64_t sizes[3];
    int rank = draw_shape(sizes);
    mf_tensor inputs[3] = {0};
    mf_tensor dense[3] = {0};
    for (int i = 0; i < 2; i++) {
        inputs[i] = draw_input(dtype, rank, sizes);
        dense[i] = cast(&inputs[i], type_of(dtype)->accumulator);
    }
    mf_tensor out = apply_row(&context, row, inputs);
    mf_tensor plain = apply_row(
        &(mf_context){.isa = MF_ISA_PORTABLE, .threads = 1, .reproducible = true}, row, dense);
    const double *actual = values_of(&out);
    const double *expected = values_of(&plain);
    const double *x = values_of(&inputs[0]);
    for (int64_t i = 0; i < element_count(&out); i++) {
        if (dtype == MF_F64 && row != POWER)
            assert_true(is_same(actual[i], functions[row].exact(x[i])));
        if (!is_same(actual[i], rounded_to(dtype, expected[i])))
            fail_msg("%s(%a) is %a, not %a", functions[row].name, x[i], actual[i], expected[i]);
    }
}

static uint64_t whole_power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_signed && (int64_t)exponent < 0 && base + 1 > 2) return 0;
    uint64_t result = 1;
    for (int bit = 63; bit >= 0; bit--) result *= result * (exponent >> bit & 1 ? base : 1);
    return result;
}

static void raises_integers(const void *argument) {
    mf_dtype dtype = random_type(INTEGER_TYPES);
    int64_t sizes[3];
    int rank = draw_shape(sizes);
    mf_tensor inputs[3] = {draw_input(dtype, rank, sizes)};
    inputs[1] = draw_input(dtype, random_one_in(2) ? 0 : rank, sizes);
    mf_tensor out = apply_row(argument, POWER, inputs);
    const uint64_t *bases = integers_of(&inputs[0]);
    const uint64_t *exponents = integers_of(&inputs[1]);
    for (int64_t i = 0; i < element_count(&out); i++) {
        uint64_t power = whole_power(bases[i], exponents[inputs[1].rank ? i : 0], dtype != MF_U64);
        assert_memory_equal(element_at(&out, i), &power, (size_t)type_of(dtype)->size);
    }
}

/* Whether a comparison holds, or whether the first of two values is the one that is taken. */
static bool holds(mf_function function, bool less, bool equal, bool greater, bool is_nan) {
    switch (function) {
    case MF_FUNCTION_MINIMUM: return less || is_nan;
    case MF_FUNCTION_MAXIMUM: return greater || is_nan;
    case MF_FUNCTION_EQUAL: return equal;
    case MF_FUNCTION_NOT_EQUAL: return !equal;
    case MF_FUNCTION_LESS: return less;
    default: return less || equal;
    }
}

static bool holds_between(mf_function function, mf_dtype dtype, const void *one,
                          const void *other) {
    double x = load(dtype, one);
    double y = load(dtype, other);
    if (x != y || !is_in(dtype, INTEGER_TYPES)) return holds(function, x<y, x == y, x> y, isnan(x));
    /* Integers that round to one double have one sign. */
    uint64_t i = load_integer(dtype, one);
    uint64_t j = load_integer(dtype, other);
    return holds(function, i<j, i == j, i> j, false);
}

static void selects(const void *argument) {
#define LISTED(function) function,
    static const mf_function selections[] = {MF_EACH_SELECTION(LISTED)};
    mf_context context = *(const mf_context *)argument;
    randomize_threads(&context);
    mf_function function = selections[random_index(MF_COUNT(selections))];
    int first = function == MF_FUNCTION_WHERE;
    mf_dtype common = random_type(REAL_TYPES);
    note("function %d in %s\n", (int)function, mf_dtype_name(common));
    int64_t sizes[3];
    int rank = draw_shape(sizes);
    mf_tensor inputs[3] = {draw_input(MF_U8, rank, sizes)};
    mf_tensor rounded[2];
    for (int i = 0; i < 2; i++) {
        unsigned others = is_in(common, INTEGER_TYPES) ? INTEGER_TYPES : REAL_TYPES;
        inputs[first + i] =
            draw_input(random_one_in(3) ? random_type(others) : common, rank, sizes);
        rounded[i] = cast(&inputs[first + i], common);
    }
    mf_tensor out = apply(&context, function, common, mf_compares(function) ? MF_U8 : common,
                          first + 2, inputs);
    for (int64_t i = 0; i < element_count(&out); i++) {
        const char *x = element_at(&rounded[0], i);
        const char *y = element_at(&rounded[1], i);
        bool truth =
            first ? *element_at(&inputs[0], i) != 0 : holds_between(function, common, x, y);
        if (mf_compares(function))
            assert_int_equal(*element_at(&out, i), truth);
        else if (isnan(load(common, truth ? x : y)))
            assert_true(isnan(load(common, element_at(&out, i))));
        else
            assert_memory_equal(element_at(&out, i), truth ? x : y, (size_t)type_of(common)->size);
    }
}

static void test_bits_depend_on_no_layout_threads_or_set(mf_dtype dtype, mf_context *context) {
    (void)dtype;
    context->reproducible = true;
    check_property(INSTRUMENTED ? 60 : 400, keeps_its_bits, context);
}

static void test_powers_of_integers_wrap(mf_dtype dtype, mf_context *context) {
    (void)dtype;
    check_property(INSTRUMENTED ? 30 : 200, raises_integers, context);
}

static void test_selections_round_to_the_common_type(mf_dtype dtype, mf_context *context) {
    (void)dtype;
    check_property(INSTRUMENTED ? 100 : 1000, selects, context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TYPED_TEST(test_a_sweep_of_f32_is_within_the_bounds, TYPE(MF_F32)),
        TYPED_TEST(test_edges_give_what_libm_does, TYPE(MF_F32)),
        TYPED_TEST(test_angles_near_a_zero_keep_their_accuracy, TYPE(MF_F32)),
        TYPED_TEST(test_powers_that_f32_holds_are_exact, F32_AND_F64),
        TYPED_TEST(test_unused_lanes_raise_no_flags, F32_AND_F64 | HALF_TYPES),
        TYPED_TEST(test_bits_depend_on_no_layout_threads_or_set, TYPE(MF_F32)),
        TYPED_TEST(test_powers_of_integers_wrap, TYPE(MF_I64)),
        TYPED_TEST(test_selections_round_to_the_common_type, TYPE(MF_F32)),
    };
    prepare_tests();
    print_sets();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
