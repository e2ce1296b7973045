/* Operators that work element by element, with PyTorch's names and rules.
 *
 * The inputs broadcast together, and their types are promoted as PyTorch promotes them. Narrow
 * floats are computed in f32 and rounded once. `out` takes the forms that mf_product describes: a
 * new one has the inputs' memory order, and a given one may be an input, or overlap any. It may
 * have any type but one of a lower kind than the result's, the kinds being integer, floating-point
 * and complex. Every `context` and `options` may be NULL. */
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

/* The options of mf_add and mf_sub. */
typedef struct mf_add_options {
    mf_scalar alpha;      /* 1 by default; for integers it must be an integer */
    uint64_t reserved[4]; /* must be zero */
} mf_add_options;

/* input + alpha * other */
MF_API mf_status mf_add(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_tensor *other, const mf_add_options *options);

/* input - alpha * other */
MF_API mf_status mf_sub(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_tensor *other, const mf_add_options *options);

/* input * other */
MF_API mf_status mf_mul(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_tensor *other);

/* input / other. Integers give f32. */
MF_API mf_status mf_div(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_tensor *other);

/* The options of mf_addcmul and mf_addcdiv. */
typedef struct mf_addcmul_options {
    mf_scalar value;      /* 1 by default; for integers its fraction is dropped */
    uint64_t reserved[4]; /* must be zero */
} mf_addcmul_options;

/* input + value * tensor1 * tensor2 */
MF_API mf_status mf_addcmul(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                            const mf_tensor *tensor1, const mf_tensor *tensor2,
                            const mf_addcmul_options *options);

/* input + value * (tensor1 / tensor2). The two must not both be integers. */
MF_API mf_status mf_addcdiv(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                            const mf_tensor *tensor1, const mf_tensor *tensor2,
                            const mf_addcmul_options *options);

/* input + weight * (end - input), which is exact at weights of 0 and 1. It is not for integers. */
MF_API mf_status mf_lerp(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                         const mf_tensor *end, const mf_tensor *weight);

/* activation(input). `parameters` is NULL, or holds two, as in an mf_step. Integers stay integers
 * under relu, relu6, abs, and clip with integer bounds; under the others they give f32. The first
 * four refuse u32 and u64. */
MF_API mf_status mf_activate(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                             mf_activation activation, const mf_scalar *parameters);

/* step_n(... step_1(input)), in one pass over memory, for up to MF_MAX_STEPS steps. The result has
 * the type that the operators above would give, one after another, but is rounded or wrapped to it
 * only at the end. */
MF_API mf_status mf_chain(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                          int step_count, const mf_step *steps);

#ifdef __cplusplus
}
#endif
#endif
