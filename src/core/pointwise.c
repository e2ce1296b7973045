#include "core/pointwise.h"

void mf_bind_layout(mf_iteration *iteration, int operand, const mf_tensor *tensor) {
    mf_layout *layout = &iteration->operands[operand];
    int missing = layout->span.high ? iteration->rank - tensor->rank : iteration->rank;
    layout->dtype = tensor->dtype;
    layout->flags = mf_value_flags(tensor);
    for (int axis = 0; axis < iteration->rank; axis++)
        layout->strides[axis] =
            axis < missing ? 0 : mf_stride(tensor, axis - missing) * mf_types[tensor->dtype].size;
}

char *mf_bind_tensor(mf_iteration *iteration, int operand, const mf_tensor *tensor) {
    (void)mf_measure(tensor, &iteration->operands[operand].span);
    mf_bind_layout(iteration, operand, tensor);
    return tensor->data;
}

void mf_bind_tensors(mf_iteration *iteration, char *data[], int count,
                     const mf_tensor *const tensors[]) {
    iteration->rank = tensors[0]->rank;
    iteration->operand_count = count;
    for (int axis = 0; axis < iteration->rank; axis++)
        iteration->sizes[axis] = tensors[0]->sizes[axis];
    for (int i = 0; i < count; i++) data[i] = mf_bind_tensor(iteration, i, tensors[i]);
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
void mf_order_axes(const mf_iteration *iteration, int first, uint8_t order[MF_MAX_RANK]) {
    int rank = iteration->rank;
    for (int axis = 0; axis < rank; axis++) order[axis] = (uint8_t)axis;
    for (int start = rank - 2; start >= 0; start--) {
        if (iteration->sizes[order[start]] == 1) continue;
        for (int moving = start, inner = start + 1; inner < rank; inner++) {
            int comparison = compare_axes(iteration, first, order[moving], order[inner]);
            if (comparison > 0) break;
            if (comparison == 0) continue;
            uint8_t kept = order[moving];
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
    uint8_t order[MF_MAX_RANK];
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
