/* Makes a row that is added straight after a product its bias. */
#include "graph/passes/passes.h"

mf_node *mf_fuse_biases(mf_rewriter *rewriter, mf_node *node) {
    for (int side = 0; node->op == MF_OP_ADD && side < 2; side++) {
        const mf_node *product = node->inputs[side];
        mf_node *bias = node->inputs[!side];
        if (!mf_is_product(product) || product->readers > 1 || !mf_is_row(bias) ||
            mf_is_product(bias) || mf_why_no_step(product, 0, node))
            continue;
        mf_node draft = mf_draft_fused(product);
        if (draft.inputs[MF_FUSED_BIAS] || draft.step_count) continue;
        draft.inputs[MF_FUSED_BIAS] = mf_as_operand(rewriter->graph, bias, node->dtype);
        return mf_add_node(rewriter->graph, &draft);
    }
    return NULL;
}
