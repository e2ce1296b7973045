/* The activations, through products with k = 1, against the bounds of docs/activations.md. */
#include "core/compiler.h"
#include "matfuse.h"
#include "support/random.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { COUNT = 8192 };

/* An activation with its parameters, and its error bounds in units of epsilon * error_scale(). */
typedef struct subject {
    mf_activation kind;
    int given; /* the parameters that the call passes; the others below are the defaults */
    double parameters[2];
    double f32_bound, f64_bound;
} subject;

static const subject subjects[] = {
    {MF_RELU, 0, {0}, 0, 0},
    {MF_GELU, 0, {0}, 2, 8},
    {MF_GELU_TANH, 0, {0}, 2.5, 2.5},
    {MF_SILU, 0, {0}, 2, 2},
    {MF_SWISH, 0, {1}, 2, 2},
    {MF_SWISH, 1, {1.702}, 2, 2},
    {MF_SWISH, 1, {-0.03}, 2, 2},
    {MF_SWISH, 1, {0}, 2, 2},
    {MF_SIGMOID, 0, {0}, 2, 2},
    {MF_TANH, 0, {0}, 2, 2},
    {MF_LEAKY_RELU, 0, {0.01}, 0.5, 0.5},
    {MF_LEAKY_RELU, 1, {-0.3}, 0.5, 0.5},
    {MF_LEAKY_RELU, 1, {0}, 0, 0},
    {MF_CLIP, 0, {-INFINITY, INFINITY}, 0, 0},
    {MF_CLIP, 1, {-0.7, INFINITY}, 0, 0},
    {MF_CLIP, 2, {-2, 0}, 0, 0},
    {MF_CLIP, 2, {3, 1}, 0, 0},
    {MF_RELU6, 0, {0}, 0, 0},
    {MF_HARD_SIGMOID, 0, {1.0 / 6, 0.5}, 1, 1},
    {MF_HARD_SIGMOID, 1, {0.2, 0.5}, 1, 1},
    {MF_HARD_SIGMOID, 2, {-0.4, 0}, 1, 1},
    {MF_HARD_SWISH, 0, {0}, 2, 2},
    {MF_MISH, 0, {0}, 3, 3},
    {MF_ABS, 0, {0}, 0, 0},
    {MF_SQRT, 0, {0}, 0.5, 0.5},
    {MF_RELU_FMAX, 0, {0}, 0, 0},
    {MF_RELU_FMAX, 1, {-2.5}, 0, 0},
};

static const mf_context contexts[] = {
    {.isa = MF_ISA_PORTABLE, .reproducible = true},
    {.isa = MF_ISA_AVX2, .reproducible = true},
    {.isa = MF_ISA_AVX512, .reproducible = true},
    {.isa = MF_ISA_NEON, .reproducible = true},
    {.isa = MF_ISA_PORTABLE},
    {.isa = MF_ISA_AVX2},
    {.isa = MF_ISA_AVX512},
    {.isa = MF_ISA_NEON},
};

/* Without `volatile`, GCC 12 drops the rounding when it vectorises two of these. */
static double rounded(mf_dtype dtype, double value) {
    if (dtype != MF_F32) return value;
    volatile float narrow = (float)value;
    return narrow;
}

/* The library sees parameters in the tensors' type, so the reference must too. */
static subject in_type(subject s, mf_dtype dtype) {
    for (int i = 0; i < 2; i++) s.parameters[i] = rounded(dtype, s.parameters[i]);
    return s;
}

/* y = activation(1 * x), computed in `dtype`. */
static void apply(const mf_context *context, const subject *s, mf_dtype dtype, double *y,
                  const double *x, int count) {
    static float narrow_x[COUNT];
    static float narrow_y[COUNT];
    bool narrow = dtype == MF_F32;
    for (int i = 0; narrow && i < count; i++) narrow_x[i] = (float)x[i];
    const float narrow_one = 1;
    const double one = 1;
    mf_tensor a = mf_wrap_const(narrow ? (const void *)&narrow_one : &one, dtype, MF_SHAPE(1, 1));
    mf_tensor b = mf_wrap_const(narrow ? (const void *)narrow_x : x, dtype, MF_SHAPE(1, count));
    mf_tensor out = mf_wrap(narrow ? (void *)narrow_y : y, dtype, MF_SHAPE(1, count));
    mf_step step = {.kind = MF_STEP_ACTIVATION, .activation = s->kind};
    for (int i = 0; i < s->given; i++) step.activation_parameters[i] = mf_real(s->parameters[i]);
    if (mf_product(context, &out, &a, &b, &(mf_product_options){.steps = &step, .step_count = 1}))
        fail_msg("%s", mf_error_message());
    for (int i = 0; narrow && i < count; i++) y[i] = narrow_y[i];
}

