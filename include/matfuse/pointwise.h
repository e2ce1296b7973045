/* Operators that work element by element. */
#ifndef MATFUSE_POINTWISE_H
#define MATFUSE_POINTWISE_H

#include "product.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Copies `input` to `out`, and casts it to out's type: {.dtype = type} allocates the cast. `input`
 * broadcasts to a given `out`. A cast rounds once, to nearest even, and overflows to infinity, or
 * to NaN in f8_e4m3fn. Floats become integers by dropping the fraction, integers wrap, and a
 * complex number loses its imaginary part. */
MF_API mf_status mf_copy(const mf_context *context, mf_tensor *out, const mf_tensor *input);

#ifdef __cplusplus
}
#endif
#endif
