/* The one description of attention:
 *
 *     out = softmax(scale * query @ key.T + mask) @ value
 *
 * Like a product's, it holds no address, and its strides are in bytes. */
#pragma once

#include "core/pointwise.h"

/* Whether a query takes keys and values of this type. A narrow cache is widened as it is read. */
static inline bool mf_takes_cache(mf_dtype query, mf_dtype cache) {
    return (cache == MF_F32 || cache == MF_BF16 || cache == MF_F16) &&
           (query == cache || query == MF_F32);
}

typedef enum mf_attention_operand {
    MF_ATTENTION_OUT = MF_TARGET,
    MF_ATTENTION_QUERY,
    MF_ATTENTION_KEY,
    MF_ATTENTION_VALUE,
    MF_ATTENTION_MASK,        /* has no type if there is none */
    MF_ATTENTION_LOG_SUM_EXP, /* likewise; a second output, of one column */
    MF_ATTENTION_OPERANDS,
} mf_attention_operand;

typedef struct mf_attention_problem {
    const char *function;   /* for messages alone */
    mf_iteration iteration; /* out's sizes: any batch axes, heads, queries and a value's length */
    int64_t keys, depth;    /* how many keys there are, and the length of one */
    int64_t key_group, value_group; /* the neighbouring heads that one of theirs serves */
    float scale;
    float blind; /* the result of a query whose scores are all minus infinity */
    bool causal;
    int64_t first_sees; /* how many keys the first query sees if causal; each next sees one more */
} mf_attention_problem;
