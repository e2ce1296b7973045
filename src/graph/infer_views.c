/* The shapes of the operators that only pick and place elements. */
#include "graph/infer.h"

#include <inttypes.h>

bool mf_infer_reshape(mf_graph *graph, mf_node *node) {
    const mf_node *x = node->inputs[0];
    mf_size *sizes = node->attributes.list;
    mf_size count = mf_size_product(graph, x->rank, x->sizes);
    mf_size *open = NULL;
    node->dtype = x->dtype;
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

bool mf_infer_permute(mf_graph *graph, mf_node *node) {
    const mf_node *x = node->inputs[0];
    int64_t *axes = node->attributes.list;
    unsigned seen = 0;
    mf_take_shape(node, x);
    for (int axis = 0; node->attributes.count == x->rank && axis < x->rank; axis++) {
        if (axes[axis] < -x->rank || axes[axis] >= x->rank) break;
        if (axes[axis] < 0) axes[axis] += x->rank;
        seen |= 1U << axes[axis];
        node->sizes[axis] = x->sizes[axes[axis]];
    }
    return (node->attributes.count == x->rank && seen + 1 == 1U << x->rank) ||
           mf_refuse(graph, node, MF_ERROR_SHAPE, "%s does not name each axis once",
                     mf_format_list(node->attributes.count, axes).text);
}

bool mf_infer_slice(mf_graph *graph, mf_node *node) {
    mf_node_attributes *slice = &node->attributes;
    mf_take_shape(node, node->inputs[0]);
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

bool mf_infer_expand(mf_graph *graph, mf_node *node) {
    const mf_node *x = node->inputs[0];
    mf_size *sizes = node->attributes.list;
    node->dtype = x->dtype;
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

bool mf_infer_gather(mf_graph *graph, mf_node *node) {
    const mf_node *x = node->inputs[0];
    const mf_node *indices = node->inputs[1];
    if (!mf_find_axis(graph, node, x->rank)) return false;
    if (indices->dtype != MF_I32 && indices->dtype != MF_I64)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "the indices must be i32 or i64");
    if (x->rank - 1 + indices->rank > MF_MAX_RANK)
        return mf_refuse(graph, node, MF_ERROR_LIMIT, "the result would have more than %d axes",
                         MF_MAX_RANK);
    node->dtype = x->dtype;
    node->rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis != node->attributes.axis) node->sizes[node->rank++] = x->sizes[axis];
        for (int i = 0; axis == node->attributes.axis && i < indices->rank; i++)
            node->sizes[node->rank++] = indices->sizes[i];
    }
    return true;
}

bool mf_infer_concat(mf_graph *graph, mf_node *node) {
    mf_take_shape(node, node->inputs[0]);
    if (!mf_find_axis(graph, node, node->rank)) return false;
    for (int i = 1; i < node->input_count; i++) {
        const mf_node *part = node->inputs[i];
        if (part->dtype != node->dtype)
            return mf_refuse(graph, node, MF_ERROR_TYPE, "they must have one type: cast them");
        if (part->rank != node->rank)
            return mf_refuse(graph, node, MF_ERROR_SHAPE, "they must have one rank");
        for (int axis = 0; axis < node->rank; axis++) {
            mf_size *size = &node->sizes[axis];
            if (axis == node->attributes.axis)
                *size = mf_combine(graph, MF_SIZE_ADD, *size, part->sizes[axis]);
            else if (!mf_require(graph, node, "sizes", *size, MF_EQUALS, part->sizes[axis]))
                return false;
            else if (*size < 0 && part->sizes[axis] >= 0)
                *size = part->sizes[axis];
        }
    }
    return true;
}