static long double logistic(long double z) { return 1 / (1 + expl(-z)); }

static long double clamp(long double x, long double low, long double high) {
    return fminl(fmaxl(x, low), high);
}

/* The exact value for a finite x. */
static long double reference(const subject *s, long double x) {
    const double *p = s->parameters;
    switch (s->kind) {
    case MF_RELU: return fmaxl(x, 0);
    case MF_GELU: return x * erfcl(-x / sqrtl(2)) / 2;
    case MF_GELU_TANH: return x * logistic(sqrtl(8 / acosl(-1)) * (x + 0.044715L * x * x * x));
    case MF_SILU: return x * logistic(x);
    case MF_SWISH: return x * logistic(p[0] * x);
    case MF_SIGMOID: return logistic(x);
    case MF_TANH: return tanhl(x);
    case MF_LEAKY_RELU: return x < 0 ? p[0] * x : x;
    case MF_CLIP: return clamp(x, p[0], p[1]);
    case MF_RELU6: return clamp(x, 0, 6);
    case MF_HARD_SIGMOID: return clamp(p[0] * x + p[1], 0, 1);
    case MF_HARD_SWISH: return x * clamp(x + 3, 0, 6) / 6;
    case MF_MISH: return x * tanhl(log1pl(expl(x)));
    case MF_ABS: return fabsl(x);
    case MF_SQRT: return sqrtl(x);
    case MF_RELU_FMAX: return fmaxl(x, p[0]);
    default: return NAN;
    }
}

/* How far x is into the tail where the result fades exponentially; otherwise 0. */
static double depth(const subject *s, double x) {
    double z = 0;
    switch (s->kind) {
    case MF_GELU: z = x * fabs(x) / 2; break;
    case MF_GELU_TANH: z = 1.5958 * (x + 0.044715 * x * x * x); break;
    case MF_SWISH: z = s->parameters[0] * x; break;
    case MF_SILU:
    case MF_SIGMOID:
    case MF_MISH: z = x; break;
    default: break;
    }
    return z < -1000 ? 1000 : z < 0 ? -z : 0;
}

/* What an error is measured against. */
static double error_scale(const subject *s, mf_dtype dtype, double x, double exact) {
    if (s->kind == MF_GELU && dtype == MF_F32) return x < -6 ? 6 : fabs(x);
    if (s->kind == MF_GELU_TANH || s->kind == MF_SWISH) return fabs(exact) * (1 + depth(s, x));
    if (s->kind == MF_HARD_SIGMOID) return 1 + fabs(s->parameters[1]);
    return fabs(exact);
}

/* The absolute error that underflow may add. */
static double underflow(const subject *s, mf_dtype dtype, double x) {
    if (s->f32_bound == 0) return 0;
    if (depth(s, x) < 80) return 2 * (dtype == MF_F32 ? FLT_TRUE_MIN : DBL_TRUE_MIN);
    double cut = dtype == MF_F32 ? 1e-36 : 2e-305;
    return s->kind == MF_SWISH ? cut / fabs(s->parameters[0]) : cut;
}

/* Fails if `error`, the distance of y from the exact value, is past the bound. Otherwise returns it
 * in the bound's units. */
static double check(const subject *s, mf_dtype dtype, double x, double y, double exact,
                    long double error) {
    if (y == exact && error == 0) return 0;
    if (isnan(y) && isnan(exact)) return 0;
    long double excess = error - underflow(s, dtype, x);
    if (excess <= 0) return 0;
    long double epsilon = dtype == MF_F32 ? FLT_EPSILON : DBL_EPSILON;
    double units = (double)(excess / (epsilon * error_scale(s, dtype, x, exact)));
    double bound = dtype == MF_F32 ? s->f32_bound : s->f64_bound;
    if (!(units <= bound))
        fail_msg("%s %s(%a; %g, %g) is %.17g, not %.17g: error %.3g, bound %g",
                 mf_dtype_name(dtype), mf_activation_name(s->kind), x, s->parameters[0],
                 s->parameters[1], y, exact, units, bound);
    return units;
}

