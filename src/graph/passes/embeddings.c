/* Marks the constants that a gather reads as embeddings, and with them those on the same memory. It
 * comes before the passes, which may fold a gather away. */
#include "core/memory.h"
#include "graph/passes/passes.h"

#include <stdlib.h>

static int compare(const void *one, const void *other) {
    uintptr_t left = *(const uintptr_t *)one;
    uintptr_t right = *(const uintptr_t *)other;
    return (left > right) - (left < right);
}

void mf_mark_embeddings(mf_graph *graph) {
    uintptr_t *tables = mf_graph_allocate(graph, graph->count, sizeof *tables);
    if (!tables) return;
    size_t count = 0;
    for (int i = graph->count - 1; i >= 0; i--) {
        const mf_node *node = graph->nodes[i];
        if (node->op == MF_OP_GATHER || (node->embedding && mf_keeps_values(node->op)))
            node->inputs[0]->embedding = true;
        if (node->embedding && node->op == MF_OP_CONSTANT)
            tables[count++] = (uintptr_t)node->constant.tensor.data;
    }
    qsort(tables, count, sizeof *tables, compare);
    for (int i = 0; i < graph->count; i++) {
        mf_node *node = graph->nodes[i];
        if (node->op != MF_OP_CONSTANT) continue;
        uintptr_t data = (uintptr_t)node->constant.tensor.data;
        node->embedding = bsearch(&data, tables, count, sizeof *tables, compare) != NULL;
    }
    mf_release(tables);
}
