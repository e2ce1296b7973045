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

/* A factor that is exact, or is a scalar that has yet to be rounded to the type. */
typedef struct number {
    double re, im;
} number;

static number number_of(mf_scalar scalar) {
    return (number){scalar_value(scalar, 1), scalar.imaginary};
}

static complex_estimate both_rounded(complex_estimate t, double count, double unit) {
    return (complex_estimate){rounded(t.re, count, unit), rounded(t.im, count, unit)};
}

static complex_estimate both_plus(complex_estimate t, complex_estimate other) {
    return (complex_estimate){plus(t.re, other.re), plus(t.im, other.im)};
}

/* Each real product meets `count` roundings. A real factor leaves the parts apart. */
static complex_estimate scaled(complex_estimate t, number factor, bool is_real, double count,
                               double unit) {
    complex_estimate straight = {times(t.re, factor.re), times(t.im, factor.re)};
    if (is_real) return both_rounded(straight, count, unit);
    complex_estimate crossed = {times(t.im, -factor.im), times(t.re, factor.im)};
    return both_plus(both_rounded(straight, count + 1, unit),
                     both_rounded(crossed, count + 1, unit));
}

static complex_estimate exactly(number value) {
    return (complex_estimate){{value.re, 0}, {value.im, 0}};
}

static estimate activated(const mf_step *step, estimate t, double unit) {
    double y = activate(step, t.value);
    double carried =
        step->activation == MF_SQRT ? fmin(sqrt(t.error), t.error / y) : steepest * t.error;
    return (estimate){y, carried + activation_roundings * unit * (1 + fabs(t.value) + fabs(y))};
}

/* Rounds the weights that share one scale. */
static void quantize_group(double *weights, int64_t count, mf_quantization kind) {
    float extreme = 0;
    for (int64_t i = 0; i < count; i++)
        if (fabs(weights[i]) > fabsf(extreme) || isnan(weights[i])) extreme = (float)weights[i];
    bool int8 = kind == MF_QUANTIZE_INT8;
    float scale = int8 ? fabsf(extreme) / 127 : extreme / -8;
    for (int64_t i = 0; i < count; i++) {
        double code = scale == 0 ? 0 : rintf((float)weights[i] / scale);
        weights[i] = isfinite(scale) ? clip(code, int8 ? -127 : -8, int8 ? 127 : 7) * scale : NAN;
    }
}

