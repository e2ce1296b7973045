/* Scalar arithmetic that carries a bound on its error. `unit` is the most that one rounding adds.
 */
#pragma once

#include "tensors.h"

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
    bool saturates; /* whether FP8 is stored as by a product, and not as by a cast */
} expectation;

/* A factor that is exact, or is a scalar that has yet to be rounded to the type. */
typedef struct number {
    double re, im;
} number;

/* A scalar that is not given is 1. */
number number_of(mf_scalar scalar);
uint64_t integer_of(mf_scalar scalar);

complex_estimate exactly(number value);

/* Adds the error of `count` roundings. */
estimate rounded(estimate t, double count, double unit);

complex_estimate rounded_sum(complex_estimate t, complex_estimate other, double unit);

/* Each real product meets `count` roundings. A real factor leaves the parts apart. */
complex_estimate scaled(complex_estimate t, number factor, bool is_real, double count, double unit);

/* One step. The scale of a sum or a difference multiplies its operand. Integers are modulo 2^64. */
complex_estimate float_step(const mf_step *step, complex_estimate t, number operand, bool is_real,
                            double unit);
uint64_t integer_step(const mf_step *step, uint64_t t, uint64_t operand, mf_dtype accumulator);

/* Fails unless each element is one rounding of a number within its estimate's error. NaN and
 * infinities must match. */
void assert_elements(const mf_tensor *out, const expectation *expected);
