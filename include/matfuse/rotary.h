/* The rotary position embedding, on the CPU. */
#ifndef MATFUSE_ROTARY_H
#define MATFUSE_ROTARY_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The options of mf_rotary_embedding. */
typedef struct mf_rotary_options {
    /* Pair i is the elements 2i and 2i + 1, as in GGUF's Llama and in GPT-J. By default it is i and
     * i + d / 2, as in transformers' Llama. */
    bool interleaved;
    uint64_t reserved[4]; /* must be zero */
} mf_rotary_options;

/* Turns each pair (x, y) along the last axis into (x * cos - y * sin, y * cos + x * sin).
 *
 * `input` has shape (..., d), for an even d. `cos` and `sin` have shape (..., d / 2), with a value
 * for each pair, or (..., d), with one for each element. Their leading axes broadcast to the
 * input's.
 *
 * Each tensor is f64, f32, bf16 or f16. All is computed in f32, or in f64 if the input is. `out`
 * takes the forms that mf_product describes, may be `input`, and by default has its type. `context`
 * and `options` may be NULL. */
MF_API mf_status mf_rotary_embedding(const mf_context *context, mf_tensor *out,
                                     const mf_tensor *input, const mf_tensor *cos,
                                     const mf_tensor *sin, const mf_rotary_options *options);

#ifdef __cplusplus
}
#endif
#endif
