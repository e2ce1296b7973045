/* Recognises the norms, a piece at a time: x over its root mean square is an RMS norm, which of x
 * less its mean is a layer norm; and either takes in a weight, a bias and the casts round it. */
#include "graph/passes/passes.h"

/* If the node is the mean of some x along its last axis, returns x. */
static mf_node *match_mean(const mf_node *node) {
    double factor = 1;
    const mf_node *sum = mf_match_factor(node, &factor);
    bool sums = mf_is(sum, MF_OP_SUM);
    if (sums) node = sum;
    if ((!sums && !mf_is(node, MF_OP_MEAN)) || node->attributes.axis != node->rank - 1) return NULL;
    mf_node *x = node->inputs[0];
    mf_size length = mf_size_from_end(x, 1);
    return x->dtype == node->dtype && (!sums || (length > 0 && factor == 1 / (double)length))
               ? x
               : NULL;
}

/* If the node is some x to this power, which is 2, 1/2 or -1/2, returns x. */
static mf_node *match_power(const mf_node *node, double power) {
    double found = 0;
    mf_node *x = mf_match_with_number(node, MF_OP_POW, &found);
    if (!node || x) return found == power ? x : NULL;
    if (power == 2)
        return node->op == MF_OP_MUL && node->inputs[0] == node->inputs[1] ? node->inputs[0] : NULL;
    if (power < 0 && node->op == MF_OP_RSQRT) return node->inputs[0];
    if (power < 0 && (node->op != MF_OP_DIV || !mf_is_number_of(node->inputs[0], 1))) return NULL;
    if (power < 0) node = node->inputs[1];
    return mf_is_activation(node, MF_SQRT) ? node->inputs[0] : NULL;
}

static mf_node *recognise_rms(mf_graph *graph, mf_node *x, const mf_node *root, double power) {
    double eps = 0;
    const mf_node *mean = mf_match_with_number(match_power(root, power), MF_OP_ADD, &eps);
    if (!mean || !(eps >= 0) || mean->dtype != x->dtype || match_power(match_mean(mean), 2) != x)
        return NULL;
    return mf_add_node(graph, &(mf_node){.op = MF_OP_RMS_NORM,
                                         .input_count = 3,
                                         .inputs = {x},
                                         .attributes = {.axis = x->rank - 1,
                                                        .numbers = {mf_real(eps)},
                                                        .spelled = power > 0}});
}

/* A weight comes before a bias, and there is one of each. */
static mf_node *take_row(mf_graph *graph, const mf_node *norm, mf_node *row, int place) {
    if (!mf_is_norm(norm->op) || norm->readers > 1 || norm->inputs[place] || norm->inputs[2] ||
        norm->attributes.axis != norm->rank - 1 || !row->rank || !mf_is_row(row) ||
        mf_size_from_end(row, 1) != mf_size_from_end(norm, 1))
        return NULL;
    mf_node draft = *norm;
    draft.input_count = 3;
    draft.inputs[place] = mf_add_reshape(graph, row, 1, &row->sizes[row->rank - 1]);
    return draft.inputs[place] ? mf_add_node(graph, &draft) : NULL;
}

static mf_node *recognise_pair(mf_graph *graph, const mf_node *node, mf_node *x, mf_node *y) {
    mf_node *norm = node->op == MF_OP_ADD
                        ? NULL
                        : recognise_rms(graph, x, y, node->op == MF_OP_MUL ? -0.5 : 0.5);
    return norm || node->op == MF_OP_DIV ? norm
                                         : take_row(graph, x, y, node->op == MF_OP_MUL ? 1 : 2);
}

static mf_node *take_input(mf_graph *graph, const mf_node *norm) {
    const mf_node *x = norm->inputs[0];
    mf_node draft = *norm;
    if (x->op == MF_OP_CAST && x->dtype == MF_F32 &&
        (x->inputs[0]->dtype == MF_BF16 || x->inputs[0]->dtype == MF_F16)) {
        draft.attributes.dtype = MF_F32;
        return mf_add_like(graph, &draft, x->inputs[0]);
    }
    if (norm->op != MF_OP_RMS_NORM || norm->attributes.axis != norm->rank - 1 ||
        !norm->attributes.numbers[0].kind || x->op != MF_OP_SUB ||
        match_mean(x->inputs[1]) != x->inputs[0])
        return NULL;
    draft.op = MF_OP_LAYER_NORM;
    return mf_add_like(graph, &draft, x->inputs[0]);
}

static mf_node *take_cast(mf_graph *graph, const mf_node *norm) {
    if (!mf_is_norm(norm->op) || norm->readers > 1 || !norm->attributes.dtype) return NULL;
    mf_node draft = *norm;
    draft.attributes.dtype = MF_DTYPE_NONE;
    return mf_add_node(graph, &draft);
}

mf_node *mf_recognise_norms(mf_rewriter *rewriter, mf_node *node) {
    mf_graph *graph = rewriter->graph;
    if (mf_is_norm(node->op)) return take_input(graph, node);
    if (node->op == MF_OP_CAST) return take_cast(graph, node->inputs[0]);
    if (node->op != MF_OP_ADD && node->op != MF_OP_MUL && node->op != MF_OP_DIV) return NULL;
    mf_node *found = recognise_pair(graph, node, node->inputs[0], node->inputs[1]);
    return found || node->op == MF_OP_DIV
               ? found
               : recognise_pair(graph, node, node->inputs[1], node->inputs[0]);
}
