/* Tells from their shape which elements of a factor its scales are for. */
#pragma once

#include "core/problem.h"
#include "core/tensor.h"

/* A factor that has scales. Its outputs are the rows of a, or the columns of b. */
typedef struct mf_scaled_factor {
    const char *name, *scales_name;
    int64_t outputs, inputs;
    bool is_weight;     /* so that neighbouring outputs may share a scale */
    bool is_transposed; /* its axes, and those of its scales, are (inputs, outputs) */
    bool is_stack;      /* of `count` weights, along a first axis that the scales have too */
    int64_t count;
} mf_scaled_factor;

/* The scales have the factor's rank, unless they are one element. */
mf_status mf_find_blocking(const char *function, const mf_scaled_factor *factor,
                           const mf_tensor *scales, mf_blocking *blocking);

/* Refuses E8M0 scales that are negated, since they have no sign. */
mf_status mf_check_e8m0(const char *function, const char *name, const mf_tensor *scales);

/* The inputs that are to be summed before they are scaled. */
static inline int mf_length_of_blocks(mf_blocking blocking) {
    return 1 << mf_min(blocking.input_shift, MF_LONG_BLOCK_SHIFT);
}
