/* The operators that work along axes: softmax, the norms and the reductions. */
#include "cpu/elementwise/elementwise.h"
#include "graph/operators/operators.h"
#include "ops/private.h"

bool mf_infer_softmax(mf_graph *graph, mf_node *node) {
    if (!mf_is_plain_float(node->dtype))
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "the input must be f64, f32, bf16 or f16: cast it");
    return mf_find_axis(graph, node, (int)mf_max(node->rank, node->op == MF_OP_SOFTMAX));
}

mf_status mf_compute_softmax(const mf_work *work) {
    return mf_softmax(work->context, work->result, work->inputs[0], work->node->attributes.axis);
}

bool mf_infer_norm(mf_graph *graph, mf_node *node) {
    if (!mf_infer_softmax(graph, node) || !mf_check_not_nan(graph, node)) return false;
    int first = node->attributes.axis;
    for (int i = 1; i < node->input_count; i++) {
        const mf_node *row = node->inputs[i];
        if (!row) continue;
        if (row->dtype != node->dtype && row->dtype != mf_types[node->dtype].accumulator)
            return mf_refuse(graph, node, MF_ERROR_TYPE,
                             "the weight and the bias must have the input's type: cast them");
        if (row->rank != node->rank - first)
            return mf_refuse(graph, node, MF_ERROR_SHAPE,
                             "the weight and the bias must have a row's %d axes",
                             node->rank - first);
        for (int axis = 0; axis < row->rank; axis++)
            if (!mf_require(graph, node, "sizes of a row", node->sizes[first + axis], MF_EQUALS,
                            row->sizes[axis]))
                return false;
    }
    if (node->attributes.dtype) node->dtype = node->attributes.dtype;
    return true;
}

mf_status mf_compute_norm(const mf_work *work) {
    const mf_node *node = work->node;
    mf_norm_options options = {.axis_count = node->rank - node->attributes.axis,
                               .weight = work->inputs[1],
                               .bias = work->inputs[2],
                               .eps = node->attributes.numbers[0]};
    return mf_norm_with(node->op == MF_OP_LAYER_NORM ? MF_ROW_LAYER_NORM : MF_ROW_RMS_NORM,
                        node->attributes.spelled, work->context, work->result, work->inputs[0],
                        &options);
}

bool mf_infer_reduction(mf_graph *graph, mf_node *node) {
    if (!mf_find_axis(graph, node, node->rank) || !mf_settle_type(graph, node)) return false;
    mf_size length = node->sizes[node->attributes.axis];
    if (node->op != MF_OP_CUMSUM) node->sizes[node->attributes.axis] = 1;
    return !mf_ops[node->op].picks ||
           mf_require(graph, node, "least length and the length", 1, MF_AT_MOST, length);
}

mf_status mf_compute_reduction(const mf_work *work) {
    mf_cpu_reduce(work->context, mf_ops[work->node->op].reduction, work->result, work->inputs[0],
                  work->node->attributes.axis);
    return MF_OK;
}