mf_tensor dequantized(const mf_tensor *weight, mf_pack_options options) {
    mf_tensor result = dense_layout(MF_F64, 2, weight->sizes);
    double *values = result.data = values_of(weight);
    int64_t k = weight->sizes[1];
    bool bf16 = options.quantize == MF_QUANTIZE_BF16;
    for (int64_t i = element_count(weight) - 1; i >= 0; i--)
        values[i] = bf16 ? rounded_to(MF_BF16, (float)values[i]) : (float)values[i];
    int64_t group = options.group_size ? options.group_size : 128;
    if (options.quantize == MF_QUANTIZE_INT8) group = k;
    for (int64_t row = 0; row < weight->sizes[0] && !bf16; row++)
        for (int64_t first = 0; first < k; first += group)
            quantize_group(values + row * k + first, k - first < group ? k - first : group,
                           options.quantize);
    return result;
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

/* The factors as equal batches of matrices. */
typedef struct factors {
    mf_tensor a, b;
    int64_t m, n, k;
    int64_t results, terms; /* the matrices of `out`, and the products that each is a sum of */
} factors;

static factors factors_of(const product_case *c) {
    mf_tensor left = as_matrices(c->inputs[INPUT_A], 0);
    mf_tensor right = as_matrices(c->inputs[INPUT_B], 1);
    if (c->packing.quantize) {
        mf_tensor weight = mf_transpose(&right, 0, 1);
        weight = dequantized(&weight, c->packing);
        right = mf_transpose(&weight, 0, 1);
    }
    factors f = {.a = over_batch(&left, &right), .b = over_batch(&right, &left)};
    f.m = size_from_end(&f.a, 2);
    f.k = size_from_end(&f.a, 1);
    f.n = size_from_end(&f.b, 1);
    f.results = f.m && f.n ? element_count(&c->out) / (f.m * f.n) : 0;
    f.terms = c->sum_batch ? f.a.sizes[0] : 1;
    return f;
}

/* An input of the epilogue, in the shape of the result. */
static mf_tensor whole_input(const product_case *c, int input) {
    mf_tensor tensor = c->inputs[input];
    if (element_count(&tensor) == 1) tensor.rank = 0;
    return broadcast(&tensor, c->out.rank, c->out.sizes);
}

/* What the epilogue does at the place of an input: a step of kind 0 if nothing. The scale of a sum
 * multiplies its operand. */
static mf_step step_at(const product_case *c, int input) {
    if (input >= INPUT_FIRST_STEP && input < INPUT_FIRST_STEP + c->step_count)
        return c->steps[input - INPUT_FIRST_STEP];
    if (!is_given(&c->inputs[input])) return (mf_step){0};
    if (input == INPUT_ADDEND) return (mf_step){.kind = MF_STEP_ADD, .scale = c->beta};
    return (mf_step){.kind = input == INPUT_BIAS ? MF_STEP_ADD : MF_STEP_MULTIPLY};
}

/* Modulo 2^64. */
static uint64_t *multiply_integers(const factors *f) {
    uint64_t *sums = temporary(f->results * f->m * f->n, sizeof *sums);
    const uint64_t *a = integers_of(&f->a);
    const uint64_t *b = integers_of(&f->b);
    for (int64_t matrix = 0; matrix < f->terms * f->results; matrix++, b += f->k * f->n)
        for (int64_t i = 0, n = f->n; i < f->m; i++, a += f->k) {
            uint64_t *restrict row = sums + (matrix % f->results * f->m + i) * n;
            for (int64_t p = 0; p < f->k; p++)
                for (int64_t j = 0; j < n; j++) row[j] += a[p] * b[p * n + j];
        }
    return sums;
}

static uint64_t integer_of(mf_scalar scalar) {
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

static uint64_t *integer_reference(const product_case *c) {
    factors f = factors_of(c);
    uint64_t *t = multiply_integers(&f);
    int64_t count = element_count(&c->out);
    for (int64_t i = 0; i < count; i++) t[i] *= integer_of(c->alpha);
    for (int input = INPUT_FIRST_EXTRA; input < INPUT_COUNT; input++) {
        mf_step step = step_at(c, input);
        const uint64_t *operand = NULL;
        if (is_given(&c->inputs[input])) {
            mf_tensor whole = whole_input(c, input);
            operand = integers_of(&whole);
        }
        for (int64_t i = 0; i < count && step.kind; i++)
            if (operand)
                t[i] = step.kind == MF_STEP_ADD ? t[i] + integer_of(step.scale) * operand[i]
                                                : t[i] * operand[i];
            else if (step.kind == MF_STEP_SCALE)
                t[i] *= integer_of(step.scale);
            else
                t[i] = activate_integer(&step, t[i], epilogue_type(c));
    }
    return t;
}

/* One part of a tensor's values, as they are once in the type of the epilogue. */
static double *parts_of(const product_case *c, const mf_tensor *tensor, bool imaginary) {
    mf_tensor part = imaginary ? part_of(tensor, true) : *tensor;
    double *values = values_of(&part);
    if (tensor->dtype == MF_F64 && epilogue_type(c) == MF_F32)
        for (int64_t i = element_count(tensor) - 1; i >= 0; i--) values[i] = (float)values[i];
    return values;
}

/* Adds sign * a @ b to each value of `sums`, and |a| @ |b| to each error. */
static void accumulate(const factors *f, estimate *sums, double sign, const double *a,
                       const double *b) {
    for (int64_t matrix = 0; matrix < f->terms * f->results; matrix++, b += f->k * f->n)
        for (int64_t i = 0, n = f->n; i < f->m; i++, a += f->k) {
            estimate *restrict row = sums + (matrix % f->results * f->m + i) * n;
            for (int64_t p = 0; p < f->k; p++)
                for (int64_t j = 0; j < n; j++) {
                    double term = sign * a[p] * b[p * n + j];
                    row[j].value += term;
                    row[j].error += fabs(term);
                }
        }
}

static void multiply_floats(const product_case *c, const factors *f, complex_estimate *t,
                            double unit) {
    int64_t count = element_count(&c->out);
    int parts = is_in(c->out.dtype, COMPLEX_TYPES) ? 2 : 1;
    const double *a[2], *b[2];
    estimate *sums[2];
    for (int part = 0; part < parts; part++) {
        a[part] = parts_of(c, &f->a, part);
        b[part] = parts_of(c, &f->b, part);
        sums[part] = temporary(count, sizeof(estimate));
    }
    for (int p = 0; p < parts; p++)
        for (int q = 0; q < parts; q++) accumulate(f, sums[p ^ q], p && q ? -1 : 1, a[p], b[q]);

    /* Below this, every partial sum of exact terms is a number of the type. */
    double exact_limit = EXACT_STEP * EXACT_STEP / roundoff_of(epilogue_type(c));
    bool has_scales = c->packing.quantize > MF_QUANTIZE_BF16;
    double growth = expm1((double)(parts * f->terms * f->k + (has_scales ? 2 : 0)) * unit);
    for (int part = 0; part < parts; part++)
        for (int64_t i = 0; i < count; i++) {
            estimate sum = sums[part][i];
            sum.error *= c->exact && !has_scales && sum.error < exact_limit ? 0 : growth;
            *(part ? &t[i].im : &t[i].re) = sum;
        }
}

/* alpha * (a @ b). Returns whether the factors take part. */
static bool multiply(const product_case *c, complex_estimate *t, double unit) {
    factors f = factors_of(c);
    int64_t count = element_count(&c->out);
    number alpha = number_of(c->alpha);
    if (count == 0 || f.terms * f.k == 0 || (alpha.re == 0 && alpha.im == 0)) return false;
    if (is_in(f.a.dtype, INTEGER_TYPES)) {
        const uint64_t *sums = multiply_integers(&f);
        for (int64_t i = 0; i < count; i++)
            t[i].re = rounded((estimate){(int32_t)sums[i], 0}, 1, unit);
    } else {
        multiply_floats(c, &f, t, unit);
    }
    return true;
}

static void apply_step(const product_case *c, int input, complex_estimate *t, double unit) {
    mf_step step = step_at(c, input);
    number scale = number_of(step.scale);
    if (!step.kind || (step.kind == MF_STEP_ADD && scale.re == 0 && scale.im == 0)) return;
    const double *re = NULL, *im = NULL;
    if (is_given(&c->inputs[input])) {
        mf_tensor whole = whole_input(c, input);
        re = parts_of(c, &whole, false);
        if (is_in(whole.dtype, COMPLEX_TYPES)) im = parts_of(c, &whole, true);
    }
    for (int64_t i = element_count(&c->out) - 1; i >= 0; i--) {
        number operand = {re ? re[i] : 0, im ? im[i] : 0};
        switch (step.kind) {
        case MF_STEP_ADD:
            t[i] = both_rounded(
                both_plus(t[i], scaled(exactly(operand), scale, scale.im == 0, 2, unit)), 1, unit);
            break;
        case MF_STEP_MULTIPLY: t[i] = scaled(t[i], operand, !im, 1, unit); break;
        case MF_STEP_SCALE: t[i] = scaled(t[i], scale, scale.im == 0, 2, unit); break;
        case MF_STEP_ACTIVATION: t[i].re = activated(&step, t[i].re, unit); break;
        }
    }
}

static estimate largest_magnitude(const complex_estimate *t, int64_t count) {
    estimate largest = {0, 0};
    for (int64_t i = 0; i < count; i++) {
        if (fabs(t[i].re.value) > largest.value || isnan(t[i].re.value))
            largest.value = fabs(t[i].re.value);
        largest.error = fmax(largest.error, t[i].re.error);
    }
    return largest;
}

expectation reference(const product_case *c) {
    if (is_in(c->out.dtype, INTEGER_TYPES)) return (expectation){.integers = integer_reference(c)};
    int64_t count = element_count(&c->out);
    complex_estimate *t = temporary(count, sizeof *t);
    double unit = roundoff_of(epilogue_type(c)) + DBL_EPSILON / 2;
    if (multiply(c, t, unit)) {
        apply_step(c, INPUT_SCALE_A, t, unit);
        apply_step(c, INPUT_SCALE_B, t, unit);
        number alpha = number_of(c->alpha);
        for (int64_t i = 0; i < count; i++) t[i] = scaled(t[i], alpha, alpha.im == 0, 2, unit);
    }
    for (int input = INPUT_ADDEND; input < INPUT_AMAX; input++) apply_step(c, input, t, unit);
    expectation expected = {.estimates = t, .amax = largest_magnitude(t, count)};
    apply_step(c, INPUT_SCALE_RESULT, t, unit);
    return expected;
}

/* As a product stores it. */
static double last_rounding(mf_dtype dtype, double value) {
    double largest = type_of(dtype)->largest;
    bool saturates = is_in(dtype, FP8_TYPES) && fabs(value) > largest;
    return rounded_to(dtype, saturates ? copysign(largest, value) : value);
}

/* Rounding keeps order, so the ends of the estimate, rounded, are the ends of what is right. */
static void assert_within(const char *name, int64_t index, mf_dtype dtype, double value,
                          estimate e) {
    double error =
        isfinite(e.value) ? e.error + type_of(type_of(dtype)->accumulator)->smallest_normal : 0;
    double low = last_rounding(dtype, e.value - error);
    double high = last_rounding(dtype, e.value + error);
    if (isnan(e.value) ? !isnan(value) : !(value >= low && value <= high))
        fail_msg("%s %" PRId64 " is %.17g, not a rounding of %.17g within %.3g", name, index, value,
                 e.value, e.error);
}

static void assert_integers(const mf_tensor *out, const uint64_t *expected) {
    const uint64_t *values = integers_of(out);
    int unused_bits = 64 - 8 * type_of(out->dtype)->size;
    for (int64_t i = 0, count = element_count(out); i < count; i++)
        if ((values[i] - expected[i]) << unused_bits)
            fail_msg("element %" PRId64 " is %#" PRIx64 ", not the low bits of %#" PRIx64, i,
                     values[i], expected[i]);
}

void assert_as_expected(const outcome *result, const expectation *expected) {
    const mf_tensor *out = &result->out;
    if (expected->integers) {
        assert_integers(out, expected->integers);
        return;
    }
    int64_t count = element_count(out);
    const double *values = values_of(out);
    for (int64_t i = 0; i < count; i++)
        assert_within("element", i, out->dtype, values[i], expected->estimates[i].re);
    if (is_in(out->dtype, COMPLEX_TYPES)) {
        mf_tensor part = part_of(out, true);
        values = values_of(&part);
        for (int64_t i = 0; i < count; i++)
            assert_within("imaginary part", i, part.dtype, values[i], expected->estimates[i].im);
    }
    if (is_given(&result->amax))
        assert_within("amax", 0, MF_F32, load(MF_F32, result->amax.data), expected->amax);
}
