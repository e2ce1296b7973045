/* Whether memory is shared, within one tensor or between two. */
#pragma once

#include "core/tensor.h"

/* Conservative: two tensors that interleave without touching count as overlapping. */
MF_INLINE bool mf_spans_meet(const void *a, mf_span a_span, const void *b, mf_span b_span) {
    uintptr_t a_low = (uintptr_t)a + (uintptr_t)a_span.low;
    uintptr_t b_low = (uintptr_t)b + (uintptr_t)b_span.low;
    return a_low < (uintptr_t)b + (uintptr_t)b_span.high &&
           b_low < (uintptr_t)a + (uintptr_t)a_span.high && a_span.high && b_span.high;
}

mf_status mf_check_any_layout_distinct(const char *function, const char *name,
                                       const mf_tensor *tensor);

/* Refuses a tensor in which two indices name the same element. */
MF_INLINE mf_status mf_check_distinct(const char *function, const char *name,
                                      const mf_tensor *tensor) {
    int64_t reach = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->sizes[axis] <= 1) continue;
        if (tensor->strides[axis] <= reach)
            return mf_check_any_layout_distinct(function, name, tensor);
        reach += (tensor->sizes[axis] - 1) * tensor->strides[axis];
    }
    return MF_OK;
}
