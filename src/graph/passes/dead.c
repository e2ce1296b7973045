/* Drops dead nodes, and puts the rest in order. It follows every pass that changes anything. */
#include "core/memory.h"
#include "graph/rewrite.h"

/* A node's index while the new list is being made. */
enum { UNSEEN = -1 };

/* Depth first, with the links as the stack, since a graph may be deeper than a thread's. */
static mf_value list_from(mf_graph *graph, mf_node *root) {
    root->link = NULL;
    for (mf_node *node = root->index == UNSEEN ? root : NULL; node;) {
        mf_node *next = NULL;
        for (int i = 0; i < node->input_count && !next; i++) {
            mf_node *input = node->inputs[i] = mf_current(node->inputs[i]);
            if (input && input->index == UNSEEN) next = input;
        }
        if (next) {
            next->link = node;
            node = next;
            continue;
        }
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) node->inputs[i]->readers++;
        node->index = graph->count;
        graph->nodes[graph->count++] = node;
        node = node->link;
    }
    return root->index + 1;
}

void mf_drop_dead_nodes(mf_graph *graph) {
    mf_node **old = graph->nodes;
    int count = graph->count;
    mf_node **nodes = mf_graph_allocate(graph, count, sizeof(mf_node *));
    if (!nodes) return;
    for (int i = 0; i < count; i++) {
        mf_node *node = mf_walk_to(graph, i, MF_CACHE_LINE);
        node->index = UNSEEN;
        node->readers = 0;
    }
    graph->nodes = nodes;
    graph->capacity = count;
    graph->count = 0;
    for (int i = 0; i < graph->inputs.count; i++)
        graph->inputs.items[i] = list_from(graph, old[graph->inputs.items[i] - 1]);
    for (int i = 0; i < graph->outputs.count; i++) {
        mf_node *output = mf_current(old[graph->outputs.items[i] - 1]);
        graph->outputs.items[i] = list_from(graph, output);
        output->readers++;
    }
    for (int i = 0; i < count; i++)
        if (old[i]->index == UNSEEN) mf_free_node(graph, old[i]);
    mf_release(old);
}
