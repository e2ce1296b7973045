/* Puts each composite's meaning in its place, so that no later pass knows of them. */
#include "graph/passes/passes.h"

mf_node *mf_canonicalize(mf_rewriter *rewriter, mf_node *node) {
    (void)rewriter;
    node->inner = false;
    if (!mf_is_composite(node->op)) return NULL;
    node->inputs[0]->label = node->label;
    return node->inputs[0];
}
