/* What a case must give: exactly for integers, and else in float64 with a bound on the error. */
#pragma once

#include "cases.h"

/* A value, and how far from it a correct result may be before its last rounding. */
typedef struct estimate {
    double value, error;
} estimate;

typedef struct complex_estimate {
    estimate re, im;
} complex_estimate;

/* Its memory is temporary. One of the arrays has an entry for each element of `out`. */
typedef struct expectation {
    complex_estimate *estimates;
    uint64_t *integers;
    estimate amax;
} expectation;

expectation reference(const product_case *c);

/* Fails unless each element is one rounding of a number within its estimate's error. NaN and
 * infinities must match. */
void assert_as_expected(const outcome *result, const expectation *expected);

/* The values that mf_pack's documented rounding gives a weight, as a dense f64 tensor. */
mf_tensor dequantized(const mf_tensor *weight, mf_pack_options options);
