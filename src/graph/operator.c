#include "graph/operator.h"

static MF_COLD mf_status refuse_size(const char *function, const mf_graph *graph,
                                     const mf_node *node, mf_size size, int64_t value) {
    mf_text name = MF_LOCAL_TEXT(200);
    mf_write_size(&name, &graph->sizes, size);
    return MF_FAIL(MF_ERROR_SHAPE, function, "%%%d = %s: the size %s %s", node->label,
                   mf_ops[node->op].name, name.bytes,
                   value == MF_NO_SIZE
                       ? "has no value: no input gives it, or it overflows or divides by 0"
                       : "is negative");
}

mf_status mf_describe_result(const char *function, const mf_graph *graph, const mf_node *node,
                             const int64_t *values, mf_tensor *result) {
    int64_t sizes[MF_MAX_RANK];
    for (int axis = 0; axis < node->rank; axis++) {
        sizes[axis] = mf_size_value(values, node->sizes[axis]);
        if (sizes[axis] < 0)
            return refuse_size(function, graph, node, node->sizes[axis], sizes[axis]);
    }
    for (int i = 0; i < 2; i++) {
        mf_size end = i ? node->attributes.stop : node->attributes.start;
        if (mf_size_value(values, end) < 0)
            return refuse_size(function, graph, node, end, mf_size_value(values, end));
    }
    MF_TRY(
        mf_describe_dense(function, mf_ops[node->op].name, result, node->dtype, node->rank, sizes));
    if (node->ordered) mf_order_strides(result, node->order);
    return MF_OK;
}

bool mf_find_view(const mf_node *node, const int64_t *values, const mf_tensor *input,
                  mf_tensor *result, int64_t *offset) {
    mf_work work = {.node = node, .values = values, .inputs = &input, .result = result};
    mf_view view = {0};
    *offset = 0;
    if (!mf_dense_bytes(result)) return true;
    if (!mf_ops[node->op].view(&work, &view)) return false;
    *offset = view.offset * mf_types[input->dtype].size;
    for (int axis = 0; axis < result->rank; axis++) result->strides[axis] = view.strides[axis];
    result->flags = mf_value_flags(input);
    return true;
}
