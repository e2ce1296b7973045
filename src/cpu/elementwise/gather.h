/* Looks up slices by index, as an embedding does, on the CPU. */
#pragma once

#include "core/pointwise.h"

enum { MF_INDICES = MF_SOURCE + 1 };

/* The index that an element of i32 or i64 stands for. */
static inline int64_t mf_read_index(const void *element, mf_dtype dtype, uint32_t flags) {
    int64_t index = dtype == MF_I32 ? *(const int32_t *)element : *(const int64_t *)element;
    return flags & MF_NEGATE && index != INT64_MIN ? -index : index;
}

/* Each element of the dense target comes from `stride` bytes times its index past the source's.
 * Returns false if an index is negative, or not below `limit`. */
bool mf_cpu_gather(const mf_context *context, mf_iteration *iteration, char *const data[],
                   int64_t stride, int64_t limit);
