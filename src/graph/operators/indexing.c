/* The operators that count, pick and place elements. */
#include "cpu/elementwise/elementwise.h"
#include "graph/operators/operators.h"

bool mf_infer_range(mf_graph *graph, mf_node *node) {
    const mf_node_attributes *range = &node->attributes;
    node->dtype = MF_I64;
    node->rank = node->op == MF_OP_RANGE;
    if (range->start == MF_ANY_SIZE || range->stop == MF_ANY_SIZE)
        return mf_refuse(graph, node, MF_ERROR_VALUE,
                         "start and stop must be sizes, not MF_ANY_SIZE");
    if (node->op == MF_OP_SIZE) return true;
    node->sizes[0] = mf_combine(graph, MF_SIZE_SUB, range->stop, range->start);
    return mf_require(graph, node, "start and stop", range->start, MF_AT_MOST, range->stop);
}

mf_status mf_compute_range(const mf_work *work) {
    const mf_node *node = work->node;
    int64_t *numbers = work->result->data;
    int64_t first =
        mf_size_value(work->values, node->rank ? node->attributes.start : node->attributes.stop);
    for (int64_t i = 0; i < (node->rank ? work->result->sizes[0] : 1); i++) numbers[i] = first + i;
    return MF_OK;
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
    if (mf_is_packed(x) && x->rank > 2)
        return mf_refuse(
            graph, node, MF_ERROR_VALUE,
            "nothing can be gathered from a packed stack: use grouped_mm, or unpack it");
    if (mf_is_packed(x) && (node->attributes.axis || mf_is_transposed(x)))
        return mf_refuse(graph, node, MF_ERROR_VALUE,
                         "of a packed weight, only the rows can be gathered: use axis 0 of "
                         "(out_features, in_features)");
    if (mf_is_quantized_constant(x)) node->dtype = MF_F32;
    node->rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis != node->attributes.axis) node->sizes[node->rank++] = x->sizes[axis];
        for (int i = 0; axis == node->attributes.axis && i < indices->rank; i++)
            node->sizes[node->rank++] = indices->sizes[i];
    }
    return true;
}

mf_status mf_compute_gather(const mf_work *work) {
    if (work->inputs[0]->flags & MF_PACKED)
        return mf_unpack(work->context, work->result, work->inputs[0], work->inputs[1]);
    return mf_cpu_gather(work->function, work->context, work->result, work->inputs[0],
                         work->inputs[1], work->node->attributes.axis);
}

bool mf_infer_concat(mf_graph *graph, mf_node *node) {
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

mf_status mf_compute_concat(const mf_work *work) {
    int axis = work->node->attributes.axis;
    int64_t start = 0;
    for (int i = 0; i < work->node->input_count; start += work->inputs[i++]->sizes[axis]) {
        mf_tensor part =
            mf_slice(work->result, axis, start, start + work->inputs[i]->sizes[axis], 1);
        MF_TRY(mf_copy(work->context, &part, work->inputs[i]));
    }
    return MF_OK;
}
