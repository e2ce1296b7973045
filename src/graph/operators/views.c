/* The operators whose results may be their input's elements, with other strides. */
#include "graph/operators/operators.h"

#include <inttypes.h>

bool mf_infer_reshape(mf_graph *graph, mf_node *node) {
    const mf_node *x = node->inputs[0];
    mf_size *sizes = node->attributes.list;
    mf_size count = mf_size_product(graph, x->rank, x->sizes);
    mf_size *open = NULL;
    node->rank = node->attributes.count;
    for (int axis = 0; axis < node->rank; axis++) {
        if (sizes[axis] != MF_ANY_SIZE) continue;
        if (open) return mf_refuse(graph, node, MF_ERROR_SHAPE, "only one size may be left open");
        open = &sizes[axis];
        *open = 1;
    }
    if (open) {
        mf_size others = mf_size_product(graph, node->rank, sizes);
        if (!others)
            return mf_refuse(graph, node, MF_ERROR_SHAPE,
                             "beside a size of 0, the open one could be anything");
        *open = mf_combine(graph, MF_SIZE_DIV, count, others);
    }
    for (int axis = 0; axis < node->rank; axis++) node->sizes[axis] = sizes[axis];
    return mf_require(graph, node, "numbers of elements", count, MF_EQUALS,
                      mf_size_product(graph, node->rank, sizes));
}

/* From the last axis, each of the result's takes its stride from a run of the input's that follow
 * each other in memory, and must end where that run does. */
bool mf_view_reshape(const mf_work *work, mf_view *view) {
    const mf_tensor *input = work->inputs[0];
    int from = input->rank;
    int64_t left = 1; /* the elements of the run that no axis has taken yet */
    int64_t stride = 0;
    for (int axis = work->result->rank - 1; axis >= 0; axis--) {
        int64_t size = work->result->sizes[axis];
        while (left % size) {
            if (input->sizes[--from] == 1) continue;
            if (left == 1) stride = input->strides[from];
            if (input->strides[from] != stride * left) return false;
            left *= input->sizes[from];
        }
        view->strides[axis] = stride;
        stride *= size;
        left /= size;
    }
    return true;
}

/* The same elements in the same order, in the result's type. */
mf_status mf_compute_copy(const mf_work *work) {
    const mf_tensor *x = work->inputs[0];
    mf_tensor target = mf_wrap(work->result->data, work->result->dtype, x->rank, x->sizes);
    return mf_copy(work->context, &target, x);
}

bool mf_infer_permute(mf_graph *graph, mf_node *node) {
    const mf_node *x = node->inputs[0];
    int64_t *axes = node->attributes.list;
    unsigned seen = 0;
    for (int axis = 0; node->attributes.count == x->rank && axis < x->rank; axis++) {
        if (axes[axis] < -x->rank || axes[axis] >= x->rank) break;
        if (axes[axis] < 0) axes[axis] += x->rank;
        seen |= 1U << axes[axis];
        node->sizes[axis] = x->sizes[axes[axis]];
    }
    if (node->attributes.count != x->rank || seen + 1 != 1U << x->rank)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "%s does not name each axis once",
                         mf_format_list(node->attributes.count, axes).text);
    return !mf_is_packed(x) || x->rank == 2 || axes[0] == 0 ||
           mf_refuse(graph, node, MF_ERROR_VALUE,
                     "the groups of a packed stack must stay its first axis");
}

bool mf_view_permute(const mf_work *work, mf_view *view) {
    for (int axis = 0; axis < work->result->rank; axis++)
        view->strides[axis] = mf_stride(work->inputs[0], (int)work->node->attributes.list[axis]);
    return true;
}

bool mf_infer_slice(mf_graph *graph, mf_node *node) {
    mf_node_attributes *slice = &node->attributes;
    if (!mf_find_axis(graph, node, node->rank)) return false;
    mf_size *size = &node->sizes[slice->axis];
    if (slice->step < 0 || slice->step > MF_MAX_ELEMENTS)
        return mf_refuse(graph, node, MF_ERROR_VALUE,
                         "the step is %" PRId64 ", but must be from 1 to 2^56", slice->step);
    if (slice->start == MF_ANY_SIZE)
        return mf_refuse(graph, node, MF_ERROR_VALUE, "start must be a size, not MF_ANY_SIZE");
    if (slice->stop == MF_ANY_SIZE) slice->stop = *size;
    if (!slice->step) slice->step = 1;
    if (!mf_require(graph, node, "start and stop", slice->start, MF_AT_MOST, slice->stop) ||
        !mf_require(graph, node, "stop and size", slice->stop, MF_AT_MOST, *size))
        return false;
    mf_size span = mf_combine(graph, MF_SIZE_SUB, slice->stop, slice->start);
    *size = mf_combine(graph, MF_SIZE_DIV, mf_combine(graph, MF_SIZE_ADD, span, slice->step - 1),
                       slice->step);
    return true;
}

bool mf_view_slice(const mf_work *work, mf_view *view) {
    const mf_node_attributes *slice = &work->node->attributes;
    mf_view_expand(work, view);
    view->offset = mf_size_value(work->values, slice->start) * view->strides[slice->axis];
    if (work->result->sizes[slice->axis] > 1) view->strides[slice->axis] *= slice->step;
    return true;
}

bool mf_infer_expand(mf_graph *graph, mf_node *node) {
    const mf_node *x = node->inputs[0];
    mf_size *sizes = node->attributes.list;
    node->rank = node->attributes.count;
    int added = node->rank - x->rank;
    if (added < 0)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "%d sizes are too few", node->rank);
    for (int axis = 0; axis < node->rank; axis++) {
        if (sizes[axis] == MF_ANY_SIZE && axis < added)
            return mf_refuse(graph, node, MF_ERROR_SHAPE, "the new axis %d needs a size", axis);
        if (sizes[axis] == MF_ANY_SIZE) sizes[axis] = x->sizes[axis - added];
        node->sizes[axis] = sizes[axis];
        if (axis >= added &&
            !mf_require(graph, node, "sizes", x->sizes[axis - added], MF_STRETCHES_TO, sizes[axis]))
            return false;
    }
    return true;
}

bool mf_view_expand(const mf_work *work, mf_view *view) {
    const mf_tensor *x = work->inputs[0];
    int added = work->result->rank - x->rank;
    for (int axis = 0; axis < x->rank; axis++) view->strides[added + axis] = mf_stride(x, axis);
    return true;
}
