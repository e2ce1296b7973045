/* Folds a scale after a product into its alpha. One after a bias or a step applies to those too,
 * and is left to become a step. One before the product stays there, since it may be what keeps the
 * sums in range, or makes the factor whole. */
#include "graph/passes/passes.h"

mf_node *mf_fold_scales(mf_rewriter *rewriter, mf_node *node) {
    double factor = 1;
    const mf_node *product = mf_match_scale(node, &factor);
    if (!product || !mf_is_product(product) || product->readers > 1) return NULL;
    mf_node draft = mf_draft_fused(product);
    if (draft.inputs[MF_FUSED_BIAS] || draft.step_count ||
        !mf_join_factors(&draft.fusion.alpha, factor))
        return NULL;
    return mf_add_node(rewriter->graph, &draft);
}
