/* PyTorch's products, with its names and its rules for shapes. Each is a case of mf_product, which
 * describes the forms of `out`. Every `context` and `options` may be NULL. */
#ifndef MATFUSE_OPERATORS_H
#define MATFUSE_OPERATORS_H

#include "product.h"

#ifdef __cplusplus
extern "C" {
#endif

/* (..., m, k) @ (..., k, n) gives (..., m, n), and the leading axes broadcast. A vector is one row
 * on the left and one column on the right, and that axis is dropped from the result. */
MF_API mf_status mf_matmul(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                           const mf_tensor *other);

/* (m, k) @ (k, n) gives (m, n). */
MF_API mf_status mf_mm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                       const mf_tensor *mat2);

/* (batch, m, k) @ (batch, k, n) gives (batch, m, n), with no broadcasting. */
MF_API mf_status mf_bmm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_tensor *mat2);

/* (m, k) @ (k) gives (m). */
MF_API mf_status mf_mv(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                       const mf_tensor *vec);

/* (k) @ (k) gives a tensor of rank 0. */
MF_API mf_status mf_dot(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                        const mf_tensor *tensor);

/* mf_dot with `input` conjugated. */
MF_API mf_status mf_vdot(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                         const mf_tensor *other);

/* The options of the four operators that give activation(beta * input + alpha * product). Their
 * `input` broadcasts to the product's shape. Pass it as `out` too, to work in place. */
typedef struct mf_addmm_options {
    mf_scalar beta;  /* 1 by default; if 0, `input` is not read */
    mf_scalar alpha; /* 1 by default; if 0, the factors are not read */
    mf_activation activation;
    mf_scalar activation_parameters[2];
    uint64_t reserved[4]; /* must be zero */
} mf_addmm_options;

/* The product is mf_mm(mat1, mat2). */
MF_API mf_status mf_addmm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                          const mf_tensor *mat1, const mf_tensor *mat2,
                          const mf_addmm_options *options);

/* The product is mf_bmm(batch1, batch2). */
MF_API mf_status mf_baddbmm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                            const mf_tensor *batch1, const mf_tensor *batch2,
                            const mf_addmm_options *options);

/* The product is mf_bmm(batch1, batch2), summed over the batch. */
MF_API mf_status mf_addbmm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                           const mf_tensor *batch1, const mf_tensor *batch2,
                           const mf_addmm_options *options);

/* The product is mf_mv(mat, vec). */
MF_API mf_status mf_addmv(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                          const mf_tensor *mat, const mf_tensor *vec,
                          const mf_addmm_options *options);

/* The epilogue of mf_linear. Each tensor is optional, and broadcasts to the result's shape. */
typedef struct mf_linear_options {
    const mf_tensor *bias;
    mf_activation activation;
    mf_scalar activation_parameters[2];
    const mf_tensor *gate;
    const mf_tensor *residual;
    uint64_t reserved[4]; /* must be zero */
} mf_linear_options;

/* activation(input @ weight.T + bias) * gate + residual, as one fused product. `input` has shape
 * (..., in_features). `weight` has shape (out_features, in_features) and may be packed, or has
 * shape (in_features), and then the result loses its last axis. */
MF_API mf_status mf_linear(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                           const mf_tensor *weight, const mf_linear_options *options);

/* The options of mf_grouped_mm. Each tensor is optional, but only two stacks take no `offs`. */
typedef struct mf_grouped_mm_options {
    const mf_tensor *offs; /* i32 or i64, of shape (groups): the end of each */
    const mf_tensor *bias; /* broadcasts to (groups, n), or with 3 axes to (groups, m, n) */
    mf_activation activation;
    mf_scalar activation_parameters[2];
    const mf_tensor *gate, *residual; /* these two broadcast to the result's shape */
    const mf_step *steps;
    int32_t step_count;
    uint64_t reserved[6]; /* must be zero */
} mf_grouped_mm_options;

/* Products of different sizes as one job, such as those of a mixture of experts. `offs` cuts one
 * axis into groups, which may be empty:
 *
 *     mat_a            mat_b            cut       result
 *     (m, k)           (groups, k, n)   m         (m, n)
 *     (groups, m, k)   (k, n)           n         (m, n)
 *     (m, k)           (k, n)           k         (groups, m, n)
 *     (groups, m, k)   (groups, k, n)   nothing   (groups, m, n)
 *
 * t is activation(product + bias) in the groups, and 0 past the last of them. The result is all of
 * t * gate + residual, after the steps. The factors are f64, f32, bf16 or f16, on the CPU, and a
 * `mat_b` of 3 axes may be a packed stack. */
MF_API mf_status mf_grouped_mm(const mf_context *context, mf_tensor *out, const mf_tensor *mat_a,
                               const mf_tensor *mat_b, const mf_grouped_mm_options *options);

/* mf_mm for an i8 or u8 `input` and an i8 `mat2`, with an i32 result. It is exact, but wraps
 * at 32 bits, as PyTorch's does. */
MF_API mf_status mf_int_mm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                           const mf_tensor *mat2);

/* The options of mf_scaled_mm. Each tensor is optional, and all but the bias are f32.
 *
 * FP8 factors may have a scale for each block of k instead: scale_a of shape (m, k / 32) or
 * (m, k / 128), and scale_b of shape (k / 32, n), (k / 128, n) or (k / 128, n / 128), each rounded
 * up. Their scale_a and scale_b may also be u8 that holds E8M0, in which e stands for 2^(e - 127),
 * and 255 for NaN. Both are for the CPU alone. */
typedef struct mf_scaled_mm_options {
    const mf_tensor *scale_a;      /* one element, or (m, 1) */
    const mf_tensor *scale_b;      /* one element, or (1, n) */
    const mf_tensor *bias;         /* f32 or a narrower float; broadcasts to the result's shape */
    const mf_tensor *amax;         /* one element, which is set to max |t|, before scale_result */
    const mf_tensor *scale_result; /* one element */
    bool use_fast_accum;           /* on a GPU, sums of FP8 products may be less exact */
    uint64_t reserved[4];          /* must be zero */
} mf_scaled_mm_options;

/* scale_result * t, where t = scale_a * scale_b * (input @ mat2) + bias. The factors are matrices
 * of either FP8 type, or as for mf_int_mm. The result is f32, bf16, f16 or FP8, which saturates. By
 * default it has the type of an FP8 `input`, and is f32 for integers. */
MF_API mf_status mf_scaled_mm(const mf_context *context, mf_tensor *out, const mf_tensor *input,
                              const mf_tensor *mat2, const mf_scaled_mm_options *options);

#ifdef __cplusplus
}
#endif
#endif
