#include "core/pointwise.h"

void mf_bind_layout(mf_iteration *iteration, int operand, const mf_tensor *tensor, mf_span span) {
    mf_layout *layout = &iteration->operands[operand];
    int missing = iteration->rank - tensor->rank;
    layout->dtype = tensor->dtype;
    layout->flags = mf_value_flags(tensor);
    layout->span = span;
    for (int axis = 0; axis < iteration->rank; axis++)
        layout->strides[axis] = axis < missing || !span.high ? 0
                                                             : mf_stride(tensor, axis - missing) *
                                                                   mf_types[tensor->dtype].size;
}

void mf_swap_axes(mf_iteration *iteration, int one, int other) {
    mf_swap(&iteration->sizes[one], &iteration->sizes[other]);
    for (int i = 0; i < iteration->operand_count; i++)
        mf_swap(&iteration->operands[i].strides[one], &iteration->operands[i].strides[other]);
}

/* Positive if `one` lies outside `other`, negative if inside, and 0 if no operand says. */
static int compare_axes(const mf_iteration *iteration, int first, int one, int other) {
    for (int i = first; i < iteration->operand_count; i++) {
        int64_t one_stride = mf_abs(iteration->operands[i].strides[one]);
        int64_t other_stride = mf_abs(iteration->operands[i].strides[other]);
        if (one_stride && other_stride && one_stride != other_stride)
            return one_stride > other_stride ? 1 : -1;
    }
    return 0;
}

/* An insertion sort that steps over the axes that it cannot compare, and leaves them in place. */
void mf_order_axes(const mf_iteration *iteration, int first, int order[MF_MAX_RANK]) {
    int rank = iteration->rank;
    for (int axis = 0; axis < rank; axis++) order[axis] = axis;
    for (int start = rank - 2; start >= 0; start--) {
        for (int moving = start, inner = start + 1; inner < rank; inner++) {
            int comparison = compare_axes(iteration, first, order[moving], order[inner]);
            if (comparison > 0) break;
            if (comparison == 0) continue;
            int kept = order[moving];
            order[moving] = order[inner];
            order[inner] = kept;
            moving = inner;
        }
    }
}

static bool can_merge(const mf_iteration *iteration, int outer, int inner) {
    for (int i = 0; i < iteration->operand_count; i++) {
        const int64_t *strides = iteration->operands[i].strides;
        if (strides[outer] != strides[inner] * iteration->sizes[inner]) return false;
    }
    return true;
}

/* Keeps the listed axes, in that order. -1 stands for a new one of size 1. */
static void select_values(int64_t values[MF_MAX_RANK], const int axes[], int count,
                          int64_t filler) {
    int64_t selected[MF_MAX_RANK];
    for (int i = 0; i < count; i++) selected[i] = axes[i] < 0 ? filler : values[axes[i]];
    for (int i = 0; i < count; i++) values[i] = selected[i];
}

void mf_simplify(mf_iteration *iteration, int least_rank) {
    int order[MF_MAX_RANK];
    mf_order_axes(iteration, MF_TARGET, order);
    int kept[MF_MAX_RANK];
    int *first = kept + MF_MAX_RANK; /* filled from the innermost */
    int count = 0;
    for (int i = iteration->rank - 1; i >= 0; i--) {
        int axis = order[i];
        if (iteration->sizes[axis] == 1) continue;
        if (count && can_merge(iteration, axis, *first)) {
            iteration->sizes[*first] *= iteration->sizes[axis];
        } else {
            *--first = axis;
            count++;
        }
    }
    for (; count < least_rank; count++) *--first = -1;
    iteration->rank = count;
    select_values(iteration->sizes, first, count, 1);
    for (int i = 0; i < iteration->operand_count; i++)
        select_values(iteration->operands[i].strides, first, count, 0);
}

bool mf_same_elements(const mf_iteration *iteration, int first, int second) {
    const mf_layout *one = &iteration->operands[first];
    const mf_layout *other = &iteration->operands[second];
    for (int axis = 0; axis < iteration->rank; axis++)
        if (one->strides[axis] != other->strides[axis]) return false;
    return one->dtype == other->dtype;
}
