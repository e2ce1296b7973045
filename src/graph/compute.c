#include "graph/compute.h"

#include "core/step.h"
#include "graph/infer.h"
#include "graph/steps.h"
#include "ops/functions.h"
#include "ops/spelled.h"

/* The steps' tensors are the inputs from `first` on. */
static void bind_steps(const mf_node *node, const mf_tensor *const inputs[], int first,
                       mf_step steps[MF_MAX_STEPS]) {
    for (int i = 0; i < node->fusion.step_count; i++) {
        steps[i] = mf_step_of(node, i);
        if (mf_step_has_tensor(&steps[i])) steps[i].tensor = inputs[first++];
    }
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

static mf_status compute_fused(const mf_context *context, const mf_node *node,
                               const mf_tensor *const inputs[], mf_tensor *result) {
    mf_step steps[MF_MAX_STEPS];
    bind_steps(node, inputs, MF_FIRST_STEP_INPUT, steps);
    mf_product_options options = {.alpha = mf_real(node->fusion.alpha),
                                  .beta = mf_real(node->fusion.beta),
                                  .addend = inputs[MF_FUSED_BIAS],
                                  .steps = steps,
                                  .step_count = node->fusion.step_count};
    mf_tensor a = *inputs[MF_LEFT];
    mf_tensor b = *inputs[MF_RIGHT];
    if (a.rank > 1 && b.rank > 1) {
        a = stretch_rows(&a, result);
        b = stretch_axis(&b, 1, result->sizes[result->rank - 1]);
    }
    return mf_product(context, result, &a, &b, &options);
}

static mf_status compute_attention(const mf_context *context, const mf_node *node,
                                   const mf_tensor *const inputs[], mf_tensor *result) {
    const mf_tensor *value = inputs[2];
    mf_tensor query = stretch_rows(inputs[0], result);
    mf_tensor key = stretch_axis(inputs[1], 2, value->sizes[value->rank - 2]);
    mf_attention_options options = {
        .mask = inputs[3], .causal = node->attributes.causal, .scale = node->attributes.numbers[0]};
    return (node->attributes.spelled ? mf_spelled_attention : mf_attention)(context, result, &query,
                                                                            &key, value, &options);
}

static mf_status compute_norm(const mf_context *context, const mf_node *node,
                              const mf_tensor *const inputs[], mf_tensor *result) {
    mf_norm_options options = {.axis_count = node->rank - node->attributes.axis,
                               .weight = inputs[1],
                               .bias = inputs[2],
                               .eps = node->attributes.numbers[0]};
    bool centred = node->op == MF_OP_LAYER_NORM;
    if (node->attributes.spelled)
        return mf_dividing_norm(context, result, inputs[0], &options, centred);
    return (centred ? mf_layer_norm : mf_rms_norm)(context, result, inputs[0], &options);
}

static mf_status compute_concat(const mf_context *context, const mf_node *node,
                                const mf_tensor *const inputs[], const mf_tensor *result) {
    int axis = node->attributes.axis;
    int64_t start = 0;
    for (int i = 0; i < node->input_count; start += inputs[i++]->sizes[axis]) {
        mf_tensor part = mf_slice(result, axis, start, start + inputs[i]->sizes[axis], 1);
        MF_TRY(mf_copy(context, &part, inputs[i]));
    }
    return MF_OK;
}

static void compute_range(const mf_node *node, const int64_t *values, const mf_tensor *result) {
    int64_t *numbers = result->data;
    int64_t first =
        mf_size_value(values, node->rank ? node->attributes.start : node->attributes.stop);
    for (int64_t i = 0; i < (node->rank ? result->sizes[0] : 1); i++) numbers[i] = first + i;
}

static mf_status compute_loop(const char *function, const mf_context *context, const mf_node *node,
                              const mf_tensor *const inputs[], const mf_tensor *result) {
    if (node->op == MF_OP_GATHER)
        return mf_gather(function, context, result, inputs[0], inputs[1], node->attributes.axis);
    int first = node->op == MF_OP_WHERE;
    if (node->op >= MF_OP_SUM)
        return mf_reduce(function, context, (mf_reduction)(node->op - MF_OP_SUM), result, inputs[0],
                         node->attributes.axis);
    return mf_apply_function(function, context, (mf_function)(node->op - MF_OP_EXP),
                             mf_common_type(node->input_count - first, node->inputs + first),
                             result, node->input_count, inputs);
}

mf_status mf_compute(const char *function, const mf_context *context, const mf_node *node,
                     const int64_t *values, const mf_tensor *const inputs[], mf_tensor *result) {
    const mf_node_attributes *attributes = &node->attributes;
    const mf_tensor *x = inputs[0];
    const mf_tensor *y = inputs[1];
    switch (node->op) {
    case MF_OP_SIZE:
    case MF_OP_RANGE: compute_range(node, values, result); return MF_OK;
    case MF_OP_RESHAPE: {
        mf_tensor target = mf_wrap(result->data, x->dtype, x->rank, x->sizes);
        return mf_copy(context, &target, x);
    }
    case MF_OP_MATMUL: return mf_matmul(context, result, x, y);
    case MF_OP_FUSED_MATMUL: return compute_fused(context, node, inputs, result);
    case MF_OP_ADD: return mf_add(context, result, x, y, NULL);
    case MF_OP_SCALED_ADD:
        return mf_add(context, result, x, y, &(mf_add_options){.alpha = attributes->numbers[0]});
    case MF_OP_SUB: return mf_sub(context, result, x, y, NULL);
    case MF_OP_MUL: return mf_mul(context, result, x, y);
    case MF_OP_DIV: return mf_div(context, result, x, y);
    case MF_OP_ACTIVATION:
        return mf_activate(context, result, x, attributes->activation, attributes->numbers);
    case MF_OP_CAST: return mf_copy(context, result, x);
    case MF_OP_CHAIN: {
        mf_step steps[MF_MAX_STEPS];
        bind_steps(node, inputs, 1, steps);
        return mf_chain(context, result, x, node->fusion.step_count, steps);
    }
    case MF_OP_SOFTMAX: return mf_softmax(context, result, x, attributes->axis);
    case MF_OP_LAYER_NORM:
    case MF_OP_RMS_NORM: return compute_norm(context, node, inputs, result);
    case MF_OP_ATTENTION: return compute_attention(context, node, inputs, result);
    case MF_OP_CONCAT: return compute_concat(context, node, inputs, result);
    default: return compute_loop(function, context, node, inputs, result);
    }
}