/* Finite inputs: the points where a formula clamps or underflows, then random ones of all sizes. */
static void draw_inputs(double x[COUNT], mf_dtype dtype) {
    static const double edges[] = {0.1733, 0.3466, 3,     5.4,   5.61,  6,      10.06, 16.64,
                                   20,     21.16,  37.65, 37.66, 40,    87.34,  87.68, 88.38,
                                   88.72,  708.4,  708.7, 709.4, 709.8, 1.85e19};
    static const double spans[] = {1, 4, 8, 40, 100, 800, 30000};
    bool narrow = dtype == MF_F32;
    double extremes[] = {0, narrow ? FLT_TRUE_MIN : DBL_TRUE_MIN, narrow ? FLT_MIN : DBL_MIN,
                         narrow ? FLT_MAX : DBL_MAX};
    int exponents = narrow ? FLT_MAX_EXP - 1 : DBL_MAX_EXP - 1;
    for (int i = 0; i < COUNT; i += 2) {
        int pair = i / 2;
        double value = random_real();
        if (pair < MF_COUNT(extremes))
            value = extremes[pair];
        else if (pair < MF_COUNT(extremes) + MF_COUNT(edges))
            value = edges[pair - MF_COUNT(extremes)];
        else if (pair % 8 == 0)
            value = edges[random_index(MF_COUNT(edges))] * (1 + value / 512);
        else if (pair % 8 == 1)
            value = ldexp(value, (int)random_between(-exponents - 20, exponents));
        else if (pair % 8 == 2)
            value = ldexp(value, -random_index(30));
        else
            value *= spans[random_index(MF_COUNT(spans))];
        x[i] = rounded(dtype, value);
        x[i + 1] = -x[i];
    }
}

/* The worst errors so far, by activation, then f32 or f64, then unfused or fused. */
static double worst[MF_RELU_FMAX + 1][2][2];

static void note_error(const subject *s, mf_dtype dtype, const mf_context *context, double units) {
    mf_info info;
    assert_int_equal(mf_get_info(context, &info), MF_OK);
    bool fused = context->reproducible || info.isa != MF_ISA_PORTABLE;
    double *slot = &worst[s->kind][dtype == MF_F64][fused];
    *slot = fmax(*slot, units);
}

static int print_worst(void **state) {
    (void)state;
    print_message("%-14s %9s %9s %9s %9s\n", "worst error", "f32 fused", "unfused", "f64 fused",
                  "unfused");
    for (mf_activation kind = MF_RELU; mf_activation_name(kind); kind++)
        print_message("%-14s %9.2f %9.2f %9.2f %9.2f\n", mf_activation_name(kind),
                      worst[kind][0][1], worst[kind][0][0], worst[kind][1][1], worst[kind][1][0]);
    return 0;
}

static void within_bounds(const void *argument) {
    static double x[COUNT];
    static double y[COUNT];
    static long double exact[COUNT];
    mf_dtype dtype = *(const mf_dtype *)argument;
    draw_inputs(x, dtype);
    for (int i = 0; i < MF_COUNT(subjects); i++) {
        subject s = in_type(subjects[i], dtype);
        for (int j = 0; j < COUNT; j++) exact[j] = reference(&s, x[j]);
        for (int c = 0; c < MF_COUNT(contexts); c++) {
            apply(&contexts[c], &s, dtype, y, x, COUNT);
            double units = 0;
            for (int j = 0; j < COUNT; j++)
                units = fmax(
                    units, check(&s, dtype, x[j], y[j], (double)exact[j], fabsl(y[j] - exact[j])));
            note_error(&s, dtype, &contexts[c], units);
        }
    }
}

static void test_errors_are_within_bounds(void **state) {
    (void)state;
    for (mf_dtype dtype = MF_F32; dtype <= MF_F64; dtype++) for_each_case(4, within_bounds, &dtype);
}

/* The worst input in a search of 200 million, most of them in the tail. */
static void test_the_hardest_known_gelu_is_within_its_bound(void **state) {
    (void)state;
    const subject *gelu = subjects;
    while (gelu->kind != MF_GELU) gelu++;
    const double x = -0x1.5d858740118c9p+4;
    long double exact = reference(gelu, x);
    for (int c = 0; c < MF_COUNT(contexts); c++) {
        double y = 0;
        apply(&contexts[c], gelu, MF_F64, &y, &x, 1);
        note_error(gelu, MF_F64, &contexts[c],
                   check(gelu, MF_F64, x, y, (double)exact, fabsl(y - exact)));
    }
}

static void test_every_activation_is_a_subject(void **state) {
    (void)state;
    for (mf_activation kind = MF_RELU; mf_activation_name(kind); kind++) {
        bool found = false;
        for (int i = 0; i < MF_COUNT(subjects); i++) found |= subjects[i].kind == kind;
        if (!found) fail_msg("%s has no bound", mf_activation_name(kind));
    }
}

