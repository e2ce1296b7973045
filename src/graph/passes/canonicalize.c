/* Puts each composite's meaning in its place, so that no later pass knows of them. */
#include "graph/passes/passes.h"

static mf_node *restate(mf_rewriter *rewriter, mf_node *node) {
    (void)rewriter;
    if (!mf_is_composite(node->op)) return NULL;
    node->inputs[0]->label = node->label;
    return node->inputs[0];
}

void mf_canonicalize(mf_rewriter *rewriter) {
    for (int i = 0; i < rewriter->graph->count; i++) rewriter->graph->nodes[i]->inner = false;
    mf_sweep(rewriter, restate);
}
