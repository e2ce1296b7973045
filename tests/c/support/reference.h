/* What a case must give: exactly for integers, and else in float64 with a bound on the error. */
#pragma once

#include "cases.h"
#include "estimates.h"

expectation reference(const product_case *c);

/* assert_elements, for `out` and for amax. */
void assert_as_expected(const outcome *result, const expectation *expected);

/* The values that mf_pack's documented rounding gives a weight, as a dense f64 tensor. For int4,
 * whose scales are searched, they are mf_unpack's. */
mf_tensor dequantized(const mf_tensor *weight, mf_pack_options options);

/* The same for an input that is rounded to int8 in blocks along its last axis. */
mf_tensor rounded_inputs(const mf_tensor *input);
