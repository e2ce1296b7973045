/* Folds scales before and after a product into its alpha. No weight is changed, since others may
 * read it. A scale after a bias or a step applies to those too, and is left to become a step. */
#include "graph/passes/passes.h"
#include "graph/steps.h"

static mf_node *fold_before(mf_graph *graph, const mf_node *product) {
    mf_node draft = mf_draft_fused(product);
    for (int i = MF_LEFT; i <= MF_RIGHT; i++)
        draft.inputs[i] = mf_without_scale(graph, draft.inputs[i], &draft.fusion.alpha);
    bool same = draft.inputs[MF_LEFT] == product->inputs[MF_LEFT] &&
                draft.inputs[MF_RIGHT] == product->inputs[MF_RIGHT];
    return same ? NULL : mf_add_node(graph, &draft);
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
