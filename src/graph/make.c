#include "graph/make.h"

#include "graph/infer.h"
#include "graph/weight.h"

static mf_node draft_constant(mf_weight *weight, const mf_tensor *tensor) {
    mf_node draft = {.op = MF_OP_CONSTANT, .dtype = tensor->dtype, .rank = tensor->rank};
    mf_constant *constant = &draft.constant;
    *constant = (mf_constant){
        weight, *tensor, .single = !mf_is_complex(tensor->dtype) && !(tensor->flags & MF_PACKED)};
    constant->tensor.owner = NULL;
    constant->tensor.flags |= MF_READ_ONLY;
    for (int axis = 0; axis < tensor->rank; axis++) {
        draft.sizes[axis] = tensor->sizes[axis];
        constant->single &= tensor->sizes[axis] == 1;
    }
    return draft;
}

mf_node *mf_add_node(mf_graph *graph, const mf_node *draft) {
    mf_node inferred = *draft;
    if (!inferred.input_count) inferred.input_count = mf_ops[draft->op].least_inputs;
    if (graph->status != MF_OK || !mf_infer(graph, &inferred)) return NULL;
    /* Folded at once, so that every packed value is a constant, in any graph. */
    if (inferred.op == MF_OP_PERMUTE && mf_is_packed(inferred.inputs[0])) {
        const mf_constant *packed = &inferred.inputs[0]->constant;
        int rows = inferred.rank - 2;
        mf_tensor view = mf_transpose(&packed->tensor, rows, (int)inferred.attributes.list[rows]);
        inferred = draft_constant(packed->weight, &view);
    }
    inferred.readers = 0;
    inferred.replacement = NULL;
    inferred.label = ++graph->labels;
    mf_node *node = mf_append_node(graph, &inferred);
    for (int i = 0; node && i < inferred.input_count; i++)
        if (draft->inputs[i]) draft->inputs[i]->readers++;
    return node;
}

mf_node *mf_add_binary(mf_graph *graph, mf_op op, mf_node *x, mf_node *y) {
    return mf_add_node(graph, &(mf_node){.op = op, .inputs = {x, y}});
}

mf_node *mf_add_reshape(mf_graph *graph, mf_node *x, int rank, const mf_size *sizes) {
    mf_node draft = {.op = MF_OP_RESHAPE, .inputs = {x}, .attributes.count = rank, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        draft.attributes.list[axis] = draft.sizes[axis] = sizes[axis];
    return x && mf_same_shape(x, &draft) ? x : mf_add_node(graph, &draft);
}

mf_node *mf_add_transpose(mf_graph *graph, mf_node *x) {
    if (!x) return NULL;
    mf_node draft = {.op = MF_OP_PERMUTE, .inputs = {x}, .attributes.count = x->rank};
    int64_t *axes = draft.attributes.list;
    for (int axis = 0; axis < x->rank; axis++) axes[axis] = axis;
    mf_swap(&axes[x->rank - 2], &axes[x->rank - 1]);
    return mf_add_node(graph, &draft);
}

mf_node *mf_add_scale(mf_graph *graph, mf_node *x, double factor) {
    if (!x || factor == 1) return x;
    mf_scalar scalar = mf_real(factor);
    mf_tensor number = mf_wrap_scalar(&scalar);
    return mf_add_binary(graph, MF_OP_MUL, x, mf_add_copy(graph, &number, number.dtype));
}

mf_node *mf_add_activation(mf_graph *graph, mf_node *x, mf_activation activation,
                           const mf_scalar numbers[2]) {
    mf_node draft = {.op = MF_OP_ACTIVATION, .inputs = {x}, .attributes.activation = activation};
    for (int i = 0; numbers && i < 2; i++) draft.attributes.numbers[i] = numbers[i];
    return mf_add_node(graph, &draft);
}

mf_node *mf_add_like(mf_graph *graph, const mf_node *node, mf_node *input) {
    mf_node draft = *node;
    draft.inputs[0] = input;
    return mf_add_node(graph, &draft);
}

mf_node *mf_add_constant(mf_graph *graph, mf_weight *weight, const mf_tensor *tensor) {
    mf_node draft = draft_constant(weight, tensor);
    if (draft.constant.single && graph->status == MF_OK) {
        mf_tensor value = mf_wrap(&draft.constant.value, MF_F64, tensor->rank, tensor->sizes);
        graph->status = mf_copy(&graph->memory, &value, tensor);
    }
    return mf_add_node(graph, &draft);
}

mf_node *mf_adopt_constant(mf_graph *graph, const mf_tensor *tensor) {
    mf_weight *weight = NULL;
    graph->status = mf_adopt_tensor(graph->function, &graph->memory, tensor, NULL, &weight);
    mf_node *node = weight ? mf_add_constant(graph, weight, tensor) : NULL;
    mf_weight_free(weight);
    return node;
}

mf_node *mf_add_copy(mf_graph *graph, const mf_tensor *tensor, mf_dtype dtype) {
    mf_tensor copy = {.dtype = dtype};
    if (graph->status == MF_OK) graph->status = mf_copy(&graph->memory, &copy, tensor);
    if (dtype == tensor->dtype) copy.flags |= tensor->flags & MF_NUMBER;
    return graph->status == MF_OK ? mf_adopt_constant(graph, &copy) : NULL;
}
