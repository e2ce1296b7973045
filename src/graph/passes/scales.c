/* Folds scales before and after a product into its alpha. No weight is changed, since others may
 * read it. A scale after a bias or a step applies to those too, and is left to become a step. */
#include "graph/passes/passes.h"
#include "graph/steps.h"

static mf_node *fold_before(mf_graph *graph, const mf_node *product) {
    double alpha = mf_alpha_of(product);
    mf_node *left = mf_without_scale(graph, product->inputs[MF_LEFT], &alpha);
    mf_node *right = mf_without_scale(graph, product->inputs[MF_RIGHT], &alpha);
    if (left == product->inputs[MF_LEFT] && right == product->inputs[MF_RIGHT]) return NULL;
    mf_node draft = mf_draft_fused(product);
    draft.inputs[MF_LEFT] = left;
    draft.inputs[MF_RIGHT] = right;
    draft.fusion.alpha = alpha;
    return mf_add_node(graph, &draft);
}

static mf_node *fold(mf_rewriter *rewriter, mf_node *node) {
    if (mf_is_product(node)) return fold_before(rewriter->graph, node);
    double factor = 1;
    const mf_node *product = mf_match_scale(node, &factor);
    if (!product || !mf_is_product(product) || product->readers > 1) return NULL;
    mf_node draft = mf_draft_fused(product);
    draft.fusion.alpha *= factor;
    if (draft.inputs[MF_FUSED_BIAS] || draft.fusion.step_count ||
        !mf_is_movable_factor(draft.fusion.alpha))
        return NULL;
    return mf_add_node(rewriter->graph, &draft);
}

void mf_fold_scales(mf_rewriter *rewriter) { mf_sweep(rewriter, fold); }
