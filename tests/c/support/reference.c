/* The bounds are those of a running error analysis: they hold for every order of summation, with
 * fused or separate multiply-adds, and count the reference's own roundings. They grow with k until
 * they could hide a lost term, which is why half of the cases have exact sums and no such error. */
#include "reference.h"

#include "testing.h"

#include <float.h>
#include <math.h>

/* Rounds the values that share one scale to int8. */
static void round_to_int8(double *values, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (fabs(values[i]) > largest || isnan(values[i])) largest = fabsf((float)values[i]);
    float scale = largest / 127;
    for (int64_t i = 0; i < count; i++) {
        double code = scale == 0 ? 0 : rintf((float)values[i] / scale);
        values[i] = isfinite(scale) ? fmin(fmax(code, -127), 127) * scale : NAN;
    }
}

static mf_tensor rounded_in_groups(const mf_tensor *tensor, int64_t group) {
    mf_tensor result = dense_layout(MF_F64, tensor->rank, tensor->sizes);
    double *values = result.data = values_of(tensor);
    int64_t k = tensor->sizes[tensor->rank - 1];
    for (int64_t row = 0, count = element_count(tensor); row < count; row += k)
        for (int64_t first = 0; first < k; first += group)
            round_to_int8(values + row + first, k - first < group ? k - first : group);
    return result;
}

mf_tensor rounded_inputs(const mf_tensor *input) { return rounded_in_groups(input, 32); }

mf_tensor dequantized(const mf_tensor *weight, mf_pack_options options) {
    if (options.quantize == MF_QUANTIZE_INT8) return rounded_in_groups(weight, weight->sizes[1]);
    mf_tensor result = dense_layout(MF_F64, 2, weight->sizes);
    double *values = result.data = values_of(weight);
    if (options.quantize == MF_QUANTIZE_BF16) {
        for (int64_t i = element_count(weight) - 1; i >= 0; i--)
            values[i] = rounded_to(MF_BF16, (float)values[i]);
        return result;
    }
    mf_tensor packed = {0};
    assert_ok(mf_pack(NULL, &packed, &result, &options));
    assert_ok(mf_unpack(NULL, &result, &packed, NULL));
    mf_free(&packed);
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
    if (c->packing.quantize_input) left = rounded_inputs(&left);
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
    return (mf_step){.kind = input == INPUT_BIAS ? MF_STEP_ADD : MF_STEP_MUL};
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
            t[i] = integer_step(&step, t[i], operand ? operand[i] : 0, epilogue_type(c));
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
    double exact_limit =
        EXACT_STEP * EXACT_STEP / fmax(roundoff_of(epilogue_type(c)), c->sum_roundoff);
    unit = fmax(unit, c->sum_roundoff);
    bool has_scales = c->packing.quantize > MF_QUANTIZE_BF16;
    /* Rounded inputs have a scale too, which is multiplied by the weight's. */
    int scale_roundings = 2 * has_scales + (c->packing.quantize_input != MF_QUANTIZE_NONE);
    double growth = expm1((double)(parts * f->terms * f->k + scale_roundings) * unit);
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
            t[i].re = rounded((estimate){(double)(int64_t)sums[i], 0}, 1, unit);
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
    for (int64_t i = element_count(&c->out) - 1; i >= 0; i--)
        t[i] = float_step(&step, t[i], (number){re ? re[i] : 0, im ? im[i] : 0}, !im, unit);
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
    expectation expected = {.estimates = t, .amax = largest_magnitude(t, count), .saturates = true};
    apply_step(c, INPUT_SCALE_RESULT, t, unit);
    return expected;
}

void assert_as_expected(const outcome *result, const expectation *expected) {
    assert_elements(&result->out, expected);
    if (is_given(&result->amax))
        assert_elements(&result->amax,
                        &(expectation){.estimates = &(complex_estimate){.re = expected->amax}});
}
