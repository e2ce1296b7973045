/* Scaled dot-product attention, on the CPU. */
#ifndef MATFUSE_ATTENTION_H
#define MATFUSE_ATTENTION_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Which keys a query may see, when there are l queries and s keys. */
typedef enum mf_causal {
    MF_CAUSAL_NONE = 0,
    MF_CAUSAL_UPPER_LEFT = 1,  /* query i sees the keys up to i, as with PyTorch's is_causal */
    MF_CAUSAL_LOWER_RIGHT = 2, /* up to i + s - l, which suits a cache */
} mf_causal;

/* The options of mf_attention. */
typedef struct mf_attention_options {
    /* Broadcasts to (..., l, s). A u8 mask keeps the scores where it is not 0. One of the query's
     * type, or f32, is added to them. */
    const mf_tensor *mask;
    mf_causal causal; /* applies together with the mask */
    mf_scalar scale;  /* 1 / sqrt(d) by default */
    /* An f32 output of shape (..., l), which a backward pass needs: for each query, the log of the
     * sum of exp(score), or minus infinity if it sees no key. It overlaps no other tensor. */
    const mf_tensor *log_sum_exp;
    uint64_t reserved[5]; /* must be zero */
} mf_attention_options;

/* softmax(scale * query @ key.T + mask) @ value, in memory that does not grow with l * s.
 *
 * (..., l, d), (..., s, d) and (..., s, e) give (..., l, e). The leading axes broadcast. The last
 * of them counts heads, and `key` and `value` may have any number that divides the query's: each
 * then serves that many neighbouring query heads. A query that sees no key gives zeros.
 *
 * `key` and `value` are both f32, bf16 or f16, and `query` has their type or f32. All is computed
 * in f32. `out` takes the forms that mf_product describes, and has the query's type or f32.
 * `context` and `options` may be NULL. */
MF_API mf_status mf_attention(const mf_context *context, mf_tensor *out, const mf_tensor *query,
                              const mf_tensor *key, const mf_tensor *value,
                              const mf_attention_options *options);

#ifdef __cplusplus
}
#endif
#endif
