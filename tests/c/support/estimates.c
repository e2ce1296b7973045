#include "estimates.h"

#include "cases.h"
#include "testing.h"

#include <inttypes.h>
#include <math.h>

/* No activation but sqrt is steeper than this, with parameters from -1 to 1. */
static const double steepest = 1.5;

/* In roundings of 1 + |x| + |y|. test_activations.c holds each to its own, tighter bound. */
static const double activation_roundings = 16;

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double clip(double x, double low, double high) { return fmin(fmax(x, low), high); }

static double activate(const mf_step *step, double x) {
    const mf_scalar *p = step->activation_parameters;
    switch (step->activation) {
    case MF_ACTIVATION_NONE: return x;
    case MF_RELU: return fmax(x, 0);
    case MF_GELU: return x * erfc(-x * M_SQRT1_2) / 2;
    case MF_GELU_TANH: return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
    case MF_SILU:
    case MF_SWISH: return x * sigmoid(scalar_value(p[0], 1) * x);
    case MF_SIGMOID: return sigmoid(x);
    case MF_TANH: return tanh(x);
    case MF_LEAKY_RELU: return x < 0 ? scalar_value(p[0], 0.01) * x : x;
    case MF_CLIP: return clip(x, scalar_value(p[0], -INFINITY), scalar_value(p[1], INFINITY));
    case MF_RELU6: return clip(x, 0, 6);
    case MF_HARD_SIGMOID:
        return clip(scalar_value(p[0], 1.0 / 6) * x + scalar_value(p[1], 0.5), 0, 1);
    case MF_HARD_SWISH: return x * clip(x / 6 + 0.5, 0, 1);
    case MF_MISH: return x * tanh(log1p(exp(x)));
    case MF_ABS: return fabs(x);
    case MF_SQRT: return sqrt(x);
    case MF_RELU_FMAX: return fmax(x, scalar_value(p[0], 0));
    }
    return NAN;
}

estimate rounded(estimate t, double count, double unit) {
    return (estimate){t.value, t.error + count * unit * (fabs(t.value) + t.error)};
}

static estimate times(estimate t, double factor) {
    return (estimate){t.value * factor, t.error * fabs(factor)};
}

static estimate plus(estimate t, estimate other) {
    return (estimate){t.value + other.value, t.error + other.error};
}

number number_of(mf_scalar scalar) { return (number){scalar_value(scalar, 1), scalar.imaginary}; }

static complex_estimate both_rounded(complex_estimate t, double count, double unit) {
    return (complex_estimate){rounded(t.re, count, unit), rounded(t.im, count, unit)};
}

static complex_estimate both_plus(complex_estimate t, complex_estimate other) {
    return (complex_estimate){plus(t.re, other.re), plus(t.im, other.im)};
}

complex_estimate scaled(complex_estimate t, number factor, bool is_real, double count,
                        double unit) {
    complex_estimate straight = {times(t.re, factor.re), times(t.im, factor.re)};
    if (is_real) return both_rounded(straight, count, unit);
    complex_estimate crossed = {times(t.im, -factor.im), times(t.re, factor.im)};
    return both_plus(both_rounded(straight, count + 1, unit),
                     both_rounded(crossed, count + 1, unit));
}

complex_estimate exactly(number value) { return (complex_estimate){{value.re, 0}, {value.im, 0}}; }

static estimate activated(const mf_step *step, estimate t, double unit) {
    double y = activate(step, t.value);
    double carried =
        step->activation == MF_SQRT ? fmin(sqrt(t.error), t.error / y) : steepest * t.error;
    return (estimate){y, carried + activation_roundings * unit * (1 + fabs(t.value) + fabs(y))};
}

complex_estimate rounded_sum(complex_estimate t, complex_estimate other, double unit) {
    return both_rounded(both_plus(t, other), 1, unit);
}

static complex_estimate divided(complex_estimate t, number divisor, bool is_real, double unit) {
    if (is_real) return scaled(t, (number){1 / divisor.re, 0}, true, 2, unit);
    double square = divisor.re * divisor.re + divisor.im * divisor.im;
    return scaled(t, (number){divisor.re / square, -divisor.im / square}, false, 6, unit);
}

