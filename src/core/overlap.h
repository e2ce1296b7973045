/* Whether memory is shared, within one tensor or between two. */
#pragma once

#include "core/tensor.h"

/* The distances between two addresses at which their spans meet. It is conservative: two tensors
 * that interleave without touching count as overlapping. */
typedef struct mf_nearness {
    uintptr_t least, count;
} mf_nearness;

/* The first span is not empty. */
MF_INLINE mf_nearness mf_find_nearness(mf_span first, mf_span second) {
    int64_t least = second.low - first.high + 1;
    return (mf_nearness){(uintptr_t)least,
                         second.high ? (uintptr_t)(second.high - first.low - least) : 0};
}

MF_INLINE bool mf_are_near(const void *first, const void *second, mf_nearness nearness) {
    return (uintptr_t)first - (uintptr_t)second - nearness.least < nearness.count;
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
