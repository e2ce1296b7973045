/* Products, plain and fused, and attention. */
#include "core/attention.h"
#include "graph/operators/operators.h"
#include "graph/steps.h"
#include "ops/private.h"

#include <math.h>

bool mf_take_in_operands(mf_graph *graph, mf_node *node, int first) {
    for (int i = first; i < node->input_count; i++) {
        const mf_node *operand = node->inputs[i];
        if (operand && (operand->rank > node->rank ||
                        !mf_broadcast(graph, node, node->rank, operand, operand->rank)))
            return false;
    }
    return true;
}

/* An epilogue's tensor may stretch any axis that is not known to be 1, and then a run stretches the
 * factors to match. That is beyond a vector, whose axis is gone, and beyond a packed weight. */
static bool take_in_epilogue(mf_graph *graph, mf_node *node) {
    const mf_node bare = *node;
    if (!mf_take_in_operands(graph, node, MF_FUSED_BIAS)) return false;
    bool has_vector = node->inputs[MF_LEFT]->rank == 1 || node->inputs[MF_RIGHT]->rank == 1;
    for (int axis = 0; axis < node->rank; axis++)
        if (node->sizes[axis] != bare.sizes[axis] && (has_vector || bare.sizes[axis] == 1))
            return false;
    return true;
}

static bool check_types(mf_graph *graph, const mf_node *node) {
    mf_dtype dtype = node->inputs[MF_LEFT]->dtype;
    const mf_node *b = node->inputs[MF_RIGHT];
    if (mf_is_packed(b) && !mf_is_transposed(b))
        return mf_refuse(graph, node, MF_ERROR_VALUE,
                         "the second is a packed weight, so the product must run along its "
                         "in_features: transpose it");
    if (dtype == b->dtype) return true;
    if (!mf_is_quantized_constant(b))
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "they must have the same type: cast one of them");
    return dtype == MF_F32 || dtype == MF_BF16 || dtype == MF_F16 ||
           mf_refuse(graph, node, MF_ERROR_TYPE,
                     "the second is quantised, so the first must be f32, bf16 or f16: cast it");
}

bool mf_check_factors(mf_graph *graph, const mf_node *node) {
    const mf_node *b = node->inputs[MF_RIGHT];
    return check_types(graph, node) &&
           mf_require(graph, node, "inner sizes", mf_size_from_end(node->inputs[MF_LEFT], 1),
                      MF_EQUALS, mf_size_from_end(b, b->rank > 1 ? 2 : 1));
}

bool mf_infer_product(mf_graph *graph, mf_node *node) {
    const mf_node *a = node->inputs[MF_LEFT];
    const mf_node *b = node->inputs[MF_RIGHT];
    if (!a->rank || !b->rank)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "each needs at least 1 axis");
    if (!mf_check_factors(graph, node)) return false;
    int batch_rank = (int)mf_max(mf_max(a->rank, b->rank) - 2, 0);
    node->dtype = a->dtype;
    node->rank = batch_rank;
    for (int axis = 0; axis < batch_rank; axis++) node->sizes[axis] = 1;
    if (!mf_broadcast(graph, node, batch_rank, a, a->rank - 2) ||
        !mf_broadcast(graph, node, batch_rank, b, b->rank - 2))
        return false;
    if (a->rank > 1) node->sizes[node->rank++] = mf_size_from_end(a, 2);
    if (b->rank > 1) node->sizes[node->rank++] = mf_size_from_end(b, 1);
    if (node->op == MF_OP_FUSED_MATMUL) return take_in_epilogue(graph, node);
    node->fusion = (mf_fusion){.alpha = 1, .beta = 1, .merged = 1};
    return true;
}

/* A view of a batch of matrices that has all of the result's axes but the last. */
static mf_tensor stretch_rows(const mf_tensor *input, const mf_tensor *result) {
    mf_tensor shape = *result;
    shape.sizes[shape.rank - 1] = input->sizes[input->rank - 1];
    return mf_expand(input, shape.rank, shape.sizes);
}

/* The same for one axis, counted from the end, if that has another size. */
static mf_tensor stretch_axis(const mf_tensor *input, int place, int64_t size) {
    mf_tensor shape = *input;
    if (shape.sizes[shape.rank - place] == size) return shape;
    shape.sizes[shape.rank - place] = size;
    return mf_expand(input, shape.rank, shape.sizes);
}

mf_status mf_compute_fused(const mf_work *work) {
    const mf_node *node = work->node;
    mf_step steps[MF_MAX_STEPS];
    mf_bind_steps(work, steps);
    mf_product_options options = {.alpha = mf_real(node->fusion.alpha),
                                  .beta = mf_real(node->fusion.beta),
                                  .addend = work->inputs[MF_FUSED_BIAS],
                                  .steps = steps,
                                  .step_count = node->step_count};
    mf_tensor a = *work->inputs[MF_LEFT];
    mf_tensor b = *work->inputs[MF_RIGHT];
    if (a.rank > 1 && b.rank > 1) {
        a = stretch_rows(&a, work->result);
        b = stretch_axis(&b, 1, work->result->sizes[node->rank - 1]);
    }
    return mf_product(work->context, work->result, &a, &b, &options);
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
    node->rank = (int)mf_max(query->rank, mf_max(key->rank, value->rank));
    if (!mf_takes_cache(node->dtype, key->dtype) || value->dtype != key->dtype)
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "key and value must both be f32, bf16 or f16, and query of their type or "
                         "f32");
    if (mf_min(query->rank, mf_min(key->rank, value->rank)) < 2)
        return mf_refuse(graph, node, MF_ERROR_SHAPE, "query, key and value need at least 2 axes");
    if ((unsigned)node->attributes.causal > MF_CAUSAL_LOWER_RIGHT)
        return mf_refuse(graph, node, MF_ERROR_VALUE, "unknown causal %d",
                         (int)node->attributes.causal);
    for (int axis = 0; axis < node->rank; axis++) node->sizes[axis] = 1;
    node->sizes[node->rank - 1] = mf_size_from_end(value, 1);
    return mf_check_not_nan(graph, node) &&
           mf_require(graph, node, "widths of query and key", mf_size_from_end(query, 1), MF_EQUALS,
                      mf_size_from_end(key, 1)) &&
           mf_require(graph, node, "lengths of key and value", mf_size_from_end(key, 2), MF_EQUALS,
                      mf_size_from_end(value, 2)) &&
           mf_broadcast(graph, node, node->rank - 1, query, query->rank - 1) &&
           take_in_batch(graph, node, key) && take_in_batch(graph, node, value) &&
           (!node->inputs[3] || take_in_mask(graph, node, node->inputs[3]));
}

mf_status mf_compute_attention(const mf_work *work) {
    const mf_node_attributes *given = &work->node->attributes;
    const mf_tensor *value = work->inputs[2];
    mf_tensor query = stretch_rows(work->inputs[0], work->result);
    mf_tensor key = stretch_axis(work->inputs[1], 2, value->sizes[value->rank - 2]);
    mf_attention_options options = {
        .mask = work->inputs[3], .causal = given->causal, .scale = given->numbers[0]};
    return mf_attention_with(given->spelled ? NAN : 0, work->context, work->result, &query, &key,
                             value, &options);
}
