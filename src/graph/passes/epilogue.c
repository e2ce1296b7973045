/* Makes the pointwise nodes after a product its steps, in their order: activations, gates,
 * residuals and scales. */
#include "graph/infer.h"
#include "graph/passes/passes.h"

/* A node that treats all elements alike can go before the views, to meet the product. */
static mf_node *fuse_side(mf_graph *graph, mf_node *node, int side) {
    mf_node *viewed = node->inputs[side];
    mf_node *product = mf_behind_views(viewed);
    if (!mf_is_product(product) || product->readers > 1) return NULL;
    mf_node moved = *node;
    if (product != viewed) {
        const mf_node *other = node->input_count > 1 ? node->inputs[!side] : NULL;
        if (other && (other->rank || !mf_is_single(other))) return NULL;
        mf_take_shape(&moved, product);
        moved.dtype = node->dtype;
        moved.inputs[side] = product;
    }
    mf_node draft = mf_draft_fused(product);
    if (mf_why_no_step(product, draft.step_count, &moved) ||
        !mf_append_steps(graph, &draft, &moved, side))
        return NULL;
    return mf_add_same_views(graph, viewed, mf_add_node(graph, &draft));
}

mf_node *mf_fuse_epilogues(mf_rewriter *rewriter, mf_node *node) {
    if (!mf_may_be_step(node->op)) return NULL;
    mf_node *fused = fuse_side(rewriter->graph, node, 0);
    return fused || node->input_count == 1 ? fused : fuse_side(rewriter->graph, node, 1);
}