static void same_bits(const void *argument) {
    static double x[COUNT];
    static double first[COUNT];
    static double y[COUNT];
    mf_dtype dtype = *(const mf_dtype *)argument;
    draw_inputs(x, dtype);
    for (int i = 0; i < MF_COUNT(subjects); i++) {
        apply(&contexts[0], &subjects[i], dtype, first, x, COUNT);
        for (int c = 1; contexts[c].reproducible; c++) {
            apply(&contexts[c], &subjects[i], dtype, y, x, COUNT);
            for (int j = 0; j < COUNT; j++) {
                bool equal = y[j] == first[j] && !signbit(y[j]) == !signbit(first[j]);
                if (!equal && !(isnan(y[j]) && isnan(first[j])))
                    fail_msg("%s %s(%a) is %a on set %d and %a on the portable one",
                             mf_dtype_name(dtype), mf_activation_name(subjects[i].kind), x[j], y[j],
                             contexts[c].isa, first[j]);
            }
        }
    }
}

static void test_reproducible_mode_gives_the_same_bits_on_every_set(void **state) {
    (void)state;
    for (mf_dtype dtype = MF_F32; dtype <= MF_F64; dtype++) for_each_case(2, same_bits, &dtype);
}

/* In every context and type, the activation of x is within `tolerance` of `expected`. */
static void expect(const subject *s, double x, double expected, double tolerance) {
    for (int c = 0; c < MF_COUNT(contexts); c++) {
        for (mf_dtype dtype = MF_F32; dtype <= MF_F64; dtype++) {
            double y = 0;
            apply(&contexts[c], s, dtype, &y, &x, 1);
            if (isnan(expected) ? isnan(y) : y == expected || fabs(y - expected) <= tolerance)
                continue;
            fail_msg("%s %s(%g; %g, %g) is %.9g, not %.9g, in context %d", mf_dtype_name(dtype),
                     mf_activation_name(s->kind), x, s->parameters[0], s->parameters[1], y,
                     expected, c);
        }
    }
}

static void test_nan_passes_through_all_but_fmax(void **state) {
    (void)state;
    for (int i = 0; i < MF_COUNT(subjects); i++) {
        double expected = subjects[i].kind == MF_RELU_FMAX ? subjects[i].parameters[0] : NAN;
        expect(&subjects[i], NAN, expected, 0);
        expect(&subjects[i], -NAN, expected, 0);
    }
}

enum { MOST_ROWS = 15, MOST_COLUMNS = 65 };

static void check_relu_of_nan(const mf_context *context, mf_activation kind, int m, int n) {
    static const float column[MOST_ROWS] = {NAN, 2,   -3, NAN, -1,  5, NAN, 1,
                                            -2,  NAN, 3,  -4,  NAN, 7, NAN};
    float row[MOST_COLUMNS];
    float y[MOST_ROWS * MOST_COLUMNS];
    for (int j = 0; j < n; j++) row[j] = 1;
    mf_tensor x = mf_wrap_const(column, MF_F32, MF_SHAPE(m, 1));
    mf_tensor weight = mf_wrap_const(row, MF_F32, MF_SHAPE(n, 1));
    mf_tensor out = mf_wrap(y, MF_F32, MF_SHAPE(m, n));
    mf_linear_options options = {.activation = kind};
    assert_int_equal(mf_linear(context, &out, &x, &weight, &options), MF_OK);
    for (int j = 0; j < m * n; j++) {
        bool passes = kind == MF_RELU && isnan(column[j / n]);
        assert_true(passes ? isnan(y[j]) : y[j] == fmaxf(column[j / n], 0));
    }
}

/* Tiles of every size have these two in their registers. */
static void test_nan_in_a_relu_of_any_shape(void **state) {
    (void)state;
    for (int c = 0; c < MF_COUNT(contexts); c++) {
        for (int m = 1; m <= MOST_ROWS; m++) {
            for (int n = 1; n <= MOST_COLUMNS; n++) {
                check_relu_of_nan(&contexts[c], MF_RELU, m, n);
                check_relu_of_nan(&contexts[c], MF_RELU_FMAX, m, n);
            }
        }
    }
}

