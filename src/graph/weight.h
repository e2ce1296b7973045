/* The memory of constants, which nodes and graphs share. */
#pragma once

#include "core/tensor.h"

/* One of the matrices that were packed side by side, or a stack. A matrix's third size is 0. */
typedef struct mf_pack_source {
    uint64_t serial; /* of its weight */
    const void *data;
    int64_t sizes[3], strides[3];
    mf_dtype dtype;
    uint32_t flags;
} mf_pack_source;

/* What the optimiser made a packed weight from, and how. It is compared as bytes, and has no
 * padding. */
typedef struct mf_pack_key {
    int64_t isa, reproducible, quantize, group_size, quantize_input;
    mf_pack_source sources[MF_MAX_NODE_INPUTS];
} mf_pack_key;

struct mf_weight {
    mf_tensor tensor;
    uint64_t serial; /* no other weight ever has it, as one might have its address */
    int users;
    bool has_key;
    mf_weight *next; /* in the bucket of that key */
    mf_pack_key key[];
};

/* Checks a tensor that is to be a constant, and that may be packed. */
mf_status mf_check_constant(const char *function, const mf_tensor *tensor);

/* Makes a weight with one user, which takes over what `tensor` owns. That is freed on failure.
 * Unless `key` is NULL, mf_find_packed finds the weight by it while it lasts. */
mf_status mf_adopt_tensor(const char *function, const mf_context *context, const mf_tensor *tensor,
                          const mf_pack_key *key, mf_weight **weight);

/* Adds a user. mf_weight_free takes one away. */
void mf_hold_weight(mf_weight *weight);

/* The packed weight with this key, with one more user, or NULL. */
mf_weight *mf_find_packed(const mf_pack_key *key);
