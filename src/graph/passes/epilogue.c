/* Makes the pointwise nodes after a product its steps, in their order: activations, gates,
 * residuals and scales. */
#include "graph/passes/passes.h"

mf_node *mf_fuse_epilogues(mf_graph *graph, mf_node *node) {
    for (int side = 0; mf_may_be_step(node->op) && side < node->input_count; side++) {
        mf_node *viewed = node->inputs[side];
        const mf_node *product = mf_behind_views(viewed);
        const mf_node *other = node->inputs[!side];
        if (!mf_is_any_product(product) || product->readers > 1) continue;
        /* A node that treats all elements alike can go before the views, to meet the product. */
        if (product != viewed && other && (other->rank || !mf_is_single(other))) continue;
        mf_node draft = mf_draft_fused(product);
        if (mf_why_no_step(viewed, draft.step_count, node) ||
            !mf_append_steps(graph, &draft, node, side))
            continue;
        mf_node *fused = mf_add_same_views(graph, viewed, product, mf_add_node(graph, &draft));
        if (fused) return fused;
    }
    return NULL;
}
