/* MF_STAGE_FUNCTION in f32. docs/numerics.md states the error bounds. */
#include "kernels/doubles.h"
#include "kernels/elementary.h"
#include "kernels/exports.h"
#include "kernels/selections.h"

#include <math.h>

/* A sum with one of these has no fraction, and its low bits are the other term's. */
static const real whole_shift = 0x1.8p23F;
static const double wide_whole_shift = 0x1.8p52;

/* Below this, 33 bits of pi / 2 times the number of quadrants is exact in f64. */
static const real largest_angle = 0x1p20F;
static const double half_pi_upper = 0x1.921fb544p0;
static const double half_pi_lower = 0x1.0b4611a626331p-34;

MF_INLINE vector choose(vector_integers condition, vector chosen, vector otherwise) {
    return (vector)select_bits(condition, (vector_bits)chosen, (vector_bits)otherwise);
}

MF_INLINE vector flip_sign(vector x, vector_bits signs) {
    return (vector)((vector_bits)x ^ (signs & sign_bit));
}

/* x * 2^(shifted - whole_shift), in two steps, so that the result may be subnormal or overflow. */
MF_INLINE vector times_power_of_two(vector x, vector shifted) {
    vector_bits whole = (vector_bits)shifted;
    vector_bits half = whole >> 1;
    return x * (vector)((half + EXPONENT_BIAS) << FRACTION_BITS) *
           (vector)((whole - half + EXPONENT_BIAS) << FRACTION_BITS);
}

/* Masks are full of arguments that give zero, and reaching that by underflow can be slow. */
MF_INLINE vector vector_exp(vector x) {
    vector lowest = vector_splat(-104);
    vector rest = vector_clamp(x, lowest, vector_splat(89));
    vector shifted = vector_multiply_add(rest, vector_constant(M_LOG2E), vector_splat(whole_shift));
    rest = vector_multiply_add(shifted - whole_shift, vector_splat(-log_two_upper), rest);
    rest = vector_multiply_add(shifted - whole_shift, vector_splat(-log_two_lower), rest);
    return times_power_of_two(choose(x < lowest, vector_splat(0), small_exp(rest)), shifted);
}

typedef struct logarithm {
    vector fraction; /* from sqrt(1 / 2) to sqrt(2) */
    vector exponent; /* infinite for zero and infinity, and NaN for NaN */
} logarithm;

/* Splits a, which has no sign, into fraction * 2^exponent. */
MF_INLINE logarithm split_logarithm(vector a) {
    const uint32_t root_half = 0x3f3504f3;
    vector least = vector_splat(FLT_MIN);
    vector normal = a * vector_select_less(a, least, vector_splat(0x1p23F), vector_splat(1));
    vector_bits moved = (vector_bits)normal - root_half;
    vector exponent = __builtin_convertvector((vector_integers)moved >> FRACTION_BITS, vector) -
                      vector_select_less(a, least, vector_splat(23), vector_splat(0));
    exponent = vector_select_less(vector_splat(0), a, exponent, vector_splat(-INFINITY));
    return (logarithm){(vector)((moved & ((1U << FRACTION_BITS) - 1)) + root_half),
                       vector_select_less(a, vector_splat(INFINITY), exponent, a)};
}

MF_INLINE vector vector_log(vector x) {
    logarithm split = split_logarithm(vector_abs(x));
    vector f = split.fraction - 1;
    vector curve = polynomial(f, logarithm_terms, MF_COUNT(logarithm_terms)) * f;
    vector small = vector_multiply_add(curve, f, split.exponent * log_two_lower) + f;
    return vector_select_less(
        x, vector_splat(0), vector_splat(NAN),
        vector_multiply_add(split.exponent, vector_splat(log_two_upper), small));
}

/* From 4 on, the result rounds to 1. */
MF_INLINE vector vector_erf(vector x) {
    vector one = vector_splat(1);
    vector a = vector_min(vector_splat(4), vector_abs(x));
    vector small =
        vector_multiply_add(polynomial(a * a, small_erf_terms, MF_COUNT(small_erf_terms)), a, a);
    vector root = polynomial(a - 1, large_erf_terms, MF_COUNT(large_erf_terms));
    vector square = root * root;
    return flip_sign(vector_select_less(a, one, small, vector_multiply_add(-square, square, one)),
                     (vector_bits)x);
}

static MF_NOINLINE MF_COLD vector mend_huge_angles(bool cosine, vector x, vector results) {
    for (int i = 0; i < LANES; i++)
        if (fabsf(x[i]) >= largest_angle)
            results[i] = (real)(cosine ? cos((double)x[i]) : sin((double)x[i]));
    return results;
}

/* The quadrants are taken off in f64, so that a result near zero keeps its accuracy. */
MF_INLINE vector vector_sine(bool cosine, vector x) {
    vector a = vector_abs(x);
    a = vector_select_less(a, vector_splat(largest_angle), a, vector_splat(NAN));
    vector shifted = vector_multiply_add(a, vector_constant(M_2_PI), vector_splat(whole_shift));
    doubles rests[2];
    doubles counts[2];
    widen(rests, a);
    widen(counts, shifted - whole_shift);
    MF_UNROLL
    for (int h = 0; h < 2; h++)
        rests[h] = rests[h] - counts[h] * half_pi_upper - counts[h] * half_pi_lower;
    vector_bits quadrant = (vector_bits)shifted + (uint32_t)cosine;
    vector r = narrow(rests);
    vector s = r * r;
    vector odd = vector_multiply_add(polynomial(s, sine_terms, MF_COUNT(sine_terms)) * s, r, r);
    vector even = vector_multiply_add(polynomial(s, cosine_terms, MF_COUNT(cosine_terms)), s,
                                      vector_splat(1));
    vector results = flip_sign(choose((vector_integers)(quadrant << 31) >> 31, even, odd),
                               cosine ? quadrant << 30 : quadrant << 30 ^ (vector_bits)x);
    return MF_UNLIKELY(vector_has_nan(a, a)) ? mend_huge_angles(cosine, x, results) : results;
}

