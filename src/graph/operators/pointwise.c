/* The operators that treat each element apart. */
#include "core/step.h"
#include "cpu/elementwise/elementwise.h"
#include "graph/operators/operators.h"
#include "graph/steps.h"
#include "ops/promotion.h"

/* The type that the inputs are promoted to, or MF_DTYPE_INVALID. */
static mf_dtype common_type(const mf_node *node) {
    mf_type_tally tally = {0};
    /* A condition takes no part. */
    for (int i = node->op == MF_OP_WHERE; i < node->input_count; i++) {
        const mf_node *x = node->inputs[i];
        if (!mf_tally_type(&tally, x->dtype, x->rank, mf_is_number(x))) return MF_DTYPE_INVALID;
    }
    return mf_promoted_type(&tally);
}

bool mf_infer_broadcast(mf_graph *graph, mf_node *node) {
    node->rank = 0;
    for (int i = 0; i < node->input_count; i++)
        node->rank = (int)mf_max(node->rank, node->inputs[i]->rank);
    for (int axis = 0; axis < node->rank; axis++) node->sizes[axis] = 1;
    for (int i = 0; i < node->input_count; i++)
        if (!mf_broadcast(graph, node, node->rank, node->inputs[i], node->inputs[i]->rank))
            return false;
    return true;
}

bool mf_infer_pointwise(mf_graph *graph, mf_node *node) {
    if (node->op == MF_OP_WHERE && node->inputs[0]->dtype != MF_U8)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "the condition must be u8");
    node->dtype = common_type(node);
    if (node->dtype == MF_DTYPE_INVALID)
        return mf_refuse(graph, node, MF_ERROR_TYPE,
                         "there is no type in common: cast one of them");
    return mf_settle_type(graph, node) && mf_infer_broadcast(graph, node);
}

mf_status mf_compute_function(const mf_work *work) {
    const mf_node *node = work->node;
    mf_cpu_function(work->context, mf_ops[node->op].function, common_type(node), work->result,
                    node->input_count, work->inputs);
    return MF_OK;
}

/* It has the rules and the messages of a plain sum. */
bool mf_infer_scaled_add(mf_graph *graph, mf_node *node) {
    node->op = MF_OP_ADD;
    if (!mf_infer_pointwise(graph, node)) return false;
    node->op = MF_OP_SCALED_ADD;
    const mf_scalar *alpha = &node->attributes.numbers[0];
    if (mf_is_integer(node->dtype) && alpha->kind != MF_SCALAR_INTEGER && alpha->kind)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "for integers, alpha must be an integer");
    return mf_read_attribute(graph, node, 0, &(double){0});
}

mf_status mf_compute_add(const mf_work *work) {
    mf_add_options options = {.alpha = work->node->attributes.numbers[0]};
    bool subtracts = work->node->op == MF_OP_SUB;
    return (subtracts ? mf_sub : mf_add)(work->context, work->result, work->inputs[0],
                                         work->inputs[1], &options);
}

mf_status mf_compute_binary(const mf_work *work) {
    return mf_ops[work->node->op].binary(work->context, work->result, work->inputs[0],
                                         work->inputs[1]);
}

bool mf_infer_activation(mf_graph *graph, mf_node *node) {
    const mf_node_attributes *given = &node->attributes;
    node->dtype = common_type(node);
    if (mf_is_integer(node->dtype) && !mf_keeps_integers(given->activation, given->numbers))
        node->dtype = MF_F32;
    if (!given->activation) return mf_refuse(graph, node, MF_ERROR_VALUE, "no activation is given");
    if (node->dtype == MF_U32 || node->dtype == MF_U64)
        return mf_refuse(graph, node, MF_ERROR_TYPE, "cast to a signed type first");
    mf_stage stage;
    return mf_succeeded(graph, mf_read_activation(graph->function, given->activation,
                                                  given->numbers, node->dtype, &stage));
}

mf_status mf_compute_activation(const mf_work *work) {
    const mf_node_attributes *given = &work->node->attributes;
    return mf_activate(work->context, work->result, work->inputs[0], given->activation,
                       given->numbers);
}

bool mf_infer_cast(mf_graph *graph, mf_node *node) {
    node->dtype = node->attributes.dtype;
    return mf_is_type(node->dtype) ||
           mf_refuse(graph, node, MF_ERROR_TYPE, "the dtype %d is no type", (int)node->dtype);
}

mf_status mf_compute_chain(const mf_work *work) {
    mf_step steps[MF_MAX_STEPS];
    mf_bind_steps(work, steps);
    return mf_chain(work->context, work->result, work->inputs[0], work->node->step_count, steps);
}
