/* Recognises softmax(scale * query @ keys + mask) @ value, where nothing else reads a part of it.
 * Attention then takes in the scales of query and key, and the copies that repeat their heads. */
#include "graph/passes/passes.h"

#include <math.h>

/* Models widen the scores for the softmax, and narrow them again. Attention is all in f32. */
static mf_node *behind_casts(mf_node *node, mf_dtype dtype) {
    while (mf_is_only(node, MF_OP_CAST) && (node->dtype == dtype || node->dtype == MF_F32))
        node = node->inputs[0];
    return node->dtype == dtype || node->dtype == MF_F32 ? node : NULL;
}

/* Attention puts such a scale on the query, which then cannot overflow wherever the scale stood.
 * The lower end keeps a usual query clear of the subnormal numbers. */
static bool suits_query(double scale) { return fabs(scale) >= 0x1p-20 && fabs(scale) <= 1; }

/* Whether the node is a product of matrices, with no more than an alpha and a bias. */
static bool may_be_scores(const mf_node *node) {
    return mf_is_product(node) && node->inputs[MF_LEFT]->rank > 1 &&
           node->inputs[MF_RIGHT]->rank > 1 && !mf_is_packed(node->inputs[MF_RIGHT]) &&
           !node->step_count;
}

/* If the node is such a product with no bias, perhaps scaled, returns that. */
static mf_node *match_scores(mf_node *node, mf_dtype dtype, double *scale) {
    double factor = 1;
    *scale = 1;
    while ((node = behind_casts(node, dtype)) && node->readers == 1) {
        if (may_be_scores(node)) {
            *scale *= node->fusion.alpha;
            return node->inputs[MF_FUSED_BIAS] ? NULL : node;
        }
        node = mf_match_factor(node, &factor);
        if (!node) break;
        *scale *= factor;
    }
    return NULL;
}

static mf_node *add_negation(mf_graph *graph, mf_node *truth) {
    mf_tensor zero = mf_wrap(&(uint8_t){0}, MF_U8, 0, NULL);
    return mf_add_binary(graph, MF_OP_EQUAL, truth, mf_add_copy(graph, &zero, MF_U8));
}

/* Finds the product behind a mask, and fills in the draft's mask and scale. */
static mf_node *match_masked(mf_graph *graph, mf_node *node, mf_dtype dtype, mf_node *draft) {
    double *scale = &draft->attributes.numbers[0].real;
    if (node->readers == 1 && may_be_scores(node) && node->inputs[MF_FUSED_BIAS] &&
        node->fusion.beta == 1) {
        *scale = node->fusion.alpha;
        draft->inputs[3] = node->inputs[MF_FUSED_BIAS];
        return node;
    }
    bool adds = mf_is_only(node, MF_OP_ADD);
    if (!adds && !mf_is_only(node, MF_OP_WHERE)) return match_scores(node, dtype, scale);
    mf_node *const *pair = adds ? node->inputs : node->inputs + 1;
    for (int side = 0; side < 2; side++) {
        mf_node *product = match_scores(pair[side], dtype, scale);
        mf_node *other = pair[!side];
        if (!product || (adds ? other->dtype == MF_U8 : !mf_is_number_of(other, -INFINITY)))
            continue;
        draft->inputs[3] = adds   ? other
                           : side ? add_negation(graph, node->inputs[0])
                                  : node->inputs[0];
        return draft->inputs[3] ? product : NULL;
    }
    return NULL;
}

static mf_node *recognise_product(mf_graph *graph, const mf_node *node) {
    mf_node *softmax = behind_casts(node->inputs[0], node->dtype);
    if (!mf_is_only(softmax, MF_OP_SOFTMAX) || softmax->attributes.axis != softmax->rank - 1)
        return NULL;
    mf_node draft = {.op = MF_OP_ATTENTION,
                     .input_count = 4,
                     .attributes = {.numbers = {mf_real(1)}, .spelled = true}};
    mf_node *scores = behind_casts(softmax->inputs[0], node->dtype);
    const mf_node *product = scores ? match_masked(graph, scores, node->dtype, &draft) : NULL;
    /* A mask that brings keys of its own, or a value that is a vector, is not attention. */
    if (!product || !suits_query(draft.attributes.numbers[0].real) || node->inputs[1]->rank < 2 ||
        (mf_size_from_end(product, 1) == 1 && mf_size_from_end(softmax, 1) != 1))
        return NULL;
    draft.inputs[0] = product->inputs[0];
    draft.inputs[1] = mf_add_transpose(graph, product->inputs[1]);
    draft.inputs[2] = node->inputs[1];
    return mf_add_node(graph, &draft);
}

/* If the node is (..., heads, 1, s, d), expanded along that axis and reshaped to join it with the
 * heads, returns the same without the repeats. */
static mf_node *without_repeats(mf_graph *graph, mf_node *node) {
    const mf_node *expanded = node->op == MF_OP_RESHAPE ? node->inputs[0] : NULL;
    if (!mf_is(expanded, MF_OP_EXPAND) || node->rank < 3 || expanded->rank != node->rank + 1)
        return node;
    mf_node *x = expanded->inputs[0];
    mf_node shape = *node;
    int heads = node->rank - 3;
    bool repeats = x->rank == expanded->rank && x->sizes[heads + 1] == 1 && x->sizes[heads] > 0 &&
                   node->sizes[heads] > 0;
    shape.sizes[heads] = x->sizes[heads];
    for (int axis = 0; repeats && axis < node->rank; axis++) {
        int own = axis + (axis > heads);
        repeats = x->sizes[own] == expanded->sizes[own] && x->sizes[own] == shape.sizes[axis];
    }
    return repeats ? mf_add_reshape(graph, x, shape.rank, shape.sizes) : node;
}

/* If the node is scaled, perhaps behind views, moves that factor into `scale` and returns the node
 * as it would be without. Otherwise it returns the node. */
static mf_node *without_scale(mf_graph *graph, mf_node *node, double *scale) {
    double own = 1;
    const mf_node *scaled = mf_behind_views(node);
    mf_node *x = mf_match_factor(scaled, &own);
    if (!x || !suits_query(*scale * own)) return node;
    *scale *= own;
    return mf_add_same_views(graph, node, scaled, x);
}

static mf_node *take_inputs(mf_graph *graph, const mf_node *node) {
    mf_node draft = *node;
    mf_scalar *scale = &draft.attributes.numbers[0];
    if (mf_size_from_end(node->inputs[0], 3) == mf_size_from_end(node->inputs[1], 3) &&
        mf_size_from_end(node->inputs[0], 3) == mf_size_from_end(node->inputs[2], 3)) {
        draft.inputs[1] = without_repeats(graph, node->inputs[1]);
        draft.inputs[2] = without_repeats(graph, node->inputs[2]);
        if (!draft.inputs[1] || !draft.inputs[2] ||
            mf_size_from_end(draft.inputs[1], 3) != mf_size_from_end(draft.inputs[2], 3))
            draft = *node;
    }
    for (int i = 0; i < 2 && scale->kind == MF_SCALAR_REAL; i++)
        draft.inputs[i] = without_scale(graph, draft.inputs[i], &scale->real);
    bool same = draft.inputs[0] == node->inputs[0] && draft.inputs[1] == node->inputs[1] &&
                draft.inputs[2] == node->inputs[2];
    return same ? NULL : mf_add_node(graph, &draft);
}

mf_node *mf_recognise_attention(mf_graph *graph, mf_node *node) {
    if (node->op == MF_OP_ATTENTION) return take_inputs(graph, node);
    return node->op == MF_OP_MATMUL ? recognise_product(graph, node) : NULL;
}
