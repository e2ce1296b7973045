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
} mf_scaled_factor;

/* The scales are of rank 2 or, with `stacked`, 3. Without that, one element may have any rank. */
mf_status mf_find_blocking(const char *function, const mf_scaled_factor *factor,
                           const mf_tensor *scales, bool stacked, mf_blocking *blocking);

/* Refuses E8M0 scales that are negated, since they have no sign. */
mf_status mf_check_e8m0(const char *function, const char *name, const mf_tensor *scales);

/* The inputs that are to be summed before they are scaled. */
static inline int mf_length_of_blocks(mf_blocking blocking) {
    return 1 << mf_min(blocking.input_shift, MF_LONG_BLOCK_SHIFT);
}
