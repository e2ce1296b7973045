/* What a case must give, computed in float64 with a bound on the error. */
#pragma once

#include "cases.h"

/* A value, and how far from it a correct result may be. */
typedef struct estimate {
    double value, error;
} estimate;

/* One estimate for each element of `out`, in temporary memory. */
estimate *reference(const product_case *c);

/* Fails unless each element is within its estimate's error. NaN and infinities must match. */
void assert_within(const mf_tensor *result, const estimate *expected);
