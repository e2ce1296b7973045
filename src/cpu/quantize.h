/* Rounds blocks of a weight to small integers, in the layouts that kernels/stream.h reads. */
#pragma once

#include <stdint.h>

/* `steps` rows of `width` weights. */
typedef struct mf_weight_block {
    const float *values;
    int64_t steps, width;
} mf_weight_block;

/* Raises each column's entry of `largest` to the magnitudes in the block, or to NaN. */
void mf_find_largest(mf_weight_block block, float *largest);

/* Writes a row of scales, largest / 127, and then a row of bytes for each step. */
void mf_quantize_int8(mf_weight_block block, const float *largest, char *to);

/* Writes a row of scales for this block alone, and then a row of words for each 8 steps. */
void mf_quantize_int4(mf_weight_block block, char *to);