/* In two chains, since one would wait on itself. */
MF_INLINE doubles wide_polynomial(doubles x, const double *terms, int count) {
    doubles square = x * x;
    doubles sums[2] = {terms[count - 1] + (doubles){0}, terms[count - 2] + (doubles){0}};
    MF_UNROLL
    for (int i = 2; i < count; i++) sums[i % 2] = sums[i % 2] * square + terms[count - 1 - i];
    return sums[count % 2] * x + sums[(count + 1) % 2];
}

/* 2^(y * log2(a)). In f64 that is so close that a result which f32 can hold comes out exactly. */
MF_INLINE vector positive_power(vector a, vector y) {
    logarithm split = split_logarithm(a);
    doubles values[2];
    doubles exponents[2];
    doubles factors[2];
    widen(values, split.fraction);
    widen(exponents, split.exponent);
    widen(factors, y);
    MF_UNROLL
    for (int h = 0; h < 2; h++) {
        doubles q = (values[h] - 1) / (values[h] + 1);
        doubles slope = wide_polynomial(q * q, power_log_terms, MF_COUNT(power_log_terms));
        doubles z = (slope * q + exponents[h]) * factors[h];
        exponents[h] = z + wide_whole_shift - wide_whole_shift;
        values[h] = wide_polynomial(z - exponents[h], power_exp_terms, MF_COUNT(power_exp_terms));
    }
    vector exponent = narrow(exponents);
    vector result = times_power_of_two(narrow(values), exponent + whole_shift);
    result = vector_select_less(exponent, vector_splat(-160), vector_splat(0), result);
    return vector_select_less(vector_splat(160), exponent, vector_splat(INFINITY), result);
}

/* With the special cases of C's pow. From 2^24 on, every y is even. */
MF_INLINE vector vector_pow(vector x, vector y) {
    vector size = vector_min(vector_abs(y), vector_splat(0x1p24F));
    vector_integers whole = __builtin_convertvector(size, vector_integers);
    vector_integers is_whole = __builtin_convertvector(whole, vector) == size;
    vector result = flip_sign(positive_power(vector_abs(x), y),
                              (vector_bits)x & (vector_bits)is_whole & (vector_bits)whole << 31);
    result = choose(~is_whole & (x < 0) & (x >= -FLT_MAX), vector_splat(NAN), result);
    return choose((y == 0) | (x == 1) | ((x == -1) & (vector_abs(y) == INFINITY)), vector_splat(1),
                  result);
}

MF_INLINE vector function_value(mf_function function, vector x, vector y) {
    switch (function) {
        MF_EACH_SELECTION(MF_CASE) break;
    case MF_FUNCTION_EXP: return vector_exp(x);
    case MF_FUNCTION_LOG: return vector_log(x);
    case MF_FUNCTION_ERF: return vector_erf(x);
    case MF_FUNCTION_RSQRT: return 1 / vector_sqrt(x);
    case MF_FUNCTION_SIN: return vector_sine(false, x);
    case MF_FUNCTION_COS: return vector_sine(true, x);
    case MF_FUNCTION_POW: return vector_pow(x, y);
    }
    return x;
}

#define FUNCTION_LOOP(function)                                                             \
    case function:                                                                          \
        for (int64_t j = 0; j < columns; j += LANES)                                        \
            vector_store(to + j,                                                            \
                         function_value(function, vector_load(t + j), vector_load(x + j))); \
        break;

/* For whole vectors. */
static MF_NOINLINE void compute_vectors(mf_function function, real *to, const real *t,
                                        const real *x, int64_t columns) {
    switch (function) {
        MF_EACH_COMPUTED_FUNCTION(FUNCTION_LOOP)
        MF_EACH_SELECTION(MF_CASE) break;
    }
}

/* The lanes past the end repeat an element, so that they raise no flags of their own. */
static vector load_last(const real *from, vector_mask mask) {
    return choose((vector_integers)vector_lanes(mask), vector_load_first(from, mask),
                  vector_splat(*from));
}

static void compute_row(mf_function function, real *to, const real *t, const real *x,
                        int64_t columns) {
    int64_t whole = columns - columns % LANES;
    compute_vectors(function, to, t, x, whole);
    if (whole == columns) return;
    vector_mask mask = vector_first((int)(columns - whole));
    vector last[2] = {load_last(t + whole, mask), load_last(x + whole, mask)};
    compute_vectors(function, (real *)last, (real *)last, (real *)&last[1], LANES);
    vector_store_first(to + whole, last[0], mask);
}

MF_DEFINE_SELECTIONS(select_row, real)

void IN_SET(function)(const mf_stage *stage, const mf_matrix *to, const mf_matrix *from,
                      const mf_matrix *operands, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        void *target = mf_row_of(to, r);
        const real *t = mf_row_of(from, r);
        const real *x = mf_row_of(&operands[0], r);
        if (mf_is_computed(stage->function))
            compute_row(stage->function, target, t, x, columns);
        else
            select_row(stage->function, target, t, x, mf_row_of(&operands[1], r), columns);
    }
}
