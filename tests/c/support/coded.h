/* Random weights in every format that has codes. */
#pragma once

#include "matfuse.h"

/* The arguments of mf_pack_blocks, if it has a format, or else of mf_pack_codes. They last until
 * the case ends. */
typedef struct coded_weight {
    int64_t n, k;
    mf_block_format format;
    mf_tensor codes, scales, zero_points;
    int bits;
    mf_pack_codes_options options;
    const float *values; /* what pack_codes is to make of them, row by row */
    /* For each output, a bound on the magnitudes that its weights are the difference of. */
    const double *reach;
} coded_weight;

/* Its k is `k` or, for blocks, the next multiple of their length. Sometimes every code is at one
 * end of its range. */
coded_weight random_blocks(int64_t n, int64_t k);
coded_weight random_codes(int64_t n, int64_t k);
coded_weight random_coded_weight(int64_t n, int64_t k);

mf_status pack_coded(const mf_context *context, mf_tensor *packed, const coded_weight *weight,
                     mf_quantization quantize_input);
