/* Joins the pointwise nodes that no product took into chains, which pass over memory once. */
#include "graph/passes/passes.h"

/* A chain that does the same as `node`. Its first input must have the type of the whole. */
static bool draft_chain(mf_graph *graph, const mf_node *node, mf_node *draft) {
    *draft = *node;
    if (node->op == MF_OP_CHAIN) return true;
    if (!mf_may_be_step(node->op)) return false;
    for (int side = 0; side < node->input_count; side++) {
        mf_node *first = node->inputs[side];
        if (mf_is_number(first) || !first->rank || mf_why_no_step(first, 0, node)) continue;
        *draft = (mf_node){.op = MF_OP_CHAIN, .input_count = 1, .inputs = {first}};
        return mf_append_steps(graph, draft, node, side);
    }
    return false;
}

mf_node *mf_join_chains(mf_rewriter *rewriter, mf_node *node) {
    if (!mf_may_be_step(node->op)) return NULL;
    for (int side = 0; side < node->input_count; side++) {
        const mf_node *earlier = node->inputs[side];
        mf_node draft;
        if (earlier->readers > 1 || !draft_chain(rewriter->graph, earlier, &draft) ||
            mf_why_no_step(earlier, draft.step_count, node))
            continue;
        if (mf_append_steps(rewriter->graph, &draft, node, side))
            return mf_add_node(rewriter->graph, &draft);
    }
    return NULL;
}
