#include "graph/rewrite.h"

/* Takes a node that has no readers from the counts of its inputs, and so on upwards. */
static void retire(mf_node *node) {
    node->link = NULL;
    while (node) {
        mf_node *next = node->link;
        for (int i = 0; i < node->input_count; i++) {
            mf_node *input = mf_current(node->inputs[i]);
            if (!input || --input->readers) continue;
            input->link = next;
            next = input;
        }
        node->input_count = 0;
        /* At once, or a run of folded constants would all be held until the sweep ends. */
        if (node->op == MF_OP_CONSTANT) {
            mf_weight_free(node->constant.weight);
            node->constant.weight = NULL;
        }
        node = next;
    }
}

bool mf_replace(mf_graph *graph, mf_node *node, mf_node *replacement) {
    if (!replacement || replacement == node || replacement->dtype != node->dtype ||
        !mf_same_shape(replacement, node) || mf_is_number(replacement) != mf_is_number(node))
        return false;
    if (!replacement->readers && replacement->op != MF_OP_INPUT) replacement->label = node->label;
    replacement->readers += node->readers;
    node->readers = 0;
    node->replacement = replacement;
    retire(node);
    graph->rewriter->changed = true;
    return true;
}

void mf_sweep(mf_graph *graph, mf_rule *rule) {
    int count = graph->count;
    for (int index = 0; index < count && graph->status == MF_OK; index++) {
        mf_node *node = mf_walk_to(graph, index, MF_CACHE_LINE);
        if (!node->readers) continue;
        for (int i = 0; i < node->input_count; i++) node->inputs[i] = mf_current(node->inputs[i]);
        int first = graph->count;
        mf_replace(graph, node, rule(graph, node));
        for (int i = graph->count - 1; i >= first; i--)
            if (!graph->nodes[i]->readers) retire(graph->nodes[i]);
    }
}
