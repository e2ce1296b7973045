/* Folds the reshapes round a product that flattens its rows, so that its epilogue can be fused.
 * Other views of its inputs need no pass, since a product reads any strides. */
#include "graph/passes/passes.h"

/* One of the epilogue's tensors, for a product that is to have the shape of `wanted`. */
static mf_node *refit(mf_graph *graph, mf_node *operand, const mf_node *product,
                      const mf_node *wanted) {
    if (operand->rank <= 1) return operand;
    if (mf_is_row(operand))
        return mf_add_reshape(graph, operand, 1, &operand->sizes[operand->rank - 1]);
    return mf_same_shape(operand, product)
               ? mf_add_reshape(graph, operand, wanted->rank, wanted->sizes)
               : NULL;
}

mf_node *mf_fold_views(mf_rewriter *rewriter, mf_node *node) {
    mf_graph *graph = rewriter->graph;
    const mf_node *product = node->op == MF_OP_RESHAPE ? node->inputs[0] : NULL;
    if (!product || !mf_is_product(product) || product->readers > 1 || product->ordered ||
        node->rank < 2)
        return NULL;
    mf_node *a = product->inputs[MF_LEFT];
    const mf_node *b = product->inputs[MF_RIGHT];
    /* Splitting rows, or undoing a reshape, makes no copy where there was none. */
    if (b->rank != 2 || a->rank != product->rank || (a->rank > 2 && a->op != MF_OP_RESHAPE) ||
        mf_size_from_end(node, 1) != mf_size_from_end(product, 1))
        return NULL;
    for (int axis = 0; axis < a->rank - 1; axis++)
        if (a->sizes[axis] != product->sizes[axis]) return NULL;
    /* With no columns, any numbers of rows would have passed for the same. */
    if (mf_size_from_end(node, 1) <= 0 && mf_size_product(graph, a->rank - 1, a->sizes) !=
                                              mf_size_product(graph, node->rank - 1, node->sizes))
        return NULL;
    mf_node shape = *node;
    shape.sizes[shape.rank - 1] = mf_size_from_end(a, 1);
    mf_node draft = *product;
    draft.inputs[MF_LEFT] = mf_add_reshape(graph, a, shape.rank, shape.sizes);
    for (int i = MF_FUSED_BIAS; i < draft.input_count; i++) {
        if (!draft.inputs[i]) continue;
        draft.inputs[i] = refit(graph, draft.inputs[i], product, node);
        if (!draft.inputs[i]) return NULL;
    }
    return mf_add_node(graph, &draft);
}
