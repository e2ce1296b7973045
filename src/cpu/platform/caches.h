/* Where operands are taken to lie, from their size. */
#pragma once

#include "core/types.h"
#include "cpu/platform/machine.h"

/* The most for a b that is taken to be in L2 already, and so is neither prefetched nor streamed. */
MF_INLINE int64_t mf_small_b_bytes(void) { return mf_machine_get()->l2_bytes / 4; }

/* Whether a matrix is too large to be in L2. */
static inline bool mf_is_far(int64_t rows, int64_t columns, mf_dtype dtype) {
    return rows * columns > mf_machine_get()->l2_bytes >>
           __builtin_ctz((unsigned)mf_types[dtype].size);
}

/* Whether so much is taken to be past a core's share of L3, which a virtual machine cannot tell. */
MF_INLINE bool mf_is_in_memory(double bytes) {
    return bytes > 8 * (double)mf_machine_get()->l2_bytes;
}

/* The flag for a b that is read once, or 0. AVX2's kernels read in one way only. */
static inline uint32_t mf_fetch_of(int64_t rows, int64_t columns, mf_dtype dtype) {
    return mf_is_far(rows, columns, dtype) ? (uint32_t)mf_tuning_get()->fetch : 0;
}
