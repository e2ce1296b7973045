/* Our one kernel: out = stage_n(... stage_1(input)), element by element. It serves the pointwise
 * operators, copies and casts, and the epilogues that cuBLASLt lacks. */
#pragma once

#include "core/pointwise.h"

#include <cuda_runtime_api.h>

/* The source is the sum, in order, of `count` tensors that lie `stride` bytes apart. Several must
 * be of an accumulator's type. They are added in that, so that sums of integers stay exact. */
typedef struct mf_cuda_terms {
    int64_t count, stride;
} mf_cuda_terms;

/* Puts a problem that is not empty on a stream of the current device, and may simplify it. It never
 * allocates or waits, and reads no span.
 *
 * The target overlaps no input, unless element for element. With stages, every input is converted
 * to `math`, and the result from that to the target's type. Without, the source is converted
 * straight to it. The operand of MF_STAGE_AMAX holds a magnitude, which the kernel raises. */
cudaError_t mf_cuda_map(cudaStream_t stream, mf_pointwise *problem, char *const data[],
                        mf_cuda_terms terms);
