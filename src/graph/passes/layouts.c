/* Has a product or an attention write its result in the order of the permutation that follows it. A
 * reshape after that, or an output, is then no copy. */
#include "graph/passes/passes.h"

mf_node *mf_choose_layouts(mf_graph *graph, mf_node *node) {
    const mf_node *writer = node->op == MF_OP_PERMUTE ? node->inputs[0] : NULL;
    if (!writer || writer->ordered || writer->readers > 1 ||
        !(mf_is_product(writer) || mf_ops[writer->op].any_order))
        return NULL;
    /* Kernels store whole vectors only along the last axis. */
    const int64_t *axes = node->attributes.list;
    if (!node->rank || axes[node->rank - 1] != node->rank - 1) return NULL;
    mf_node draft = mf_is_product(writer) ? mf_draft_fused(writer) : *writer;
    draft.ordered = true;
    for (int axis = 0; axis < node->rank; axis++) draft.order[axis] = (uint8_t)axes[axis];
    mf_node *ordered = mf_add_node(graph, &draft);
    if (ordered) ordered->label = writer->label;
    return mf_add_like(graph, node, ordered);
}
