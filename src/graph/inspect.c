/* The public functions that describe a graph's values. */
#include "graph/operator.h"

#include <inttypes.h>

mf_status mf_graph_get_info(const mf_graph *graph, mf_graph_info *info) {
    if (!graph || !info)
        return MF_FAIL(MF_ERROR_VALUE, "graph_get_info", "%s is NULL", graph ? "info" : "graph");
    *info = (mf_graph_info){.value_count = graph->count,
                            .input_count = graph->inputs.count,
                            .output_count = graph->outputs.count,
                            .inputs = graph->inputs.items,
                            .outputs = graph->outputs.items};
    return MF_OK;
}

mf_status mf_graph_get_value(const mf_graph *graph, mf_value value, mf_value_info *info) {
    static const char function[] = "graph_get_value";
    if (!graph || !info)
        return MF_FAIL(MF_ERROR_VALUE, function, "%s is NULL", graph ? "info" : "graph");
    if (value < 1 || value > graph->count)
        return MF_FAIL(MF_ERROR_VALUE, function, "%d is no value of this graph, which has %d",
                       value, graph->count);
    const mf_node *node = graph->nodes[value - 1];
    *info = (mf_value_info){.op = node->op,
                            .dtype = node->dtype,
                            .rank = node->rank,
                            .label = node->label,
                            .packed = mf_is_packed(node),
                            .name = node->op == MF_OP_INPUT ? node->name : NULL,
                            .weight = mf_is_packed(node) ? &node->constant.tensor : NULL};
    for (int axis = 0; axis < node->rank; axis++) info->sizes[axis] = node->sizes[axis];
    for (int i = mf_is_composite(node->op); i < node->input_count; i++)
        info->inputs[info->input_count++] =
            node->inputs[i] ? node->inputs[i]->index + 1 : MF_NO_VALUE;
    return MF_OK;
}

mf_status mf_graph_format_size(const mf_graph *graph, mf_size size, char *text, size_t capacity,
                               size_t *length) {
    static const char function[] = "graph_format_size";
    if (!graph || (capacity && !text))
        return MF_FAIL(MF_ERROR_VALUE, function, "%s is NULL", graph ? "text" : "graph");
    if (!mf_is_size(&graph->sizes, size))
        return MF_FAIL(MF_ERROR_VALUE, function, "%" PRId64 " is no size of this graph", size);
    mf_text written = mf_begin_text(text, capacity);
    mf_write_size(&written, &graph->sizes, size);
    if (length) *length = written.length;
    return MF_OK;
}