complex_estimate float_step(const mf_step *step, complex_estimate t, number operand, bool is_real,
                            double unit) {
    number scale = number_of(step->scale);
    if (step->kind == MF_STEP_SUB) operand = (number){-operand.re, -operand.im};
    switch (step->kind) {
    case MF_STEP_ADD:
    case MF_STEP_SUB:
        return rounded_sum(t, scaled(exactly(operand), scale, scale.im == 0, 2, unit), unit);
    case MF_STEP_MUL: return scaled(t, operand, is_real, 1, unit);
    case MF_STEP_DIV: return divided(t, operand, is_real, unit);
    case MF_STEP_SCALE: return scaled(t, scale, scale.im == 0, 2, unit);
    case MF_STEP_ACTIVATION: t.re = activated(step, t.re, unit); break;
    }
    return t;
}

uint64_t integer_of(mf_scalar scalar) {
    return (uint64_t)(scalar.kind == MF_SCALAR_INTEGER ? scalar.integer
                                                       : (int64_t)scalar_value(scalar, 1));
}

/* It sees the value as wrapped to the accumulator. A long double holds any such value. */
static uint64_t activate_integer(const mf_step *step, uint64_t bits, mf_dtype accumulator) {
    int64_t t = accumulator == MF_I32 ? (int32_t)bits : (int64_t)bits;
    if (step->activation == MF_ABS) return t < 0 ? -bits : bits;
    const mf_scalar *p = step->activation_parameters;
    double low = step->activation == MF_CLIP ? scalar_value(p[0], -INFINITY) : 0;
    double high = step->activation == MF_RELU6 ? 6 : scalar_value(p[1], INFINITY);
    return (uint64_t)(int64_t)fminl(fmaxl((long double)t, low), high);
}

uint64_t integer_step(const mf_step *step, uint64_t t, uint64_t operand, mf_dtype accumulator) {
    switch (step->kind) {
    case MF_STEP_ADD: return t + integer_of(step->scale) * operand;
    case MF_STEP_SUB: return t - integer_of(step->scale) * operand;
    case MF_STEP_MUL: return t * operand;
    case MF_STEP_SCALE: return t * integer_of(step->scale);
    default: return activate_integer(step, t, accumulator);
    }
}

/* An overflow to NaN stands here as an infinity, which keeps its order. */
static double last_rounding(mf_dtype dtype, double value, bool saturates) {
    double largest = type_of(dtype)->largest;
    if (saturates && is_in(dtype, FP8_TYPES) && fabs(value) > largest)
        return copysign(largest, value);
    double result = rounded_to(dtype, value);
    return isnan(result) ? value * INFINITY : result;
}

/* Rounding keeps order, so the ends of the estimate, rounded, are the ends of what is right. */
static void assert_part(const mf_tensor *part, bool imaginary, const expectation *expected) {
    const double *values = values_of(part);
    double least_error = type_of(type_of(part->dtype)->accumulator)->smallest_normal;
    for (int64_t i = 0, count = element_count(part); i < count; i++) {
        estimate e = imaginary ? expected->estimates[i].im : expected->estimates[i].re;
        double error = isfinite(e.value) ? e.error + least_error : 0;
        double low = last_rounding(part->dtype, e.value - error, expected->saturates);
        double high = last_rounding(part->dtype, e.value + error, expected->saturates);
        bool may_be_nan =
            isnan(e.value) || (part->dtype == MF_F8_E4M3FN && (isinf(low) || isinf(high)));
        if (isnan(values[i]) ? !may_be_nan : !(values[i] >= low && values[i] <= high))
            fail_msg("%s %" PRId64 " is %.17g, not a rounding of %.17g within %.3g",
                     imaginary ? "imaginary part" : "element", i, values[i], e.value, e.error);
    }
}

static void assert_integers(const mf_tensor *out, const uint64_t *expected) {
    const uint64_t *values = integers_of(out);
    int unused_bits = 64 - 8 * type_of(out->dtype)->size;
    for (int64_t i = 0, count = element_count(out); i < count; i++)
        if ((values[i] - expected[i]) << unused_bits)
            fail_msg("element %" PRId64 " is %#" PRIx64 ", not the low bits of %#" PRIx64, i,
                     values[i], expected[i]);
}

void assert_elements(const mf_tensor *out, const expectation *expected) {
    if (expected->integers) {
        assert_integers(out, expected->integers);
        return;
    }
    assert_part(out, false, expected);
    if (!is_in(out->dtype, COMPLEX_TYPES)) return;
    mf_tensor part = part_of(out, true);
    assert_part(&part, true, expected);
}
