/* Makes, copies and frees whole graphs. */
#include "core/context.h"
#include "core/memory.h"
#include "cpu/threads/store.h"
#include "graph/frame.h"
#include "graph/rewrite.h"
#include "graph/sizes.h"

#include <string.h>

static mf_status create(const char *function, const mf_context *context, mf_graph **graph) {
    mf_graph empty = {.memory.allocator = context->allocator, .function = function};
    MF_TRY(mf_join_store(function, context, &empty.store));
    mf_graph *made = mf_graph_allocate(&empty, 1, sizeof empty);
    if (made) *graph = memcpy(made, &empty, sizeof empty);
    if (!made) mf_leave_store(empty.store);
    return empty.status;
}

mf_status mf_graph_create(const mf_context *context, mf_graph **graph) {
    MF_TRY(mf_check_context("graph_create", &context));
    if (!graph) return MF_FAIL(MF_ERROR_VALUE, "graph_create", "graph is NULL");
    return create("graph_create", context, graph);
}

void mf_graph_free(mf_graph *graph) {
    if (!graph) return;
    mf_drop_frames(graph);
    /* No call may follow to show that its buffers are no longer needed. */
    if (graph->ran_large) mf_trim_store(graph->store);
    mf_leave_store(graph->store);
    mf_free_nodes(graph);
    mf_free_sizes(&graph->sizes);
    mf_release(graph->inputs.items);
    mf_release(graph->outputs.items);
    mf_release(graph);
}

mf_status mf_copy_graph(const char *function, const mf_context *context, const mf_graph *graph,
                        mf_graph **copy) {
    mf_graph *made = NULL;
    mf_status status = create(function, context, &made);
    if (!made) return status;
    made->labels = graph->labels;
    mf_copy_sizes(made, &graph->sizes);
    for (int i = 0; i < graph->inputs.count; i++)
        mf_append_value(made, &made->inputs, graph->inputs.items[i]);
    for (int i = 0; i < graph->outputs.count; i++)
        mf_append_value(made, &made->outputs, graph->outputs.items[i]);
    for (int i = 0; i < graph->count; i++) {
        mf_node *node = mf_append_node(made, mf_walk_to(graph, i, sizeof(mf_node)));
        if (!node) break;
        for (int j = 0; j < node->input_count; j++)
            if (node->inputs[j]) node->inputs[j] = made->nodes[node->inputs[j]->index];
    }
    status = made->status;
    if (status == MF_OK)
        *copy = made;
    else
        mf_graph_free(made);
    return status;
}
