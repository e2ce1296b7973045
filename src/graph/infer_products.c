/* The shapes of products, attention and the row operators. */
#include "graph/infer.h"

#include <math.h>

/* A fused tensor may stretch any axis that is not known to be 1, and then a run stretches the
 * factors to match. That is beyond a vector, whose axis is gone, and beyond a packed weight. */
static bool take_in_epilogue(mf_graph *graph, mf_node *node) {
    const mf_node bare = *node;
    for (int i = MF_FUSED_BIAS; i < node->input_count; i++) {
        const mf_node *operand = node->inputs[i];
        if (operand && (operand->rank > node->rank ||
                        !mf_broadcast(graph, node, node->rank, operand, operand->rank)))
            return false;
    }
    bool has_vector = node->inputs[MF_LEFT]->rank == 1 || node->inputs[MF_RIGHT]->rank == 1;
    for (int axis = 0; axis < node->rank; axis++)
        if (node->sizes[axis] != bare.sizes[axis] && (has_vector || bare.sizes[axis] == 1))
            return false;
    return true;
}

bool mf_infer_product(mf_graph *graph, mf_node *node) {
    const mf_node *a = node->inputs[MF_LEFT];
    const mf_node *b = node->inputs[MF_RIGHT];
    if (!a->rank || !b->rank)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "each needs at least 1 axis");
    if (a->dtype != b->dtype)
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "they must have the same type: cast one of them");
    if (!mf_require(graph, node, "inner sizes", mf_size_from_end(a, 1), MF_EQUALS,
                    mf_size_from_end(b, b->rank > 1 ? 2 : 1)))
        return false;
    int batch_rank = (int)mf_max(mf_max(a->rank, b->rank) - 2, 0);
    node->dtype = a->dtype;
    node->rank = batch_rank;
    for (int axis = 0; axis < batch_rank; axis++) node->sizes[axis] = 1;
    if (!mf_broadcast(graph, node, batch_rank, a, a->rank - 2) ||
        !mf_broadcast(graph, node, batch_rank, b, b->rank - 2))
        return false;
    if (a->rank > 1) node->sizes[node->rank++] = mf_size_from_end(a, 2);
    if (b->rank > 1) node->sizes[node->rank++] = mf_size_from_end(b, 1);
    return node->input_count <= MF_FUSED_BIAS || take_in_epilogue(graph, node);
}

static bool check_number(mf_graph *graph, const mf_node *node, const char *name) {
    double value = 0;
    graph->status = mf_read_real(graph->function, name, &node->attributes.numbers[0], &value);
    return graph->status == MF_OK &&
           (!isnan(value) || mf_refuse(graph, node, MF_ERROR_VALUE, "%s is NaN", name));
}

/* Heads that each serve a group of the query's count as all of them. */
static bool take_in_batch(mf_graph *graph, mf_node *node, const mf_node *input) {
    mf_node served = *input;
    mf_size heads = mf_size_from_end(node->inputs[0], 3);
    mf_size own = mf_size_from_end(input, 3);
    if (own > 1 && heads > 0 && heads % own == 0) served.sizes[input->rank - 3] = heads;
    return mf_broadcast(graph, node, node->rank - 2, &served, input->rank - 2);
}

static bool take_in_mask(mf_graph *graph, mf_node *node, const mf_node *mask) {
    if (mask->dtype != MF_U8 && mask->dtype != MF_F32 && mask->dtype != node->dtype)
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "the mask must be u8, f32 or of the query's type");
    if (mask->rank > node->rank)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "the mask has too many axes");
    return mf_broadcast(graph, node, node->rank - 1, mask, mask->rank - 1) &&
           mf_require(graph, node, "mask's and the keys' lengths", mf_size_from_end(mask, 1),
                      MF_STRETCHES_TO, mf_size_from_end(node->inputs[2], 2));
}

bool mf_infer_attention(mf_graph *graph, mf_node *node) {
    const mf_node *query = node->inputs[0];
    const mf_node *key = node->inputs[1];
    const mf_node *value = node->inputs[2];
    node->dtype = query->dtype;
    node->rank = (int)mf_max(query->rank, mf_max(key->rank, value->rank));
    if ((node->dtype != MF_F32 && node->dtype != MF_BF16 && node->dtype != MF_F16) ||
        key->dtype != node->dtype || value->dtype != node->dtype)
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "query, key and value must all be f32, bf16 or f16");
    if (mf_min(query->rank, mf_min(key->rank, value->rank)) < 2)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "query, key and value need at least 2 axes");
    if ((unsigned)node->attributes.causal > MF_CAUSAL_LOWER_RIGHT)
        return mf_refuse(graph, node, MF_ERROR_VALUE, "unknown causal %d",
                         (int)node->attributes.causal);
    for (int axis = 0; axis < node->rank; axis++) node->sizes[axis] = 1;
    node->sizes[node->rank - 1] = mf_size_from_end(value, 1);
    return check_number(graph, node, "scale") &&
           mf_require(graph, node, "widths of query and key", mf_size_from_end(query, 1), MF_EQUALS,
                      mf_size_from_end(key, 1)) &&
           mf_require(graph, node, "lengths of key and value", mf_size_from_end(key, 2), MF_EQUALS,
                      mf_size_from_end(value, 2)) &&
           mf_broadcast(graph, node, node->rank - 1, query, query->rank - 1) &&
           take_in_batch(graph, node, key) && take_in_batch(graph, node, value) &&
           (node->input_count < 4 || !node->inputs[3] ||
            take_in_mask(graph, node, node->inputs[3]));
}

bool mf_infer_softmax(mf_graph *graph, mf_node *node) {
    mf_take_shape(node, node->inputs[0]);
    if (mf_types[node->dtype].kind != MF_FLOAT || mf_is_fp8(node->dtype))
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "the input must be f64, f32, bf16 or f16: cast it");
    return mf_find_axis(graph, node, (int)mf_max(node->rank, node->op == MF_OP_SOFTMAX));
}

bool mf_infer_norm(mf_graph *graph, mf_node *node) {
    if (!mf_infer_softmax(graph, node) || !check_number(graph, node, "eps")) return false;
    int first = node->attributes.axis;
    for (int i = 1; i < node->input_count; i++) {
        const mf_node *row = node->inputs[i];
        if (!row) continue;
        if (row->dtype != node->dtype && row->dtype != mf_types[node->dtype].accumulator)
            return mf_refuse(graph, node, MF_ERROR_TYPE,
                             "the weight and the bias must have the input's type: cast them");
        if (row->rank != node->rank - first)
            return mf_refuse(graph, node, MF_ERROR_SHAPE,
                             "the weight and the bias must have a row's %d axes",
                             node->rank - first);
        for (int axis = 0; axis < row->rank; axis++)
            if (!mf_require(graph, node, "sizes of a row", node->sizes[first + axis], MF_EQUALS,
                            row->sizes[axis]))
                return false;
    }
    if (node->attributes.dtype) node->dtype = node->attributes.dtype;
    return true;
}
