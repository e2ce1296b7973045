/* Makes one product of those that multiply the same value by constant weights, such as Q, K and V,
 * or gate and up. Its weights and biases lie side by side, and each old product is a slice. */
#include "core/memory.h"
#include "graph/passes/passes.h"
#include "ops/private.h"

typedef struct group {
    int count;
    mf_node *members[MF_NODE_INPUTS];
} group;

/* Whether the two constants can become one, with each stored as it would be alone. */
static bool can_join(const mf_graph *graph, const mf_node *one, const mf_node *other) {
    if (mf_is_packed(one) != mf_is_packed(other)) return false;
    if (mf_is_packed(one))
        return mf_can_join_packed(&one->constant.tensor, &other->constant.tensor);
    return one->sizes[0] == other->sizes[0] &&
           mf_packing_of(graph, one)->quantize == mf_packing_of(graph, other)->quantize;
}

static bool can_merge(const mf_graph *graph, const mf_node *node) {
    if (!mf_is_product(node) || !mf_is_plain_float(node->dtype) || node->ordered ||
        node->step_count)
        return false;
    const mf_node *weight = node->inputs[MF_RIGHT];
    const mf_node *bias = node->inputs[MF_FUSED_BIAS];
    return weight->op == MF_OP_CONSTANT && weight->rank == 2 && can_join(graph, weight, weight) &&
           !mf_is_inflated(weight) &&
           (!bias ||
            (bias->op == MF_OP_CONSTANT && bias->dtype == node->dtype && node->fusion.beta == 1 &&
             mf_is_row(bias) && mf_size_from_end(bias, 1) == weight->sizes[1]));
}

static bool go_together(const mf_graph *graph, const mf_node *one, const mf_node *other) {
    return one->fusion.alpha == other->fusion.alpha &&
           can_join(graph, one->inputs[MF_RIGHT], other->inputs[MF_RIGHT]);
}

/* -0 is the number that changes no sum, not even the sign of a zero. */
static mf_node *add_bias(mf_graph *graph, const mf_node *product) {
    const mf_size *length = &product->inputs[MF_RIGHT]->sizes[1];
    mf_node *bias = product->inputs[MF_FUSED_BIAS];
    if (bias) return mf_add_reshape(graph, bias, 1, length);
    mf_tensor zero = mf_wrap(&(double){-0.0}, MF_F64, 0, NULL);
    mf_tensor zeros = mf_expand(&zero, 1, length);
    return mf_add_copy(graph, &zeros, product->dtype);
}

static void merge(mf_graph *graph, const group *products) {
    mf_node weights = {.op = MF_OP_CONCAT, .input_count = products->count, .attributes.axis = 1};
    mf_node biases = {.op = MF_OP_CONCAT, .input_count = products->count};
    bool biased = false;
    for (int i = 0; i < products->count; i++)
        biased |= products->members[i]->inputs[MF_FUSED_BIAS] != NULL;
    for (int i = 0; i < products->count; i++) {
        weights.inputs[i] = products->members[i]->inputs[MF_RIGHT];
        if (biased) biases.inputs[i] = add_bias(graph, products->members[i]);
    }
    mf_node draft = mf_draft_fused(products->members[0]);
    draft.fusion.merged = products->count;
    draft.inputs[MF_LEFT] = mf_current(draft.inputs[MF_LEFT]);
    draft.inputs[MF_RIGHT] = mf_is_packed(weights.inputs[0])
                                 ? mf_add_joined(graph, weights.inputs, products->count)
                                 : mf_add_node(graph, &weights);
    draft.inputs[MF_FUSED_BIAS] = biased ? mf_add_node(graph, &biases) : NULL;
    mf_node slice = {
        .op = MF_OP_SLICE, .inputs = {mf_add_node(graph, &draft)}, .attributes.axis = -1};
    for (int i = 0; i < products->count; i++) {
        slice.attributes.start = slice.attributes.stop;
        slice.attributes.stop += weights.inputs[i]->sizes[1];
        mf_replace(graph, products->members[i], mf_add_node(graph, &slice));
    }
}

/* `next` leads from each product to the following one with the same left factor. */
static void merge_readers(mf_graph *graph, mf_node *first, mf_node *const next[]) {
    /* A few groups are open at a time, which bounds the search. */
    group groups[4] = {0};
    for (mf_node *node = first; node; node = next[node->index]) {
        group *found = groups;
        while (found < groups + MF_COUNT(groups) && found->count &&
               !go_together(graph, found->members[0], node))
            found++;
        if (found == groups + MF_COUNT(groups)) continue;
        if (found->count == MF_NODE_INPUTS) {
            merge(graph, found);
            found->count = 0;
        }
        found->members[found->count++] = node;
    }
    for (int i = 0; i < MF_COUNT(groups); i++)
        if (groups[i].count > 1) merge(graph, &groups[i]);
}

void mf_merge_products(mf_graph *graph) {
    int count = graph->count;
    mf_node **first = mf_graph_allocate(graph, 2 * (int64_t)count, sizeof(mf_node *));
    if (!first) return;
    mf_node **next = first + count;
    for (int i = count - 1; i >= 0; i--) {
        mf_node *node = graph->nodes[i];
        __builtin_prefetch(graph->nodes[mf_max(i - MF_WALK_AHEAD, 0)]);
        if (!can_merge(graph, node)) continue;
        next[i] = first[node->inputs[MF_LEFT]->index];
        first[node->inputs[MF_LEFT]->index] = node;
    }
    for (int i = 0; i < count; i++)
        if (first[i]) merge_readers(graph, first[i], next);
    mf_release(first);
}
