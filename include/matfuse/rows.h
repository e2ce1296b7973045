/* Operators that work on each row of a tensor.
 *
 * They take f64, f32, bf16 and f16, and compute the last two in f32. `out` takes the forms that
 * mf_product describes, and has the input's shape. Its type is the input's, or f32 for bf16 and
 * f16. Every `context` and `options` may be NULL. */
#ifndef MATFUSE_ROWS_H
#define MATFUSE_ROWS_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/* exp(input) / sum(exp(input)) along one axis. A negative axis counts from the last. */
MF_API mf_status mf_softmax(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                            int axis);

/* The options of the norms. A row is the last `axis_count` axes of x = input + residual. Each
 * tensor is optional, and has the input's type, or f32 for bf16 and f16. */
typedef struct mf_norm_options {
    int32_t axis_count;        /* 1 by default */
    const mf_tensor *weight;   /* of a row's shape */
    const mf_tensor *bias;     /* likewise */
    const mf_tensor *residual; /* broadcasts to the input's shape */
    mf_scalar
        eps; /* 1e-5 by default; for mf_rms_norm, the epsilon of f32, or of f64 for that type */
    uint64_t reserved[4]; /* must be zero */
} mf_norm_options;

/* (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias */
MF_API mf_status mf_layer_norm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                               const mf_norm_options *options);

/* x / sqrt(mean(x^2) + eps) * weight + bias */
MF_API mf_status mf_rms_norm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                             const mf_norm_options *options);

#ifdef __cplusplus
}
#endif
#endif
