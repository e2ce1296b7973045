/* Drops nodes that do nothing, and joins two reshapes, permutations or scales that follow each
 * other. */
#include "graph/passes/passes.h"

static mf_node *simplify_reshape(mf_graph *graph, mf_node *node) {
    mf_node *x = node->inputs[0];
    if (mf_same_shape(x, node)) return x;
    /* One that has other readers may be a copy, which should not be made twice. */
    if (x->op != MF_OP_RESHAPE || (x->readers > 1 && !mf_same_shape(x->inputs[0], node)))
        return NULL;
    return mf_add_reshape(graph, x->inputs[0], node->rank, node->sizes);
}

static mf_node *simplify_permute(mf_graph *graph, mf_node *node) {
    mf_node *x = node->inputs[0];
    mf_node joined = *node;
    int64_t *axes = joined.attributes.list;
    bool twice = x->op == MF_OP_PERMUTE;
    bool moves = false;
    for (int axis = 0; axis < node->rank; axis++) {
        if (twice) axes[axis] = x->attributes.list[axes[axis]];
        moves |= axes[axis] != axis;
    }
    if (!moves) return twice ? x->inputs[0] : x;
    return twice ? mf_add_like(graph, &joined, x->inputs[0]) : NULL;
}

static mf_node *simplify_scale(mf_graph *graph, mf_node *node) {
    double outer = 1;
    double inner = 1;
    mf_node *x = mf_match_scale(node, &outer);
    if (!x || outer == 1) return x;
    mf_node *y = x->readers == 1 ? mf_match_scale(x, &inner) : NULL;
    return y && mf_join_factors(&outer, inner) ? mf_add_scale(graph, y, outer) : NULL;
}

/* An input that has another type or shape than the node is not taken in its place. */
mf_node *mf_simplify_nodes(mf_rewriter *rewriter, mf_node *node) {
    mf_graph *graph = rewriter->graph;
    double power = 0;
    switch (node->op) {
    case MF_OP_RESHAPE: return simplify_reshape(graph, node);
    case MF_OP_PERMUTE: return simplify_permute(graph, node);
    case MF_OP_MUL:
    case MF_OP_DIV: return simplify_scale(graph, node);
    case MF_OP_SLICE:
        return node->attributes.start == 0 && node->attributes.step == 1 ? node->inputs[0] : NULL;
    case MF_OP_EXPAND:
    case MF_OP_CAST: return node->inputs[0];
    case MF_OP_CONCAT: return node->input_count == 1 ? node->inputs[0] : NULL;
    case MF_OP_POW: {
        mf_node *x = mf_match_with_number(node, MF_OP_POW, &power);
        return x && power == 2 ? mf_add_binary(graph, MF_OP_MUL, x, x) : NULL;
    }
    default: return NULL;
    }
}