static void test_infinities_give_the_limits(void **state) {
    (void)state;
    static const struct {
        subject subject;
        double lowest, highest;
    } limits[] = {
        {{.kind = MF_RELU}, 0, INFINITY},
        {{.kind = MF_GELU}, 0, INFINITY},
        {{.kind = MF_GELU_TANH}, 0, INFINITY},
        {{.kind = MF_SILU}, 0, INFINITY},
        {{.kind = MF_SWISH}, 0, INFINITY},
        {{.kind = MF_SWISH, .given = 1, .parameters = {0x1p-140}}, 0, INFINITY},
        {{.kind = MF_SWISH, .given = 1, .parameters = {-2}}, -INFINITY, 0},
        {{.kind = MF_SWISH, .given = 1, .parameters = {0}}, -INFINITY, INFINITY},
        {{.kind = MF_SIGMOID}, 0, 1},
        {{.kind = MF_TANH}, -1, 1},
        {{.kind = MF_LEAKY_RELU}, -INFINITY, INFINITY},
        {{.kind = MF_LEAKY_RELU, .given = 1, .parameters = {0}}, 0, INFINITY},
        {{.kind = MF_CLIP}, -INFINITY, INFINITY},
        {{.kind = MF_CLIP, .given = 2, .parameters = {-1, 2}}, -1, 2},
        {{.kind = MF_RELU6}, 0, 6},
        {{.kind = MF_HARD_SIGMOID}, 0, 1},
        {{.kind = MF_HARD_SIGMOID, .given = 2, .parameters = {0, 0.25}}, 0.25, 0.25},
        {{.kind = MF_HARD_SWISH}, 0, INFINITY},
        {{.kind = MF_MISH}, 0, INFINITY},
        {{.kind = MF_ABS}, INFINITY, INFINITY},
        {{.kind = MF_SQRT}, NAN, INFINITY},
        {{.kind = MF_RELU_FMAX}, 0, INFINITY},
    };
    for (int i = 0; i < MF_COUNT(limits); i++) {
        expect(&limits[i].subject, -INFINITY, limits[i].lowest, 0);
        expect(&limits[i].subject, INFINITY, limits[i].highest, 0);
    }
}

static void test_the_two_gelus_differ(void **state) {
    (void)state;
    expect(&(subject){.kind = MF_GELU}, 1, 0.841345, 5e-7);
    expect(&(subject){.kind = MF_GELU_TANH}, 1, 0.841192, 5e-7);
}

/* Long double libm would take an hour over every f32. The library's own f64 result stands in for
 * it, with an error 2^29 times smaller than those in question. */
static void sweep(const subject *s, uint64_t stride) {
    static const mf_context swept[] = {{.threads = 1}, {.threads = 1, .isa = MF_ISA_PORTABLE}};
    static double x[COUNT];
    static double y[COUNT];
    static double exact[COUNT];
    subject wide = *s;
    /* Its defaults must be those of f32. */
    wide.given = s->kind == MF_HARD_SIGMOID ? 2 : s->kind == MF_LEAKY_RELU ? 1 : s->given;
    for (uint64_t next = 0; next <= UINT32_MAX;) {
        for (int i = 0; i < COUNT; i++, next += stride) {
            float value = 0;
            memcpy(&value, &(uint32_t){(uint32_t)next}, sizeof value);
            x[i] = value;
        }
        apply(&swept[0], &wide, MF_F64, exact, x, COUNT);
        for (int c = 0; c < MF_COUNT(swept); c++) {
            apply(&swept[c], s, MF_F32, y, x, COUNT);
            double units = 0;
            for (int i = 0; i < COUNT; i++) {
                if (y[i] == exact[i] || (isnan(y[i]) && isnan(exact[i]))) continue;
                units = fmax(units, check(s, MF_F32, x[i], y[i], exact[i], fabs(y[i] - exact[i])));
            }
            note_error(s, MF_F32, &swept[c], units);
        }
    }
}

/* MATFUSE_TEST_SWEEP is the step between bit patterns: 1 tries them all. */
static void test_sweep_of_f32(void **state) {
    (void)state;
    const char *text = getenv("MATFUSE_TEST_SWEEP");
    uint64_t stride = text ? strtoull(text, NULL, 10) : 65521;
    assert_in_range(stride, 1, UINT32_MAX);
    for (int i = 0; i < MF_COUNT(subjects); i++) {
        subject s = in_type(subjects[i], MF_F32);
        if (s.given == 0) sweep(&s, stride);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_activation_is_a_subject),
        cmocka_unit_test(test_errors_are_within_bounds),
        cmocka_unit_test(test_the_hardest_known_gelu_is_within_its_bound),
        cmocka_unit_test(test_reproducible_mode_gives_the_same_bits_on_every_set),
        cmocka_unit_test(test_nan_passes_through_all_but_fmax),
        cmocka_unit_test(test_nan_in_a_relu_of_any_shape),
        cmocka_unit_test(test_infinities_give_the_limits),
        cmocka_unit_test(test_the_two_gelus_differ),
        cmocka_unit_test(test_sweep_of_f32),
    };
    return cmocka_run_group_tests(tests, NULL, print_worst);
}
