/* The bounds are those of a running error analysis: they hold for every order of summation, with
 * fused or separate multiply-adds, and count the reference's own roundings. They grow with k until
 * they could hide a lost term, which is why half of the cases have exact sums and no such error. */
#include "reference.h"

#include "testing.h"

#include <float.h>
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
    }
    return NAN;
}

/* The error of `count` roundings of a value, each of at most `unit`. */
static estimate rounded(estimate t, double count, double unit) {
    return (estimate){t.value, t.error + count * unit * (fabs(t.value) + t.error)};
}

static estimate times(estimate t, double factor) {
    return (estimate){t.value * factor, t.error * fabs(factor)};
}

static estimate plus(estimate t, estimate other) {
    return (estimate){t.value + other.value, t.error + other.error};
}

static estimate apply_step(const mf_step *step, estimate t, double operand, double unit) {
    switch (step->kind) {
    case MF_STEP_ADD: return rounded(plus(t, (estimate){operand, 0}), 1, unit);
    case MF_STEP_MULTIPLY: return rounded(times(t, operand), 1, unit);
    /* A scalar is first rounded to the type. */
    case MF_STEP_SCALE: return rounded(times(t, scalar_value(step->scale, 1)), 2, unit);
    case MF_STEP_ACTIVATION: break;
    }
    double y = activate(step, t.value);
    double carried =
        step->activation == MF_SQRT ? fmin(sqrt(t.error), t.error / y) : steepest * t.error;
    return (estimate){y, carried + activation_roundings * unit * (1 + fabs(t.value) + fabs(y))};
}

/* A factor as a batch of matrices: a vector gains an axis of size 1 at `place`. */
static mf_tensor as_matrices(mf_tensor factor, int place) {
    if (factor.rank > 1) return factor;
    factor.rank = 2;
    factor.sizes[1 - place] = factor.sizes[0];
    factor.strides[1 - place] = factor.strides[0];
    factor.sizes[place] = 1;
    return factor;
}

static int64_t size_from_end(const mf_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->sizes[tensor->rank - back] : 1;
}

/* The factor's values, with its batch broadcast against the other's. */
static mf_tensor over_batch(const mf_tensor *factor, const mf_tensor *other) {
    int rank = factor->rank > other->rank ? factor->rank : other->rank;
    int64_t sizes[MF_MAX_RANK];
    for (int back = 1; back <= rank; back++) {
        int64_t own = size_from_end(factor, back);
        sizes[rank - back] = back > 2 && own == 1 ? size_from_end(other, back) : own;
    }
    return broadcast(factor, rank, sizes);
}

/* Adds a @ b to each value of `sums`, and |a| @ |b| to each error. */
static void accumulate(estimate *restrict sums, const double *a, const double *b, int64_t m,
                       int64_t n, int64_t k) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t p = 0; p < k; p++)
            for (int64_t j = 0; j < n; j++) {
                double term = a[i * k + p] * b[p * n + j];
                sums[i * n + j].value += term;
                sums[i * n + j].error += fabs(term);
            }
}

static void multiply(const product_case *c, estimate *sums, double unit) {
    mf_tensor left = as_matrices(c->inputs[INPUT_A], 0);
    mf_tensor right = as_matrices(c->inputs[INPUT_B], 1);
    mf_tensor a = over_batch(&left, &right);
    mf_tensor b = over_batch(&right, &left);
    int64_t m = size_from_end(&a, 2);
    int64_t k = size_from_end(&a, 1);
    int64_t n = size_from_end(&b, 1);
    int64_t count = element_count(&c->out);
    if (count == 0) return;
    int64_t terms = c->sum_batch ? a.sizes[0] : 1;
    int64_t results = count / (m * n);
    const double *a_values = values_of(&a);
    const double *b_values = values_of(&b);
    for (int64_t matrix = 0; matrix < terms * results; matrix++)
        accumulate(sums + matrix % results * m * n, a_values + matrix * m * k,
                   b_values + matrix * k * n, m, n, k);

    /* Below this, every partial sum of exact terms is a number of the type. */
    double exact_limit = EXACT_STEP * EXACT_STEP / type_of(a.dtype)->roundoff;
    double growth = expm1((double)(terms * k) * unit);
    for (int64_t i = 0; i < count; i++)
        sums[i].error *= c->exact && sums[i].error < exact_limit ? 0 : growth;
}

estimate *reference(const product_case *c) {
    int64_t count = element_count(&c->out);
    estimate *result = temporary(count, sizeof *result);
    double unit = type_of(c->out.dtype)->roundoff + DBL_EPSILON / 2;
    double alpha = scalar_value(c->alpha, 1);
    double beta = scalar_value(c->beta, 1);
    if (alpha != 0) multiply(c, result, unit);

    const double *extras[INPUT_COUNT] = {NULL};
    for (int input = INPUT_ADDEND; input < INPUT_COUNT; input++) {
        if (!is_given(&c->inputs[input]) || (input == INPUT_ADDEND && beta == 0)) continue;
        mf_tensor whole = broadcast(&c->inputs[input], c->out.rank, c->out.sizes);
        extras[input] = values_of(&whole);
    }
    for (int64_t i = 0; i < count; i++) {
        /* Each of the three terms meets at most four roundings, in whichever order they are added.
         */
        estimate t = rounded(times(result[i], alpha), 4, unit);
        if (extras[INPUT_ADDEND])
            t = plus(t, rounded((estimate){beta * extras[INPUT_ADDEND][i], 0}, 4, unit));
        if (extras[INPUT_BIAS]) t = plus(t, rounded((estimate){extras[INPUT_BIAS][i], 0}, 2, unit));
        for (int step = 0; step < c->step_count; step++) {
            const double *operand = extras[INPUT_FIRST_STEP + step];
            t = apply_step(&c->steps[step], t, operand ? operand[i] : 0, unit);
        }
        if (extras[INPUT_SCALE_RESULT])
            t = rounded(times(t, extras[INPUT_SCALE_RESULT][i]), 1, unit);
        result[i] = t;
    }
    return result;
}

void assert_within(const mf_tensor *result, const estimate *expected) {
    const double *values = values_of(result);
    double underflow = type_of(result->dtype)->smallest_normal;
    int64_t count = element_count(result);
    for (int64_t i = 0; i < count; i++) {
        estimate e = expected[i];
        if (isfinite(e.value) ? fabs(values[i] - e.value) <= e.error + underflow
                              : values[i] == e.value || (isnan(values[i]) && isnan(e.value)))
            continue;
        fail_msg("element %" PRId64 " of %" PRId64 " is %.17g, not %.17g within %.3g", i, count,
                 values[i], e.value, e.error);
    }
}
