/* Signs, polynomials and the exponential. They use only operations that IEEE 754 defines exactly,
 * so every set that fuses gives the same bits. */
#pragma once

#include "coefficients.h"
#include "vector.h"

#include <float.h>

/* The upper part of log(2) is so short that its product with an exponent is always exact. */
#if MF_REAL_BITS == 32
enum { FRACTION_BITS = FLT_MANT_DIG - 1, EXPONENT_BIAS = FLT_MAX_EXP - 1 };
static const real largest_real = FLT_MAX;
static const real log_two_upper = 0x1.62e4p-1F;
static const real log_two_lower = 0x1.7f7d1cp-20F;
#else
enum { FRACTION_BITS = DBL_MANT_DIG - 1, EXPONENT_BIAS = DBL_MAX_EXP - 1 };
static const real largest_real = DBL_MAX;
static const real log_two_upper = 0x1.62e42fefa38p-1;
static const real log_two_lower = 0x1.ef35793c7673p-45;
#endif

static const real_bits sign_bit = (real_bits)1 << (MF_REAL_BITS - 1);

/* The widest arguments of split_exponential, at which its power is zero and infinity. */
static const real exponential_lowest = (real)(-EXPONENT_BIAS * 0.6931471805599453);
static const real exponential_highest = (real)((EXPONENT_BIAS + 1) * 0.6931471805599453);

/* A constant, rounded to the type. */
MF_INLINE vector vector_constant(double value) { return vector_splat((real)value); }

MF_INLINE vector vector_abs(vector x) { return (vector)((vector_bits)x & ~sign_bit); }

/* A NaN in x passes. If low > high, the result is high. */
MF_INLINE vector vector_clamp(vector x, vector low, vector high) {
    return vector_min(high, vector_max(low, x));
}

/* terms[0] + terms[1] * x + terms[2] * x^2 + ... */
MF_INLINE vector polynomial(vector x, const real *terms, int count) {
    vector sum = vector_splat(terms[count - 1]);
    MF_UNROLL
    for (int i = count - 2; i >= 0; i--) sum = vector_multiply_add(sum, x, vector_splat(terms[i]));
    return sum;
}

/* An exponential, as power * exp(rest). Callers fold the last product into their own next step. */
typedef struct exponential {
    vector power; /* a power of two; zero or infinity where that would not be a normal number */
    vector rest;  /* about log(2) / 2 in size at most */
} exponential;

/* Splits exp(x), for x from exponential_lowest to exponential_highest, or NaN. */
MF_INLINE exponential split_exponential(vector x) {
    /* A sum of this size has no fraction, so its low bits are the rounded and biased exponent. */
    vector shift = vector_splat((real)((real_bits)1 << FRACTION_BITS) + EXPONENT_BIAS);
    vector shifted = vector_multiply_add(x, vector_constant(1.4426950408889634), shift);
    vector exponent = shifted - shift;
    vector rest = vector_multiply_add(exponent, vector_splat(-log_two_upper), x);
    return (exponential){
        .power = (vector)((vector_bits)shifted << FRACTION_BITS),
        .rest = vector_multiply_add(exponent, vector_splat(-log_two_lower), rest),
    };
}

/* exp(rest), for the rest of an exponential. */
MF_INLINE vector small_exp(vector rest) {
    vector one = vector_splat(1);
    vector curve = polynomial(rest, exponential_terms, MF_COUNT(exponential_terms));
    return vector_multiply_add(vector_multiply_add(curve, rest, one), rest, one);
}

/* exp(rest) - 1, likewise, with a small relative error near zero. */
MF_INLINE vector small_expm1(vector rest) {
    vector curve = polynomial(rest, exponential_terms, MF_COUNT(exponential_terms));
    return vector_multiply_add(curve * rest, rest, rest);
}
